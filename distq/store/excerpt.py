"""The part of a partition that one question depends on.

It starts with the policies. Its reads are not of one moment, so nothing is decided by it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from urllib.parse import unquote

import msgpack

from distq.cache.gangs import share_of
from distq.framework.profile import Profile
from distq.model.gang import PodGroup
from distq.model.resource import Cluster, ObservedDecision, Resource
from distq.model.tenant import tenant_key
from distq.model.workload import Workload
from distq.profiles import PROFILES
from distq.redis.keyspace import Keyspace
from distq.redis.request import Blob
from distq.store.codec import Row, decode_allocation, decode_decision, known_kind
from distq.store.fetch import add_meters, fetch_policies_but_tenants, fetch_rows, snapshot_of
from distq.store.requests import Find, ListPreemptors, ReadWaitQueue
from distq.store.search import keys_of, read_totals, search, wait_queue_lengths
from distq.waiting.nominations import HOLDERS_LOOKED_AT, has_long_waiters

FRONT_OF_LINE = 1000
"""How many of a wait queue are read, to see whether room is kept for one of them."""

_MOST_SOUGHT = 32  # Beyond this many texts, it is quicker to take every value than to look in it.


class Excerpt:
    def __init__(self, space: Keyspace) -> None:
        stored = fetch_policies_but_tenants(space)
        self.space, self.now, self.snapshot = space, stored.now, snapshot_of(stored)
        self.snapshot.shadow, self.snapshot.paused = stored.shadow, stored.paused
        self.counted = stored.counted
        """Whether the stored usage is that of the present throttles."""
        self.rows: dict[str, Row] = stored.rows
        """The rows that were asked for, stored or not."""
        self._profiles: set[str] = set()
        self._gangs: set[str] = set()
        self._lengths: dict[str, int] = {}
        if self.snapshot.throttles.by_key:
            add_meters(space, self.snapshot, None)

    def add(self, keys: Iterable[str]) -> None:
        """Add the keys' rows, and their observed decisions."""
        wanted = [key for key in dict.fromkeys(keys) if key not in self.rows]
        for row in fetch_rows(self.space, wanted):
            self.rows[row.key] = row
            self.snapshot.put(row.key, row.undecodable() or row.resource, self.now)
            self.snapshot.set_decision(row.key, row.decision)
            self.snapshot.ledger.set(row.key, row.allocation)
        workloads = list(filter(None, map(self.snapshot.workloads.get, wanted)))
        for label in self.snapshot.throttles.by_label if workloads else ():
            self.add(tenant_key(label, w.labels[label]) for w in workloads if label in w.labels)

    def add_clusters(self) -> None:
        self.add(
            keys_of(self.space, (k for p in PROFILES for k in p.kinds if issubclass(k, Cluster)))
        )

    def add_totals(self, *, all_lengths: bool = False) -> None:
        """Every account's usage. It must follow any other addition."""
        if all_lengths:
            self._lengths = wait_queue_lengths(self.space)
        read_totals(self.space, self.snapshot)
        if all_lengths and self.space.client.exists(self.space.key("tenants")):
            ledger = self.snapshot.ledger
            active = {*ledger.used, *ledger.meters.accounts, *self._lengths}
            self.add(filter(None, map(self.snapshot.throttles.tenant_key_of, active)))
        for name, length in self._lengths.items():
            self.snapshot.ledger.waiters.lengths[name] = length

    def add_workload(self, key: str, *, for_cycle: bool) -> None:
        """All that its state depends on, or ``for_cycle`` all that its explanation does."""
        self.add([key])
        self._add_context([key])
        snapshot = self.snapshot
        if key in snapshot.workloads and snapshot.is_schedulable(key):
            accounts = self._accounts_of(key)
            for name in accounts:
                self._add_front(name)
            if snapshot.shares.by_key:
                self.add(self.space.send(ListPreemptors()).data.get("keys", ()))
                self.add(v for p in list(snapshot.ledger.preemptions.values()) for v in p.victims)
            self._add_holders(key, accounts, for_cycle)
            self._add_context(list(self.rows))
            if for_cycle:
                self._add_peers(snapshot.workloads[key])
        self.add_totals()

    def is_limited(self, key: str) -> bool:
        """Whether the key is a workload that a throttle or a share bears on."""
        accounts = self._accounts_of(key) if key in self.snapshot.workloads else ()
        return any("/" in account for account in accounts)

    def place_by_age(self, wait_queue: str, key: str) -> int | None:
        """For a wait queue of which it has only the front. None if it has all of it."""
        if self._lengths.get(wait_queue, 0) <= FRONT_OF_LINE:
            return None
        member = f"{self.snapshot.ledger.waiters.waits[key].rank} {key}"
        return int(self.space.send(ReadWaitQueue(wait_queue, 1, member)).data["ahead"]) + 1

    def _add_context(self, keys: Sequence[str]) -> None:
        """The gangs of these, their members, and the configuration of their profiles."""
        snapshot = self.snapshot
        named = (snapshot.workloads[key].gang for key in keys if key in snapshot.workloads)
        gangs = {*filter(None, named), *filter(snapshot.gangs.__contains__, keys)} - self._gangs
        self._gangs |= gangs
        self.add(gangs)  # A gang that goes in waves brings its members along.
        sought = [g for g in gangs if not (g in snapshot.gangs and snapshot.gangs[g].in_waves)]
        self._add_naming([unquote(gang.split("/", 2)[2]) for gang in sought])
        for name in {w.profile for w in snapshot.workloads.values()} - self._profiles:
            self._profiles.add(name)
            kinds = snapshot.profiles[name].kinds
            self.add(keys_of(self.space, filter(_is_configuration, kinds)))

    def _add_naming(self, names: Collection[str]) -> None:
        """No fewer than the objects that have one of these as a value."""
        if names:
            request = Find("objects", containing=_any_of(map(msgpack.packb, names)))
            self.add(key for key, _ in search(self.space, request))

    def _accounts_of(self, key: str) -> list[str]:
        """The wait queues that it or its gang is in, or might join."""
        snapshot, accounts = self.snapshot, list[str]()
        gang = snapshot.workloads[key].gang
        for each in snapshot.members.get(gang or "", {key: snapshot.workloads[key]}).values():
            accounts += snapshot.throttles.selecting(
                each, snapshot.settings.throttler_name
            ).accounts
            if capacity := snapshot.profiles[each.profile].capacity:
                accounts.append(capacity.kind)
        for wait in filter(None, map(snapshot.ledger.waiters.waits.get, (key, gang or key))):
            accounts += wait.wait_queues
        if share := share_of(snapshot, key):
            accounts += share.cohort.shares
        return list(dict.fromkeys(accounts))

    def _add_front(self, wait_queue: str) -> None:
        page = self.space.send(ReadWaitQueue(wait_queue, FRONT_OF_LINE)).data
        self._lengths[wait_queue] = page["length"]
        self.add(member.partition(" ")[2] for member in page.get("members", ()))

    def _add_holders(self, key: str, accounts: list[str], for_cycle: bool) -> None:
        """Add the accounts' holders: allocations, and whole rows for those looked at closely."""
        snapshot, ledger = self.snapshot, self.snapshot.ledger
        is_contested = has_long_waiters(snapshot, self.now)
        if is_contested:
            asked = (a for wait in ledger.waiters.waits.values() for a in wait.wait_queues)
            accounts = list({*accounts, *asked})
        elif not for_cycle and not snapshot.shares.by_key:
            return
        # JSON may spell a slash in two ways, so an account is sought by its last part.
        texts = [f'{a.rpartition("/")[2]}":' if "/" in a else f'"{a}' for a in accounts]
        columns = _any_of([b'"held"', b'"reserved"'])
        request = Find("claims", containing=[*columns, *_any_of(map(str.encode, texts))])
        for holder, text in search(self.space, request) if accounts else ():
            if holder not in self.rows:
                ledger.set(holder, decode_allocation(text))
        closely = list[str]()
        for account, holders in ledger.holders.items():
            if account in snapshot.shares.by_key and account in accounts:
                closely += holders
            elif is_contested:
                closely += islice(holders, HOLDERS_LOOKED_AT)
        self.add(closely)

    def _add_peers(self, workload: Workload) -> None:
        members = self.snapshot.members.get(workload.gang or "", {workload.key: workload})
        for each in list(members.values()):
            self._add_naming(self.snapshot.profiles[each.profile].peer_groups(each))
        for profile in {self.snapshot.profiles[each.profile] for each in members.values()}:
            if profile.tracks_all:
                self._track(profile)

    def _track(self, profile: Profile[Workload]) -> None:
        """A stored decision hides the observed ones, and needs no manifest."""
        decided = set[str]()
        for kind in (kind for kind in profile.kinds if issubclass(kind, Workload)):
            for key, packed in search(self.space, Find("decisions", f"{kind.key_kind()}/*")):
                decided.add(key)
                if key not in self.rows:
                    profile.track(key, (), decode_decision(packed))
        groups = (member.split(" ", 1) for member, _ in search(self.space, Find("groups")))
        self.add(
            key
            for owner, key in groups
            if owner not in decided and known_kind(key) in profile.kinds
        )


def _is_configuration(kind: type[Resource]) -> bool:
    return not issubclass(kind, Workload | ObservedDecision | PodGroup)


def _any_of(texts: Iterable[bytes]) -> list[list[Blob]]:
    distinct = set(texts)
    return [list(map(Blob, distinct))] if len(distinct) <= _MOST_SOUGHT else []

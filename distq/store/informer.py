"""A process's copy of a partition, caught up from the change log."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterable
from functools import partial
from typing import Any

import msgspec

from distq.admission.requeue import cause_of
from distq.cache.affected import affected_by
from distq.cache.snapshot import POLICY, Snapshot
from distq.cache.undecodable import UndecodableRow
from distq.model.gang import PodGroup
from distq.model.priority import PriorityClass
from distq.model.resource import ObservedDecision, Policy, Resource
from distq.model.settings import SETTINGS_KEY, StoredSettings
from distq.model.share import ClusterQueue, WorkloadPriorityClass
from distq.model.workload import Workload
from distq.redis.keyspace import Keyspace
from distq.store import focus
from distq.store.bulk import rows_in_bulk
from distq.store.changes import ChangeSet
from distq.store.codec import Parsed, Row, decode_rows, has_no_cycle, known_kind
from distq.store.fetch import add_meters, fetch_all_policies, fetch_rows
from distq.store.memory import trim_memory
from distq.store.requests import FetchRows, ReadChanges, Scan

log = logging.getLogger("distq")

PARTIAL_BEYOND = 10_000  # Objects.
_A_WHILE = 600
_FEW = 1000  # Objects whose memory is not worth a reload.


class Informer:
    """Hold ``lock`` while using it, if threads share it."""

    def __init__(self, space: Keyspace, *, warns: bool = False, needs_all: bool = True) -> None:
        """With ``warns``, it logs each row that it sets aside."""
        self.needs_all = needs_all
        """While this is false, it holds only a part of a large partition: see ``focus.py``."""
        self.with_tasks = True
        """A worker turns this off, and then knows only what the tasks that need no cycle hold."""
        self.has_tasks = False
        """Some tasks that need no cycle wait for room, or have it."""
        self.has_plugins = False
        self.is_partial = False
        self.waiting = focus.Waiting()
        self._in_focus: list[str] = []
        self._whole_until = 0.0
        self.space = space
        self.lock = threading.Lock()
        self.snapshot = Snapshot()
        self.versions: dict[str, str] = {}
        self.undecodable_allocations: set[str] = set()
        self.position: str | None = None
        """The last log entry taken in, or None if the next sync must reload."""
        self.changes: ChangeSet | None = None
        """Collected only while somebody has put one here."""
        self.touched: set[str] | None = None
        """The keys whose rows or policies have changed. Collected only while this is a set."""
        self.parsed: Parsed = {}
        """What this process has just stored itself, and so need not parse again."""
        self.loaded = False
        """Whether the informer has caught up since it last began to load."""
        self.unverified: set[str] | None = None
        """While the epoch is not counted: the keys whose charges may be wrong, or None for all."""
        self._policies: list[Resource] = []
        self._taken: list[str] = []
        """The policies and keys that have changed since the last catching up."""
        self._warns = warns
        self._ahead: dict[str, list[str]] = {}
        self._own_bulks: dict[str, list[str]] = {}
        self._most = 0
        # As of the last sync:
        self.now = 0
        self.epoch = ""
        self.counted = True
        self.recounting = False
        """Scripts have yet to bring some tasks' charges in line with the throttles."""
        self.cursor = ""
        self.sequence = 0
        self.activations: dict[str, str] = {}
        """The active wait queues: see ``wait_queues.lua``."""
        self.usage: dict[str, str] = {}
        self.renewals: list[str] = []
        """Throttles whose windows must be stored further ahead."""

    @property
    def seen(self) -> int:
        """How many changes it has taken in."""
        return int((self.position or "0").partition("-")[0])

    @property
    def furthest(self) -> str:
        """The last log entry that the snapshot rests on."""
        return next(reversed(self._ahead), self.position or "0-0")

    def sync(self, *, with_usage: bool = False, durable: bool = False) -> None:
        """Catch up. Afterwards the snapshot is exactly the store at one moment.

        With ``durable``, and the client's durability option, no failover can take that moment back.
        """
        while True:
            if self.is_partial != self._is_to_be_partial():
                self.position = None
                if self.is_partial and not self.needs_all:
                    self.hold_all_for_a_while()
            while self.position is None:
                self._reload()
            own_bulks = dict.fromkeys(self._own_bulks, True)
            request = ReadChanges(self.position, with_usage, self._ahead, own_bulks)
            request.kinds = focus.CONFIGURATION if self.is_partial else None
            request.with_tasks = self.with_tasks
            page, blobs = self.space.send(request, durable=durable)
            self.now = page["now"]
            if page["gap"]:
                log.info("the change log of %r was trimmed or rewound: reloading", self.space.name)
                self.position = None
                continue
            position, self.position = self.position, None  # Half a page must not pass for whole.
            self.position = position = self._take_page(page["entries"], blobs) or position
            for account, text in (page["meters"] or {}).items():
                self.snapshot.ledger.set_meters(account, text)
            if (
                position == page["head"]
                and not self.is_partial
                and page["objects"] != len(self.versions)
            ):
                self.position = None  # A scan skips keys if another server takes it over.
            elif position == page["head"]:
                self._note_head(page)
                if not self._has_shrunk():
                    return
                self.position = None  # A dict never gets smaller, so start with new ones.

    def focus_on(self, keys: list[str]) -> bool:
        """After a sync, hold these workloads in place of the last. Says whether that is enough."""
        position, self.position = self.position, None
        self._take_rows(Row(key, "", b"") for key in self._in_focus)
        self._in_focus = [key for key in keys if key.partition("/")[0] not in focus.CONFIGURATION]
        rows = [r for r in fetch_rows(self.space, self._in_focus) if not has_no_cycle(r.version)]
        self._in_focus = [row.key for row in rows]
        self._take_rows(rows)
        if is_enough := all(focus.stands_alone(self.snapshot, key) for key in self._in_focus):
            self.waiting = focus.read_accounts(self.space, self.snapshot, keys)
        self.position = position
        return is_enough

    def hold_all_for_a_while(self) -> None:
        self._whole_until = time.monotonic() + _A_WHILE

    def run_ahead(self, entry_id: str, version: str, keys: list[str], in_bulk: list[str]) -> None:
        """The snapshot has these keys as a commit stored them, so the next sync need not fetch
        them. It does make sure that the log still has that commit's entry.
        """
        self._ahead.setdefault(entry_id, []).extend(keys)
        self.versions.update(dict.fromkeys([*keys, *in_bulk], version))
        if in_bulk:
            self._own_bulks[entry_id] = in_bulk

    def _take_page(self, entries: list[Any], blobs: list[bytes]) -> str | None:
        """Returns the last entry's id. Bulks are as they were stored, other rows as they are."""
        parts, in_bulk = iter(blobs), dict[str, list[str]]()
        for entry_id, _, count, at in entries:
            keys = in_bulk[entry_id] = list(self._own_bulks.get(entry_id, ()))
            for _ in range(count // 2):
                stamps = entry_id.partition("-")[2].encode(), at.encode()
                bulk = rows_in_bulk(next(parts), next(parts), *stamps)
                self._take_rows(rows := list(decode_rows(list(bulk), whole=False)))
                keys += (row.key for row in rows)
        self._take_rows(decode_rows(list(parts), whole=False, parsed=self.parsed))
        for entry_id, text, _, _ in entries:
            logged = msgspec.json.decode(text)
            logged["touched"] = [*logged["touched"], *in_bulk[entry_id]]
            self._take_entry(entry_id, logged)
        return str(entries[-1][0]) if entries else None

    def _note_head(self, page: dict[str, Any]) -> None:
        self.epoch, self.counted = page["epoch"], page["counted"]
        self.has_tasks, self.has_plugins = page["has_tasks"], page["has_plugins"]
        self.recounting, self.snapshot.paused = page["recounting"], page["paused"]
        self.cursor, self.sequence = page["cursor"], page["sequence"]
        self.snapshot.shadow, self.loaded = page["shadow"], True
        self.activations, self.usage = page["active"] or {}, page.get("usage") or {}
        self.renewals = page["renewals"] or []
        affected = {key for policy in self._policies for key in affected_by(self.snapshot, policy)}
        for key in affected:
            self.snapshot.reindex(key)  # The workload may have another tenant or share now.
        if self.changes is not None:
            self.changes.affected |= affected
        if self.touched is not None:
            self.touched.update(affected, self._taken)
        if self.counted or self.is_partial:
            self.unverified = set()
        elif self.unverified is not None:
            # A row may have been charged under a policy that came and went between two syncs.
            self.unverified.update(affected, self._taken)
        self._ahead, self._own_bulks, self._policies, self._taken = {}, {}, [], []

    def _must_hold_all(self) -> bool:
        return self.needs_all or time.monotonic() < self._whole_until

    def _is_to_be_partial(self) -> bool:
        if self._must_hold_all():
            return False
        is_large = self.is_partial or len(self.versions) > PARTIAL_BEYOND
        return is_large and focus.may_be_partial(self.snapshot)

    def _load_configuration(self) -> bool:
        """Returns False, and has loaded nothing, if it is to hold everything."""
        if self._must_hold_all():
            return False
        if self.space.send(FetchRows([])).data["objects"] <= PARTIAL_BEYOND:
            return False
        stored = fetch_all_policies(self.space)
        has_shares = any(isinstance(row.resource, ClusterQueue) for row in stored.rows.values())
        if stored.shadow or has_shares or (clusters := focus.cluster_keys(self.space)) is None:
            self.hold_all_for_a_while()
            return False
        self.now = stored.now
        self._take_rows([*stored.rows.values(), *fetch_rows(self.space, clusters)])
        if add_meters(self.space, self.snapshot, stored.head):
            self.position = stored.head
        return True

    def _has_shrunk(self) -> bool:
        return not self.is_partial and self._most > _FEW and len(self.versions) < self._most // 4

    def _reload(self) -> None:
        self.snapshot, self.versions, self.loaded = Snapshot(), {}, False
        self._ahead, self.undecodable_allocations = {}, set()
        self.unverified, self._own_bulks, self._policies, self._taken = None, {}, [], []
        if self._most > _FEW:
            trim_memory()
        self._most = 0
        if self.changes is not None:
            self.changes.everything = True
        self.waiting = focus.Waiting()
        self._in_focus, self.is_partial = [], self._load_configuration()
        if self.is_partial:
            return
        cursor, start, head, rows = "0", None, None, iter(list[Row]())
        while True:
            # Redis reads each page while the last is being taken in.
            request = Scan(cursor, head, self.with_tasks)
            page, blobs = self.space.send(request, meanwhile=partial(self._take_rows, rows))
            if page.get("gap"):
                return
            start, head, self.now = start or page["head"], page["head"], page["now"]
            rows = decode_rows(blobs, parsed=self.parsed)
            if (cursor := page["next"]) == "0":
                break
        self._take_rows(rows)
        if add_meters(self.space, self.snapshot, head):
            self.position = start

    def _take_rows(self, rows: Iterable[Row]) -> None:
        snapshot = self.snapshot
        for row in rows:
            key = row.key
            if self.loaded:
                self._taken.append(key)
            if row.problems or key in snapshot.undecodable:
                self._take_undecodable(row)
            elif row.packed or not row.version or has_no_cycle(row.version):
                self._put(key, row.resource)
            if row.version:
                self.versions[key] = row.version
            else:
                self.versions.pop(key, None)
            snapshot.set_decision(key, row.decision)
            snapshot.ledger.set(key, row.allocation)
        self._most = max(self._most, len(self.versions))

    def _take_undecodable(self, row: Row) -> None:
        """A row that does not decode, or that did not until now."""
        key, before = row.key, self.snapshot.undecodable.get(row.key)
        if "claim" in (row.problems or ()):
            self.undecodable_allocations.add(key)
        else:
            self.undecodable_allocations.discard(key)
        if row.version and not row.packed:  # The row's object is the same as before.
            row.resource = before.resource if before else self.snapshot.resources.get(key)
            if before and not before.resource:
                return
        after = row.undecodable() if row.version else None
        if after and self._warns and not before:
            log.warning("%s is set aside, as %s", key, after.message)
        self._put(key, after or row.resource)

    def _put(self, key: str, new: Resource | UndecodableRow | None) -> None:
        snapshot, changes = self.snapshot, self.changes
        old, was_set_aside = snapshot.resources.get(key), key in snapshot.undecodable_configuration
        event_types = snapshot.put(key, new, self.now)
        if not self.loaded:
            return
        either = [resource for resource in (old, new) if isinstance(resource, Resource)]
        self._taken += [r.owner for r in either if isinstance(r, ObservedDecision)]
        if POLICY in event_types:
            if not (was_set_aside or key in snapshot.undecodable or key == SETTINGS_KEY):
                self._policies += either
                if changes is not None and isinstance(
                    either[0], PriorityClass | WorkloadPriorityClass
                ):
                    changes.doubts_commits = True  # No epoch keeps a late commit out.
                return
            self.unverified = None
        if event_types and changes is not None:
            cause = cause_of(old, new if isinstance(new, Resource) else None)
            test = None
            if len(either) == 2 and (profile := snapshot.profiles.get(either[0].profile)):
                test = profile.untouched_by(*either)
            changes.note(
                dict.fromkeys(event_types, cause), (either[0].profile, test) if test else None
            )

    def _take_entry(self, entry_id: str, logged: dict[str, Any]) -> None:
        if "mended" in logged:
            self.unverified = None
        if self.changes is not None:
            self._note(self.changes, entry_id, logged)

    def _note(self, changes: ChangeSet, entry_id: str, logged: dict[str, Any]) -> None:
        if "seen" in logged:
            changes.commits.append((logged["seen"], list(logged["touched"])))
        if "mended" in logged:
            changes.note({POLICY: "policy_changed"})
        # An object that has changed again had a state that this informer skipped, but that a worker
        # may have decided on. Comparing old with new says nothing about that one.
        nonce = entry_id.partition("-")[2]
        skipped = [key for key in logged["put"] if self.versions.get(key) != nonce]
        skipped += [key for key in logged["removed"] if key in self.versions]
        for kind in filter(None, set(map(known_kind, skipped))):
            if issubclass(kind, StoredSettings):
                changes.note({POLICY: "policy_changed"})
            elif issubclass(kind, Policy):
                changes.doubts_commits = True
            elif not issubclass(kind, Workload | ObservedDecision | PodGroup):
                event_types = self.snapshot.profiles[kind.profile].event_types
                changes.note(dict.fromkeys(event_types, "configuration_changed"))

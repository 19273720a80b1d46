"""All that a process works out about the waiters. Changes are noted, and applied before a use."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

from distq import heartbeat
from distq.cache.gangs import look_at_gang, open_request, share_of
from distq.cache.snapshot import Snapshot
from distq.framework.capacity import PLENTY
from distq.framework.table import Bits
from distq.limits.accounts import owner_of
from distq.limits.ledger import Wait
from distq.limits.local_queues import throttles_part
from distq.limits.observer import Observer
from distq.model.decision import Decision, Misconfigured
from distq.model.quantity import UNIT, Amounts, Charges
from distq.model.rate import RATE
from distq.waiting.clusters import cluster_need
from distq.waiting.ranks import FRONT, PRIORITY_WIDTH, tenant_of
from distq.waiting.share_lines import ShareLines
from distq.waiting.tree import (
    Clusters,
    Constraint,
    Layout,
    Node,
    Position,
    Tenant,
    Waiter,
    WaitTree,
)
from distq.waiting.watches import Watches, limits_of

Aside = Literal["inadmissible", "oversized", "maybe oversized"]
"""An inadmissible waiter looked as if it fitted, but its cycle said no. An oversized one would not
fit even if nothing else held anything. One that may be so is offered room, but none is kept for it.
"""

_SMALLEST_DECISION = Decision("scheduled", "")


def wait_index(snapshot: Snapshot) -> WaitIndex:
    """The snapshot's index, which is made on first use."""
    if not isinstance(index := snapshot.ledger.observer, WaitIndex):
        index = snapshot.ledger.observer = WaitIndex(snapshot)
    return index


def wait_tree(snapshot: Snapshot, now: int) -> WaitTree:
    return wait_index(snapshot).tree(now)


def share_lines(snapshot: Snapshot) -> ShareLines:
    return wait_index(snapshot).lines.refreshed()


class WaitIndex(Observer):
    def __init__(self, snapshot: Snapshot) -> None:
        self.watches = Watches()
        self.lines = ShareLines(snapshot)
        self.aside: dict[str, Aside] = {}
        self.nominations: dict[Hashable, Any] = {}
        """The cache of ``nominations.py``, which any change empties."""
        self.turns_used: dict[Hashable, int] = {}
        """Of those that each tenant's weight gives it in a row. Each worker counts its own."""
        self._snapshot, self._waits = snapshot, snapshot.ledger.waiters.waits
        self._tree = WaitTree(self.watches)
        self._stale = set(self._waits)
        self._eligible: dict[str, dict[str, Bits]] = {}
        """By kind, the clusters that a waiter may use, where it shares its choice with nobody."""

    def tree(self, now: int) -> WaitTree:
        """The tree, brought up to date."""
        due = self.watches.next_due
        if self._tree.is_settled and not self._stale and (due is None or due > now):
            return self._tree
        for change in self.watches.due(now):
            self._wake(change)
        stale, self._stale = self._stale, set()
        for key in sorted(stale):  # In order, so that every process builds much the same tree.
            heartbeat.beat()
            self._tree.remove(key)
            if key in self._waits and self.aside.get(key) != "oversized":
                self._add(key, self._waits[key])
        self._tree.settle()
        return self._tree

    def key_changed(self, key: str) -> None:
        if key in self._waits or key in self._tree.waiters or key in self.aside:
            for known in self._eligible.values():
                known.pop(key, None)
            self.bring_back(key)
        else:
            self._stale.discard(key)
        self.lines.key_changed(key)

    def room_taken(self) -> None:
        self.nominations.clear()

    def room_freed(self, name: str) -> None:
        self._wake(name)

    def limits_changed(self, name: str) -> None:
        self._wake(limits_of(name))

    def clusters_changed(self, kind: str) -> None:
        self._stale.update(self._eligible.pop(kind, ()))
        for choice in self._tree.cluster_choices:
            if choice.kind == kind:
                self._tree.cluster_choices[choice] = None
        self.limits_changed(kind)

    def set_aside(self, key: str, how: Aside, until: Iterable[Hashable] = ()) -> None:
        self.aside[key] = how
        self._stale.add(key)
        self.watches.watch(key, until)

    def bring_back(self, key: str) -> None:
        self.aside.pop(key, None)
        self.watches.cancel(key)
        self._stale.add(key)
        self.nominations.clear()

    def limit_changes(self, wait: Wait, now: int) -> Iterator[Hashable]:
        """The changes that could let an oversized waiter fit."""
        for account in wait.requested:
            yield self.limit_change(account, now)
        yield from map(limits_of, wait.cluster_kinds)

    def limit_change(self, account: str, now: int) -> Hashable:
        """The change of an account's limits, which its schedule may bring by itself."""
        change, schedule = limits_of(owner_of(account)), self._snapshot.throttles.schedule
        self.watches.expect(change, schedule(account, now).next_change(now))
        return change

    def room_change(self, account: str, now: int) -> Hashable:
        """Room being freed on an account, which for a rate takes only time."""
        self.watches.expect(account, self._snapshot.limit(account, now).frees_at)
        return account

    def known_clusters(self, clusters: Clusters) -> Bits | None:
        if isinstance(clusters.choice, int):
            return clusters.choice
        return self._tree.cluster_choices.get(clusters)

    def eligible_clusters(self, waiter: Waiter, now: int) -> Bits | None:
        """The clusters that a waiter could use, had they room, or None if that cannot be told."""
        if (clusters := waiter.leaf.clusters) is None:
            return None
        if (bits := self.known_clusters(clusters)) is not None:
            return bits
        with suppress(Exception):  # The waiter's own cycle will record a plugin's error.
            if (need := cluster_need(self._snapshot, waiter.key, clusters.kind)) is not None:
                return self._run_filters(waiter.key, need.members, clusters, now)
        return None

    def _run_filters(self, key: str, members: list[str], clusters: Clusters, now: int) -> Bits:
        """The answer is remembered for all who share the waiter's choice."""
        snapshot = self._snapshot
        together = key in snapshot.gangs and snapshot.gangs[key].in_waves
        bits = -1 if together else 0
        for member in members:
            workload, previous = snapshot.workloads[member], snapshot.current_decision(member)
            with heartbeat.Task(key):
                own = snapshot.profiles[workload.profile].eligible(workload, previous, now)
            bits = bits & own if together else bits | own
        if clusters.choice is None:
            self._eligible.setdefault(clusters.kind, {})[key] = bits
            self._stale.add(key)
        else:
            self._tree.cluster_choices[clusters] = bits
        return bits

    def _wake(self, change: Hashable) -> None:
        self.nominations.clear()
        for watcher in self.watches.watchers(change):
            if isinstance(watcher, Node):
                self._tree.wake(watcher)
            else:
                self.bring_back(watcher)

    def _add(self, key: str, wait: Wait) -> None:
        snapshot, aside = self._snapshot, self.aside.get(key)
        share = share_of(snapshot, key)
        throttles = throttles_part(wait.requested) if snapshot.shares.by_key else wait.requested
        constraints: list[Constraint] = [*throttles, share.key] if share else [*throttles]
        quota = _least(list(throttles.values()))
        if has_spare_members(key, wait):
            quota = _least_of_any_members(snapshot, key, throttles, quota)
        elif share is not None:
            quota = quota | open_request(snapshot, share, key, wait.requested.get(share.key, {}))
        each: Amounts = {}
        copies = 0
        for kind in wait.cluster_kinds[:1]:
            choice: str | int | None = None
            if (need := cluster_need(snapshot, key, kind)) is not None:
                each, copies = need.each, need.copies
                choice = need.choice or self._eligible.get(kind, {}).get(key)
            constraints.append(Clusters(kind, choice))
        layout = _layout(frozenset(quota), frozenset(each), bool(share), aside == "inadmissible")
        vector = (
            PLENTY if aside == "maybe oversized" else wait.since,
            *[quota[name] for name in layout.quota],
            *[min(each[name], PLENTY) for name in layout.room],
            copies,
        )
        is_by_age = wait.rank.endswith(FRONT) or (share and share.is_strict)
        tenant = Tenant(wait.rank[:PRIORITY_WIDTH], None if is_by_age else tenant_of(snapshot, key))
        self._tree.add(key, wait, Position(frozenset(constraints), layout, tenant), vector)


def has_spare_members(key: str, wait: Wait) -> bool:
    return wait.gang_with_spares == key


def _least_of_any_members(
    snapshot: Snapshot, gang: str, throttles: Charges, quota: Amounts
) -> Amounts:
    """What a gang asks of these throttles, whichever of its members it starts with."""
    state, name = look_at_gang(snapshot, gang), snapshot.settings.throttler_name
    demands = []
    for member in map(snapshot.workloads.__getitem__, state.pending):
        demand: Amounts = {}
        if throttles.keys() <= {*snapshot.throttles.selecting(member, name).accounts}:
            with suppress(Misconfigured):
                demand = member.demand(_SMALLEST_DECISION)
        demands.append(demand | {RATE: UNIT} if demand else demand)
    return {
        resource: min(amount, sum(sorted(d.get(resource, 0) for d in demands)[: state.needed]))
        for resource, amount in quota.items()
    }


@lru_cache(maxsize=4096)
def _layout(
    quota: frozenset[str], room: frozenset[str], in_share: bool, inadmissible: bool
) -> Layout:
    return Layout(tuple(sorted(quota)), tuple(sorted(room)), in_share, inadmissible)


def _least(requested: list[Amounts]) -> Amounts:
    """What a waiter asks of every one of its throttles. Only rates count admissions."""
    if not requested or requested.count(requested[0]) == len(requested):
        return requested[0] if requested else {}
    least = {name: min([other.get(name, 0) for other in requested]) for name in requested[0]}
    if admissions := [amounts[RATE] for amounts in requested if RATE in amounts]:
        least[RATE] = min(admissions)
    return least

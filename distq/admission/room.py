"""The room on clusters that a waiter needs, and the clusters that could give it."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from distq.admission.gang_state import look_at_gang
from distq.cache.snapshot import Snapshot
from distq.framework.capacity import Capacity, Need
from distq.framework.extensions import user_filters
from distq.framework.table import Bits, Rows
from distq.heartbeat import Task
from distq.model.decision import Misconfigured
from distq.model.quantity import Amounts, Charges, add_amounts
from distq.quota.wait_tree import Clusters, Waiter


class Room(NamedTuple):
    """A waiter gets nothing unless its clusters can take so many ``copies`` of ``each``."""

    each: Amounts
    copies: int
    choice: str | None
    """Shared by waiters that are eligible for the same clusters."""
    members: list[str]
    largest: Amounts
    """What is kept for each copy. It is more than ``each`` if a gang's members differ."""
    most_on_one: int


def room_needed(snapshot: Snapshot, key: str, kind: str) -> Room | None:
    """None if it cannot be told without a cycle."""
    if key in snapshot.gangs:
        return _for_gang(snapshot, key, kind)
    if (need := _need(snapshot, key, kind)) is None:
        return None
    # Users' filters may read anything of a workload, so it then shares its choice with nobody.
    choice = None if user_filters(snapshot.workloads[key].kind) else need.choice
    return Room(need.each, need.copies, choice, [key], need.each, need.copies)


def _need(snapshot: Snapshot, key: str, kind: str) -> Need | None:
    if not snapshot.is_schedulable(key):
        return None
    workload = snapshot.workloads[key]
    profile = snapshot.profiles[workload.profile]
    if profile.capacity is None or profile.capacity.kind != kind:
        return None
    try:
        return profile.need(workload, snapshot.current_decision(key))
    except Misconfigured:
        return None


def _for_gang(snapshot: Snapshot, key: str, kind: str) -> Room | None:
    gang = look_at_gang(snapshot, key)
    pending = gang.pending[: gang.needed] if gang.in_waves else gang.pending
    needs = {member: need for member in pending if (need := _need(snapshot, member, kind))}
    required = gang.needed - (len(pending) - len(needs))
    if gang.started or gang.missing or required <= 0:
        return None
    sizes = [need.each for need in needs.values()]
    if gang.in_waves:
        total: Amounts = {}
        for each in sizes:
            add_amounts(total, each)
        return Room(total, 1, None, list(needs), total, 1)
    names = {name for each in sizes for name in each}
    least = {name: n for name in names if (n := min(each.get(name, 0) for each in sizes))}
    largest = {name: max(each.get(name, 0) for each in sizes) for name in names}
    count = sum(sorted(need.in_all for need in needs.values())[:required])
    most_on_one = required if all(need.spread for need in needs.values()) else count
    return Room(least, count, None, list(needs), largest, most_on_one) if least and count else None


def capacity_of(snapshot: Snapshot, kind: str) -> Capacity[Any]:
    capacity = snapshot.capacity(kind)
    assert capacity is not None
    return capacity


def known_bits(snapshot: Snapshot, clusters: Clusters) -> Bits | None:
    if isinstance(clusters.choice, int):
        return clusters.choice
    return snapshot.ledger.waiters.tree.cluster_choices.get(clusters)


def _learn_bits(snapshot: Snapshot, key: str, clusters: Clusters, room: Room, now: int) -> Bits:
    """Run the filters, and remember the answer for all who share its choice."""
    waiters = snapshot.ledger.waiters
    together = key in snapshot.gangs and snapshot.gangs[key].in_waves
    bits = -1 if together else 0
    for member in room.members:
        workload = snapshot.workloads[member]
        with Task(key):
            own = snapshot.profiles[workload.profile].eligible(
                workload, snapshot.current_decision(member), now
            )
        bits = bits & own if together else bits | own
    if clusters.choice is None:
        waiters.eligible.setdefault(clusters.kind, {})[key] = bits
        waiters.unfiled.add(key)
    else:
        waiters.tree.cluster_choices[clusters] = bits
    return bits


def eligible_clusters(snapshot: Snapshot, waiter: Waiter, now: int) -> Bits | None:
    """Those that it could use, had they room, or None if that cannot be told."""
    if (clusters := waiter.group.clusters) is None:
        return None
    if (bits := known_bits(snapshot, clusters)) is not None:
        return bits
    with suppress(Exception):  # Its own cycle will record a plugin's error.
        if (room := room_needed(snapshot, waiter.key, clusters.kind)) is not None:
            return _learn_bits(snapshot, waiter.key, clusters, room, now)
    return None


class Prospects:
    """How a waiter stands with the clusters that it is eligible for."""

    def __init__(self, capacity: Capacity[Any], room: Room, bits: Bits) -> None:
        self.capacity, self.bits, self._room = capacity, bits, room
        self._rows: Rows = capacity.table.rows(bits)
        self._now = capacity.copies(room.largest, self._rows)
        when_empty = capacity.copies(room.largest, self._rows, when_empty=True)
        self._ever = np.minimum(np.floor(when_empty), room.most_on_one)
        self.is_short = bool(np.minimum(np.floor(self._now), self._ever).sum() < room.copies)
        self.is_hopeless = bool(self._ever.sum() < room.copies)

    def to_keep(self, kept_for_others: Charges) -> Charges:
        """One copy is kept where it is nearest to fitting. For more, any cluster's room counts."""
        capacity, room, kept = self.capacity, self._room, dict[str, Amounts]()
        for at in np.lexsort((capacity.table.rank[self._rows], -self._now)).tolist():
            account = capacity.account(capacity.table.names[self._rows[at]])
            if (copies := int(self._ever[at])) and account not in kept_for_others:
                kept[account] = {name: copies * amount for name, amount in room.largest.items()}
                if room.copies == 1:
                    break
        return kept

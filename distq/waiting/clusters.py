"""The room on clusters that a waiter needs, and the clusters that could give it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from distq.cache.gangs import look_at_gang
from distq.cache.snapshot import Snapshot
from distq.framework.capacity import PLENTY, Capacity, Need
from distq.framework.extensions import user_filters
from distq.framework.table import Bits, Rows
from distq.model.decision import Misconfigured
from distq.model.quantity import PODS, Amounts, Charges, add_amounts


class ClusterNeed(NamedTuple):
    """A waiter gets nothing unless its clusters can take so many ``copies`` of ``each``."""

    each: Amounts
    copies: int
    choice: str | None
    """Shared by waiters that are eligible for the same clusters."""
    members: list[str]
    most_on_one: int
    uneven: Sequence[Need] = ()
    """If a gang's members differ, the smallest that would start it. The largest comes first."""


def cluster_need(snapshot: Snapshot, key: str, kind: str) -> ClusterNeed | None:
    """What a waiter needs on this kind of cluster, or None if only a cycle can tell."""
    if key in snapshot.gangs:
        return _for_gang(snapshot, key, kind)
    if (need := _need(snapshot, key, kind)) is None:
        return None
    # Users' filters may read anything of a workload, which then shares its choice with nobody.
    choice = None if user_filters(snapshot.workloads[key].kind) else need.choice
    return ClusterNeed(need.each, need.copies, choice, [key], need.copies)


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


def _for_gang(snapshot: Snapshot, key: str, kind: str) -> ClusterNeed | None:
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
        return ClusterNeed(total, 1, None, list(needs), 1)
    largest = {name: max(e.get(name, 0) for e in sizes) for name in set[str]().union(*sizes)}

    def size(need: Need) -> float:
        return sum(n / largest[name] for name, n in need.each.items() if n and name != PODS)

    ordered = sorted(needs.values(), key=size, reverse=True)
    if (bound := _tightest_bound(ordered, len(ordered) - required, size)) is None:
        return None
    spread = all(need.spread for need in ordered)
    uneven = ordered[-required:] if sizes.count(sizes[0]) < len(sizes) else ()
    most_on_one = required if spread else bound.copies
    return ClusterNeed(bound.each, bound.copies, None, list(needs), most_on_one, uneven)


def _tightest_bound(needs: list[Need], spare: int, size: Callable[[Need], float]) -> Need | None:
    """Of a gang's n largest members, all but the spare ones need at least what the smallest does.

    For a launcher and its trainers, the bound that says most is the one for the trainers alone.
    """
    bounds, least, counts = [], needs[0].each, list[int]()
    for need, following in zip_longest(needs, needs[1:]):
        least = {name: n for name in least if (n := min(least[name], need.each.get(name, 0)))}
        counts.append(need.in_all)
        if following is None or following.each != need.each:
            copies = sum(sorted(counts)[: max(len(counts) - spare, 0)])
            bounds += [Need(least, None, copies)] if least and copies else []
    return max(bounds, key=lambda bound: size(bound) * bound.copies, default=None)


def capacity_of(snapshot: Snapshot, kind: str) -> Capacity[Any]:
    capacity = snapshot.capacity(kind)
    assert capacity is not None
    return capacity


class ClusterFit:
    """How a waiter stands with the clusters that it is eligible for."""

    def __init__(self, capacity: Capacity[Any], need: ClusterNeed, bits: Bits) -> None:
        self.capacity, self.bits, self._need = capacity, bits, need
        self._rows: Rows = capacity.table.rows(bits)
        self._now = capacity.copies(need.each, self._rows)
        when_empty = capacity.copies(need.each, self._rows, when_empty=True)
        self._ever = np.minimum(np.floor(when_empty), need.most_on_one)
        self.is_oversized = bool(self._ever.sum() < need.copies)
        self.fits_when_empty = not self.is_oversized and self._packs(when_empty=True)
        """Members that differ may fit in a way that is not found here, so both may be false."""
        has_copies = np.minimum(np.floor(self._now), self._ever).sum() >= need.copies
        self.is_short = not (has_copies and self._packs(when_empty=False))

    def to_keep(self, kept_for_others: Charges) -> Charges:
        """One copy is kept where it is nearest to fitting. For more, any cluster's room counts."""
        capacity, need, kept = self.capacity, self._need, dict[str, Amounts]()
        total: Amounts = {}
        for member in need.uneven:
            add_amounts(total, {name: n * member.in_all for name, n in member.each.items()})
        for at in np.lexsort((capacity.table.rank[self._rows], -self._now)).tolist():
            account = capacity.account(capacity.table.names[self._rows[at]])
            if (total or self._ever[at]) and account not in kept_for_others:
                kept[account] = total or {r: int(self._ever[at]) * n for r, n in need.each.items()}
                if need.copies == 1 and len(need.uneven) <= 1:
                    break
        return kept

    def _packs(self, *, when_empty: bool) -> bool:
        """Whether members that differ fit, each on the first clusters that have room for it."""
        capacity, rows, needs = self.capacity, self._rows, self._need.uneven
        free = {
            name: capacity.sizes(name)[rows] if when_empty else capacity.available(name, rows)
            for name in {name for need in needs for name in need.each}
        }
        for need in needs:
            each = {name: min(n, PLENTY) for name, n in need.each.items() if n}
            copies = np.full(len(rows), 1 if need.spread else need.in_all)
            for name, amount in each.items():
                copies = np.minimum(copies, free[name] // amount)
            if copies.sum() < need.in_all:
                return False
            taken = np.diff(np.minimum(copies.cumsum(), need.in_all), prepend=0)
            for name, amount in each.items():
                free[name] = free[name] - taken * amount
        return True

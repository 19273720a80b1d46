"""Who waits for each share.

An *untried* workload is stored, but has had no cycle yet. It is offered room like any waiter, or a
cohort would go to whichever team's work the workers happened to pop first.
"""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from distq import heartbeat
from distq.cache.candidates import note_holder_changed
from distq.cache.gangs import arrival_of, holding_gang, look_at_gang, open_request, share_of
from distq.cache.snapshot import Snapshot
from distq.limits.cohort import DominantShare
from distq.limits.local_queues import REASONS, Shares, gauge_in
from distq.limits.share import Share
from distq.model.decision import ONE_REPLICA, Misconfigured
from distq.model.quantity import Amounts, add_amounts
from distq.waiting.min_tree import LAST, MinTree, Vector
from distq.waiting.ranks import order_of, rank_of, tenant_of
from distq.waiting.tree import Node


class Pending(NamedTuple):
    order: str
    least: Vector
    key: str
    share: str
    request: Amounts
    is_untried: bool


class Standing(NamedTuple):
    """How a share's request compares with others in its cohort. The best sorts first."""

    level: int
    """0 unless it borrows."""
    shares: tuple[DominantShare, ...]
    """Under fair sharing: those of its cohorts from the top, and then its own with the request."""
    order: str

    @classmethod
    def of(cls, share: Share, request: Amounts, order: str, fair: bool) -> Standing:
        if not fair:
            return cls(share.level(request), (), order)
        if share.parent is share.cohort:
            return cls(share.level(request), (share.dominant_share(request),), order)
        above = [cohort.dominant_share() for cohort in share.ancestors() if cohort.parent]
        return cls(share.level(request), (*reversed(above), share.dominant_share(request)), order)


class Line:
    def __init__(self) -> None:
        self.length = self.untried = 0
        self.trees: dict[tuple[bool, tuple[str, ...]], MinTree[Pending]] = {}
        """By whether the workloads are untried, and by the resources that they request."""
        self.largest: Amounts = {}
        """Nobody in the line requests more."""
        self.gauge: str | None = None
        """Set for one LocalQueue's part of a line."""
        self._head: Pending | None = None
        self._least: Amounts | None = None
        self._best_case: tuple[Amounts, object, Standing] | None = None

    def add(self, pending: Pending) -> None:
        at = pending.is_untried, tuple(pending.request)
        (self.trees.get(at) or self.trees.setdefault(at, MinTree())).add(pending)
        self._count(pending, 1)
        for name, amount in pending.request.items():
            if amount > self.largest.get(name, 0):
                self.largest[name] = amount

    def remove(self, pending: Pending) -> None:
        at = pending.is_untried, tuple(pending.request)
        self.trees[at].remove(pending)
        if not self.trees[at]:
            del self.trees[at]
        self._count(pending, -1)

    def parts(self, shares: Shares, share: Share) -> list[Line]:
        """In the order in which they are offered room: by usage, or else the whole line as one.

        A strict share offers room to its first part alone.
        """
        if share.key not in shares.by_usage:
            return [self]
        parts: dict[str, Line] = {}
        for (is_untried, names), tree in self.trees.items():
            part = parts.setdefault(gauge := gauge_in(names), Line())
            part.gauge, part.largest, part.trees[is_untried, names] = gauge, self.largest, tree
            part.length += 1  # Only whether some or all are untried is asked.
            part.untried += is_untried
        order = sorted(parts, key=lambda g: (shares.usage_of(share, g), parts[g].head().order))
        return [parts[gauge] for gauge in order[: 1 if share.is_strict else None]]

    def has(self, node: Node) -> bool:
        """Whether a node of the share in the wait tree belongs to this part of its line."""
        return self.gauge is None or gauge_in(node.layout.quota) in (self.gauge, "")

    def head(self) -> Pending:
        self._head = self._head or min(map(MinTree.first, self.trees.values()))
        return self._head

    def offered_before(self, share: Share) -> str:
        """Only waiters before this order are offered room: in a strict share, the head alone."""
        return f"{self.head().order} " if share.is_strict else LAST

    def least(self) -> Amounts:
        """Nobody in the line requests less."""
        if self._least is None:
            trees = self.trees.items()
            each = [dict(zip(names, tree.least[1:], strict=True)) for (_, names), tree in trees]
            self._least = {r: n for r in each[0] if (n := min([e.get(r, 0) for e in each]))}
        return self._least

    def best_case(self, share: Share, fair: bool) -> Standing:
        """Nobody in the line stands better. Cached until the line, usage or cohort changes."""
        if self.untried == self.length:  # An offer then costs no more than a better bound would.
            return Standing(0, (), self.head().order)
        known = self._best_case if share.parent is share.cohort else None
        if known is None or known[0] != share.usage or known[1] is not share.cohort.revision:
            standing = Standing.of(share, self.least(), self.head().order, fair)
            known = self._best_case = dict(share.usage), share.cohort.revision, standing
        return known[2]

    def _count(self, pending: Pending, sign: int) -> None:
        self.length += sign
        self.untried += sign * pending.is_untried
        self._head = self._least = self._best_case = None


class ShareLines:
    def __init__(self, snapshot: Snapshot) -> None:
        self.lines: dict[str, Line] = {}
        """By share. No line is empty."""
        self.pending: dict[str, Pending] = {}
        self._snapshot = snapshot
        self._stale = {key for key, workload in snapshot.workloads.items() if workload.has_share}

    def key_changed(self, key: str) -> None:
        if key in self.pending:
            self._stale.add(key)
            return
        workloads, members = self._snapshot.workloads, self._snapshot.members
        workload = workloads.get(key) or next(iter(members.get(key, {}).values()), None)
        if workload and workload.has_share:
            self._stale.add(key)

    def refreshed(self) -> ShareLines:
        if not self._stale:
            return self
        snapshot, stale, self._stale = self._snapshot, self._stale, set()
        if snapshot.members:
            workloads = filter(None, map(snapshot.workloads.get, stale))
            stale.update([gang for workload in workloads if (gang := workload.gang)])
        for key in stale:
            heartbeat.beat()
            if (old := self.pending.pop(key, None)) is not None:
                self.lines[old.share].remove(old)
                if not self.lines[old.share].length:
                    del self.lines[old.share]
            if (share := share_of(snapshot, key)) and (new := _pending(snapshot, share, key)):
                self.pending[key] = new
                (self.lines.get(share.key) or self.lines.setdefault(share.key, Line())).add(new)
        return self

    def gauges(self) -> list[str]:
        """Those of the LocalQueues that wait to be admitted by usage."""
        lines = filter(None, map(self.lines.get, self._snapshot.shares.by_usage))
        return sorted({gauge_in(names) for line in lines for _, names in line.trees} - {""})

    def has_others(self, key: str, shares: Container[str]) -> bool:
        """Whether anybody but ``key`` waits for one of these shares."""
        own = self.pending[key].share if key in self.pending else None
        return any(s in shares and line.length > (s == own) for s, line in self.lines.items())


def _pending(snapshot: Snapshot, share: Share, key: str) -> Pending | None:
    allocation = snapshot.ledger.allocation(key)
    if allocation.held:
        note_holder_changed(snapshot, share, key)
    if (wait := allocation.wait) is not None:
        rank, request = wait.rank, wait.requested.get(share.key, {})
    elif not allocation.held and (found := _as_untried(snapshot, share, key)):
        rank, request = found
    else:
        return None
    request = open_request(snapshot, share, key, request)
    # A gang with spare members may ask for less, with other members.
    least = [0] * len(request) if wait and wait.gang_with_spares == key else request.values()
    return Pending(order_of(rank, key), (0, *least), key, share.key, request, not wait)


def _as_untried(snapshot: Snapshot, share: Share, key: str) -> tuple[str, Amounts] | None:
    """A workload's or gang's rank and request, if these can be told without a cycle."""
    if snapshot.has_turns and not share.is_strict and tenant_of(snapshot, key) is not None:
        return None  # Turns are taken in the wait tree.
    decision, front = snapshot.decisions.get(key), False
    if key in snapshot.gangs:
        gang = look_at_gang(snapshot, key)
        faults = decision.memo.values() if decision else ()
        if gang.started or gang.missing or any(reason not in REASONS for _, reason, _ in faults):
            return None
        members, priority = gang.pending[: gang.needed], gang.priority
    elif decision and decision.reason not in REASONS:
        return None
    else:
        if not snapshot.is_schedulable(key) or (snapshot.members and holding_gang(snapshot, key)):
            return None
        members, priority, front = [key], snapshot.priority(key), snapshot.workloads[key].goes_first
    demand: Amounts = {}
    for workload in map(snapshot.workloads.__getitem__, members):
        try:
            if not workload.is_single or snapshot.shares.admitting(workload) is not share:
                return None
        except Misconfigured:
            return None
        add_amounts(demand, workload.demand(ONE_REPLICA))
    if not (demand and (arrival := arrival_of(snapshot, key))):
        return None
    request = snapshot.share_request(workload, share.flavors.charge(demand))
    return rank_of(priority, None, arrival, front=front), request

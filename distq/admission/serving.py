"""Offer freed room to the waiters, best first."""

from __future__ import annotations

import heapq
from bisect import bisect_right
from collections.abc import Iterable, Iterator

from distq.admission.checks import check_waiter, refusals
from distq.admission.proposals import Proposal, propose
from distq.cache.snapshot import Snapshot
from distq.heartbeat import Task
from distq.quota.wait_queues import Position

_MOST_CANDIDATES = 1000


def serve(snapshot: Snapshot, wait_queues: Iterable[str], now: int) -> Iterator[Proposal | str]:
    """Proposals to commit, each of which the caller assumes before it takes the next.

    A bare key is a waiter whose cycle raised. It keeps its place, and its turn passes on.
    """
    groups = {
        id(group): group
        for name in wait_queues
        for group in snapshot.ledger.wait_queues.groups(name)
    }
    heap: list[tuple[Position, list[Position]]] = [(group[0], group) for group in groups.values()]
    heapq.heapify(heap)
    while heap:
        position, group = heapq.heappop(heap)
        key = position[1]
        wait = snapshot.ledger.allocation(key).wait
        if wait is None or (
            wait.equivalence_hash != key and refusals(check_waiter(snapshot, key, now))
        ):
            continue
        try:
            with Task(key):
                proposal = propose(snapshot, key, now)
        except Exception:  # Its own cycle will record the error.
            yield key
        else:
            if not _is_progress(snapshot, proposal):
                continue
            yield proposal
        if (following := bisect_right(group, position)) < len(group):
            heapq.heappush(heap, (group[following], group))


def best_candidates(snapshot: Snapshot, wait_queues: Iterable[str], now: int) -> list[str]:
    """The best waiters whose throttles have room, found without running any plugin."""
    groups = (group for name in wait_queues for group in snapshot.ledger.wait_queues.groups(name))
    positions = {p for g in groups if not refusals(check_waiter(snapshot, g[0][1], now)) for p in g}
    return [key for _, key in heapq.nsmallest(_MOST_CANDIDATES, positions)]


def _is_progress(snapshot: Snapshot, proposal: Proposal) -> bool:
    """Whether a waiter would get something, or wait for something else than before."""
    wait = snapshot.ledger.allocation(proposal.key).wait
    if wait is None:
        return False
    if proposal.blocked:
        return proposal.quota_requested != wait.requested or bool(
            proposal.insufficient and not wait.cluster_kinds
        )
    return bool(proposal.requested) or not proposal.lacks_capacity or not wait.cluster_kinds

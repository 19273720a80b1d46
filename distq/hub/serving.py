"""Offer freed room to the waiters, best first."""

from __future__ import annotations

import heapq
from bisect import bisect_right
from collections.abc import Iterable, Iterator

from distq.hub.admission import check_waiter, refusals
from distq.hub.lines import Place
from distq.hub.proposals import Proposal, propose
from distq.hub.snapshot import Snapshot

_MOST_HOPEFUL = 1000


def serve(snapshot: Snapshot, lines: Iterable[str], now: int) -> Iterator[Proposal | str]:
    """Proposals to commit, each of which the caller assumes before it takes the next.

    A bare key is a waiter whose cycle raised. It keeps its place, and its turn passes on.
    """
    groups = {id(group): group for line in lines for group in snapshot.ledger.lines.groups(line)}
    heap: list[tuple[Place, list[Place]]] = [(group[0], group) for group in groups.values()]
    heapq.heapify(heap)
    while heap:
        place, group = heapq.heappop(heap)
        key = place[1]
        wait = snapshot.ledger.claim(key).wait
        if wait is None or (wait.like != key and refusals(check_waiter(snapshot, key, now))):
            continue
        try:
            proposal = propose(snapshot, key, now)
        except Exception:  # Its own cycle will record the error.
            yield key
        else:
            if not _is_progress(snapshot, proposal):
                continue
            yield proposal
        if (following := bisect_right(group, place)) < len(group):
            heapq.heappush(heap, (group[following], group))


def hopeful(snapshot: Snapshot, lines: Iterable[str], now: int) -> list[str]:
    """The best waiters whose throttles have room, found without running any plugin."""
    groups = (group for line in lines for group in snapshot.ledger.lines.groups(line))
    places = {p for g in groups if not refusals(check_waiter(snapshot, g[0][1], now)) for p in g}
    return [key for _, key in heapq.nsmallest(_MOST_HOPEFUL, places)]


def _is_progress(snapshot: Snapshot, proposal: Proposal) -> bool:
    """Whether a waiter would get something, or wait for something else than before."""
    wait = snapshot.ledger.claim(proposal.key).wait
    if wait is None:
        return False
    if proposal.blocked:
        return proposal.quota_ask != wait.ask or bool(proposal.crowded and not wait.rooms)
    return bool(proposal.ask) or not proposal.short or not wait.rooms

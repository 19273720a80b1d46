"""Offer freed room to the waiters, best first."""

from __future__ import annotations

from collections.abc import Collection, Generator, Hashable, Iterator
from typing import NamedTuple

from distq.admission.checks import check_waiter, refusals
from distq.admission.proposals import Proposal, propose
from distq.admission.sharing.offers import Offer
from distq.admission.sharing.preemption import Evictions
from distq.admission.sharing.serving import ShareServing
from distq.cache.gangs import share_of
from distq.cache.snapshot import Snapshot
from distq.heartbeat import Task
from distq.limits.local_queues import SHARES
from distq.waiting import nominations
from distq.waiting.availability import Availability
from distq.waiting.index import WaitIndex, has_spare_members, wait_index
from distq.waiting.tree import Found, Waiter
from distq.waiting.turns import ends_turn, turn_recorders

_MOST_WAITERS = 1000


class ServeAgain(NamedTuple):
    at: int


def serve(
    snapshot: Snapshot, now: int, closed: Collection[str] = ()
) -> Generator[Proposal | Evictions | ServeAgain | str, None, None]:
    """Yield what to commit. The caller assumes each result before it takes the next.

    A bare key is a waiter whose cycle raised. It keeps its place, and its turn passes on. Waiters
    in a ``closed`` wait queue are left to whoever serves that one.
    """
    waits, index = snapshot.ledger.waiters.waits, wait_index(snapshot)
    availability = Availability(snapshot, now, closed)
    shares = ShareServing(snapshot, now, availability)
    in_vain: list[str] = []
    offered: list[str] = []
    has_moved = False
    try:
        if SHARES not in closed:
            yield from shares.begin()
        while True:
            found = _best(index, availability, now, with_shares=False) if waits else None
            offer = shares.best()
            if offer is not None and (found is None or offer.standing.order < found.order):
                found = offer.found
                if found is None or offer.preempts:
                    yield from _serve_offer(snapshot, shares, offer, now)
                    availability.forget()
                    continue
                shares.look_again(offer)
            elif found is None:
                break
            else:
                offer = None
            waiter, key = found.waiter, found.waiter.key
            if _is_behind_nominees(snapshot, availability, found, now):
                continue
            result = _try(snapshot, key, now)
            if result is None and _narrows_its_clusters(index, waiter, now):
                availability.forget()
                continue
            if isinstance(result, Proposal) and result.requested and not result.blocked:
                if ends_turn(snapshot, waiter):
                    others = turn_recorders(snapshot, availability, waiter, result.requested, now)
                    result.turn_recorders = [*others, key] if result.lacks_capacity else others
                allocation = snapshot.ledger.allocation(key)
                has_moved |= bool(allocation.held or allocation.reserved)
            (in_vain if result is None else offered).append(key)
            if result is not None:
                yield result
                availability.forget()
                if offer is not None:
                    shares.tried(offer, result)
            if key in waits:
                index.set_aside(key, "inadmissible")
        if (again_at := shares.again_at) is not None:
            yield ServeAgain(again_at)
    finally:
        # A waiter that has moved may have freed room, which those before it did not see.
        for key in filter(waits.__contains__, [*offered, *(in_vain if has_moved else ())]):
            index.bring_back(key)
        for key in in_vain:
            if index.aside.get(key) == "inadmissible":
                index.set_aside(key, "inadmissible", _changes_awaited(snapshot, key, now))


def _serve_offer(
    snapshot: Snapshot, shares: ShareServing, offer: Offer, now: int
) -> Iterator[Proposal | Evictions | str]:
    """Serve an offer that may preempt, or one of an untried workload."""
    result = shares.preempt(offer) if offer.preempts else _try(snapshot, offer.key, now)
    if result is not None:
        yield result
    if isinstance(result, Evictions):
        shares.preempted(offer)
    elif not offer.preempts:
        shares.tried(offer, result)


def best_waiters(snapshot: Snapshot, now: int) -> list[str]:
    """The best waiters that look as if they fit, found without running any plugin."""
    index, availability, keys = wait_index(snapshot), Availability(snapshot, now), list[str]()
    while len(keys) < _MOST_WAITERS and (
        found := _best(index, availability, now, with_shares=True)
    ):
        keys.append(found.waiter.key)
        index.set_aside(found.waiter.key, "inadmissible")
    for key in keys:
        index.bring_back(key)
    return keys


def _best(
    index: WaitIndex, availability: Availability, now: int, *, with_shares: bool
) -> Found | None:
    tree = index.tree(now)
    roots = [
        root
        for layout, root in tree.roots.items()
        if not layout.inadmissible and (with_shares or not layout.in_share)
    ]
    return tree.first(roots, availability.search)


def _is_behind_nominees(
    snapshot: Snapshot, availability: Availability, found: Found, now: int
) -> bool:
    """Whether the search has to be made again, with room kept that it did not know of."""
    if not nominations.has_long_waiters(snapshot, now):
        return False
    wait, is_news = snapshot.ledger.waiters.waits[found.waiter.key], False
    for account, amounts in wait.requested.items():
        if nomination := nominations.on_throttle(snapshot, account, amounts, found.order, now):
            is_news |= availability.note(account, [nomination])
    for kind in wait.cluster_kinds:
        is_news |= availability.note(
            kind, nominations.on_clusters(snapshot, kind, found.order, now)
        )
    return is_news


def _try(snapshot: Snapshot, key: str, now: int) -> Proposal | str | None:
    """Run a waiter's cycle. None unless it gets something, or now waits for something else."""
    wait = snapshot.ledger.waiters.waits.get(key)
    try:
        with Task(key):
            if wait is None:
                return propose(snapshot, key, now)
            if not has_spare_members(key, wait) and refusals(check_waiter(snapshot, key, now)):
                return None
            proposal = propose(snapshot, key, now)
    except Exception:  # The waiter's own cycle will record the error.
        return key
    if proposal.blocked:
        needs_room = bool(proposal.insufficient and not wait.cluster_kinds)
        return proposal if needs_room or proposal.quota_requested != wait.requested else None
    is_progress = proposal.requested or not proposal.lacks_capacity or not wait.cluster_kinds
    return proposal if is_progress else None


def _narrows_its_clusters(index: WaitIndex, waiter: Waiter, now: int) -> bool:
    """Run a waiter's filters, since the room that it seemed to have may be on other clusters."""
    clusters = waiter.leaf.clusters
    is_unknown = clusters is not None and index.known_clusters(clusters) is None
    return is_unknown and index.eligible_clusters(waiter, now) is not None


def _changes_awaited(snapshot: Snapshot, key: str, now: int) -> list[Hashable]:
    """The changes after which an inadmissible waiter is worth another cycle."""
    index, wait = wait_index(snapshot), snapshot.ledger.waiters.waits[key]
    freed = [index.room_change(account, now) for account in wait.requested]
    changes = [*freed, *wait.cluster_kinds, *index.limit_changes(wait, now)]
    return [*changes, SHARES] if share_of(snapshot, key) else changes

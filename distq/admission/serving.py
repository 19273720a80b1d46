"""Offer freed room to the waiters, best first."""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterator
from typing import NamedTuple

from distq.admission.checks import check_waiter, refusals
from distq.admission.proposals import Proposal, propose
from distq.admission.sharing.offers import Offer
from distq.admission.sharing.preemption import Evictions
from distq.admission.sharing.serving import ShareServing
from distq.cache.gangs import share_of
from distq.cache.snapshot import Snapshot
from distq.heartbeat import Task
from distq.limits.ledger import NO_ALLOCATION, Wait
from distq.limits.local_queues import SHARES
from distq.waiting import nominations
from distq.waiting.availability import Availability
from distq.waiting.clusters import eligible_clusters, known_bits
from distq.waiting.indexing import has_spare_members, limit_changes, room_change, wait_tree
from distq.waiting.tree import Found, Waiter
from distq.waiting.turns import turn_holders

_MOST_CANDIDATES = 1000


class ServeAgain(NamedTuple):
    at: int


def serve(
    snapshot: Snapshot, now: int, closed: Collection[str] = ()
) -> Generator[Proposal | Evictions | ServeAgain | str, None, None]:
    """What to commit, each of which the caller assumes before it takes the next.

    A bare key is a waiter whose cycle raised. It keeps its place, and its turn passes on. Those who
    stand in a ``closed`` wait queue are left to whoever serves that one.
    """
    waiters, availability = snapshot.ledger.waiters, Availability(snapshot, now, closed)
    shares = ShareServing(snapshot, now)
    in_vain: list[str] = []
    offered: list[str] = []
    has_moved = False
    try:
        if SHARES not in closed:
            yield from shares.begin()
        while True:
            found = _best(snapshot, availability, now, "") if waiters.waits else None
            offer = shares.best(availability)
            if offer is not None and (found is None or offer.order < found.order):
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
            key = found.waiter.key
            if _is_behind_nominees(snapshot, availability, found, now):
                continue
            result = _try(snapshot, key, now)
            if result is None and _narrows_its_clusters(snapshot, found.waiter, now):
                availability.forget()
                continue
            if isinstance(result, Proposal) and result.requested and not result.blocked:
                result.turn_holders = _turn_holders(
                    snapshot, availability, found.waiter, result, now
                )
                allocation = snapshot.ledger.allocations.get(key, NO_ALLOCATION)
                has_moved |= bool(allocation.held or allocation.reserved)
            (in_vain if result is None else offered).append(key)
            if result is not None:
                yield result
                availability.forget()
                if offer is not None:
                    shares.tried(offer, result)
            if key in waiters.waits:
                waiters.set_aside(key, "dormant", ())
        if (again_at := shares.again_at) is not None:
            yield ServeAgain(again_at)
    finally:
        # A waiter that has moved may have freed room, which those before it did not see.
        for key in filter(waiters.waits.__contains__, [*offered, *(in_vain if has_moved else ())]):
            waiters.bring_back(key)
        for key in filter(waiters.aside.__contains__, in_vain):
            _rest_until_a_change(snapshot, key, waiters.waits[key], now)


def _serve_offer(
    snapshot: Snapshot, shares: ShareServing, offer: Offer, now: int
) -> Iterator[Proposal | Evictions | str]:
    """One that may preempt, or that does not come from the wait tree."""
    if not offer.preempts:
        result = _try(snapshot, offer.key, now)
        if result is not None or not shares.may_preempt_instead(offer):
            if result is not None:
                yield result
            shares.tried(offer, result)
            return
    if (outcome := shares.preempt(offer)) is not None:
        yield outcome
    if isinstance(outcome, Evictions):
        shares.preempted(offer)


def best_candidates(snapshot: Snapshot, now: int) -> list[str]:
    """The best waiters that look as if they fit, found without running any plugin."""
    waiters, availability, keys = snapshot.ledger.waiters, Availability(snapshot, now), list[str]()
    while len(keys) < _MOST_CANDIDATES and (found := _best(snapshot, availability, now, None)):
        keys.append(found.waiter.key)
        waiters.set_aside(found.waiter.key, "dormant", ())
    for key in keys:
        waiters.bring_back(key)
    return keys


def _best(
    snapshot: Snapshot, availability: Availability, now: int, share: str | None
) -> Found | None:
    tree = wait_tree(snapshot, now)
    return tree.first(tree.roots(share, with_dormant=False), availability.search)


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
    """None unless it would get something, or wait for something else than before."""
    wait = snapshot.ledger.waiters.waits.get(key)
    try:
        with Task(key):
            if wait is None:
                return propose(snapshot, key, now)
            if not has_spare_members(key, wait) and refusals(check_waiter(snapshot, key, now)):
                return None
            proposal = propose(snapshot, key, now)
    except Exception:  # Its own cycle will record the error.
        return key
    if proposal.blocked:
        needs_room = bool(proposal.insufficient and not wait.cluster_kinds)
        return proposal if needs_room or proposal.quota_requested != wait.requested else None
    is_progress = proposal.requested or not proposal.lacks_capacity or not wait.cluster_kinds
    return proposal if is_progress else None


def _narrows_its_clusters(snapshot: Snapshot, waiter: Waiter, now: int) -> bool:
    """The room that it seemed to have may be on clusters that it cannot use."""
    clusters = waiter.group.clusters
    is_unknown = clusters is not None and known_bits(snapshot, clusters) is None
    return is_unknown and eligible_clusters(snapshot, waiter, now) is not None


def _turn_holders(
    snapshot: Snapshot, availability: Availability, waiter: Waiter, proposal: Proposal, now: int
) -> list[str]:
    if waiter.group.turns is None:
        return []
    still_waits = [waiter.key] if proposal.lacks_capacity else []
    return turn_holders(snapshot, availability, waiter, proposal.requested, now) + still_waits


def _rest_until_a_change(snapshot: Snapshot, key: str, wait: Wait, now: int) -> None:
    waiters = snapshot.ledger.waiters
    if waiters.aside[key] == "dormant":
        freed = [room_change(snapshot, account, now) for account in wait.requested]
        changes = [*freed, *wait.cluster_kinds, *limit_changes(snapshot, wait, now)]
        changes += [SHARES] if share_of(snapshot, key) else []
        waiters.set_aside(key, "dormant", changes)

"""Keeping room for those who have waited long.

Each throttle's account, and each choice of clusters, keeps room for one *nominee*: its best long
waiter that is blocked, there or elsewhere. So the limits that block a waiter all drain together.

Room is not kept idle for one who is stopped by a narrower limit, such as its customer's own. That
limit keeps room first, and the wider ones follow once it has enough.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from itertools import islice
from typing import NamedTuple

from distq.cache.snapshot import Snapshot
from distq.limits.accounts import value_of
from distq.limits.throttles import verdict_on
from distq.model.quantity import UNIT, Amounts
from distq.model.rate import RATE
from distq.waiting.availability import Availability, Nomination, kept_by
from distq.waiting.clusters import Prospects, capacity_of, eligible_clusters, room_needed
from distq.waiting.indexing import has_spare_members, limit_changes, wait_tree
from distq.waiting.min_tree import LAST, Test
from distq.waiting.ranks import PRIORITY_WIDTH
from distq.waiting.tree import Clusters, Constraint, Node, Search, Waiter
from distq.waiting.waiters import Aside

# These bound the work for one decision. A waiter beyond them is reached as those ahead leave.
_GROUPS_LOOKED_AT = 16
_CHOICES_LOOKED_AT = 16
HOLDERS_LOOKED_AT = 8


class _Blocked(NamedTuple):
    order: str
    key: str
    throttles: dict[str, bool]
    """Those that refuse it, and whether each does so for its rate."""
    prospects: Prospects | None


def has_long_waiters(snapshot: Snapshot, now: int) -> bool:
    """It may say so wrongly, but it is quick."""
    oldest = snapshot.ledger.waiters.oldest
    is_real = snapshot.ledger.supposed is None
    return oldest is not None and oldest <= long_since(snapshot, now) and is_real


def order_of(snapshot: Snapshot, key: str, rank: str, now: int) -> str:
    """Where a waiter or a newcomer of this rank stands."""
    waiter = wait_tree(snapshot, now).waiters.get(key)
    if waiter is not None and waiter.order.startswith(rank):
        return waiter.group.in_turn(waiter.order)
    return rank + rank + key


def on_throttle(
    snapshot: Snapshot, account: str, requested: Amounts, order: str, now: int
) -> Nomination | None:
    """The room that one at ``order`` must leave on a throttle's account, if that could matter."""
    if (largest := snapshot.ledger.waiters.largest.get(account)) is None:
        return None
    limits, used = snapshot.limits_and_usage(account, now)
    if all(
        used.get(name, 0) + largest.get(name, 0) + requested[name] < limits[name]
        for name in requested
        if name in limits
    ):
        return None

    def nominate(before: str) -> list[Nomination]:
        if (blocked := _nominee(snapshot, account, before, now)) is None:
            return []
        wait = snapshot.ledger.waiters.waits[blocked.key]
        kept, changes = {account: wait.requested[account]}, limit_changes(snapshot, wait, now)
        return [Nomination(blocked.order, blocked.key, kept, tuple(changes))]

    return next(iter(_ahead(snapshot, account, order, now, nominate)), None)


def on_clusters(snapshot: Snapshot, kind: str, order: str, now: int) -> list[Nomination]:
    """Likewise on a kind's clusters, best first."""

    def nominate(before: str) -> list[Nomination]:
        tree, nominations = wait_tree(snapshot, now), list[Nomination]()
        firsts = (
            (min((_best(node) for node in tree.nodes[choice] if node.tree), default=LAST), choice)
            for choice in tree.cluster_choices
            if choice.kind == kind
        )
        choices = sorted((first for first in firsts if first[0] < before), key=lambda f: f[0])
        nominees = (_nominee(snapshot, c, before, now) for _, c in choices[:_CHOICES_LOOKED_AT])
        for blocked in sorted({b.key: b for b in nominees if b}.values(), key=lambda b: b.order):
            if blocked.prospects and (kept := blocked.prospects.to_keep(kept_by(nominations))):
                nominations.append(Nomination(blocked.order, blocked.key, kept))
        return nominations

    return _ahead(snapshot, kind, order, now, nominate)


def _best(node: Node) -> str:
    return node.in_turn(node.tree.order)


def _ahead(
    snapshot: Snapshot, name: str, order: str, now: int, nominate: Callable[[str], list[Nomination]]
) -> list[Nomination]:
    """Serving mostly asks for the best waiter, ahead of whom there is nothing to look at. Whoever
    asks further back gets the whole answer, which then holds for everybody.
    """
    if not has_long_waiters(snapshot, now):
        return []
    wait_tree(snapshot, now)
    known = snapshot.ledger.waiters.nominees
    before, found, at = known.get(name, ("", [], None))
    if at != now or before < order:
        before = LAST if at == now or order[PRIORITY_WIDTH:].startswith(LAST) else order
        with snapshot.ledger.keeping({}):  # A nominee is judged by the room that there really is.
            found = nominate(before)
        known[name] = before, found, now
    return [nomination for nomination in found if nomination.order < order]


def long_since(snapshot: Snapshot, now: int) -> int:
    return now - snapshot.keep_room_after_ms


def _nominee(snapshot: Snapshot, constraint: Constraint, before: str, now: int) -> _Blocked | None:
    waiters, since = snapshot.ledger.waiters, long_since(snapshot, now)
    availability, passed, narrower = Availability(snapshot, now), set[Node](), set[str]()

    def test(node: Node) -> Test | None:
        if node in passed:
            return lambda least, order: False
        if node.label != constraint:
            return availability.test(node) if node.label in narrower else None
        tests = [found for above in node.path() if (found := test(above))]
        tests += filter(None, [availability.in_share(node.layout)])
        return lambda least, order: least[0] <= since and all(t(least, order) for t in tests)

    search = Search(test, availability.lasting, snapshot.ledger.preemptions)
    while len(passed) < _GROUPS_LOOKED_AT:
        tree = wait_tree(snapshot, now)
        if (found := tree.first(tree.nodes.get(constraint, ()), search, before)) is None:
            return None
        key = found.waiter.key
        if isinstance(blocked := look_at(snapshot, found.order, found.waiter, now), str):
            waiters.set_aside(key, blocked, limit_changes(snapshot, waiters.waits[key], now))
        elif _keeps_room(snapshot, blocked, constraint, now):
            return blocked
        else:  # Nor is it kept for others whom the same throttles stop.
            passed.add(found.waiter.group)
            narrower |= blocked.throttles.keys() - {constraint}
    return None


def look_at(snapshot: Snapshot, order: str, waiter: Waiter, now: int) -> _Blocked | Aside:
    """What stops it, if it is sure to fit once nothing else holds anything."""
    key, on_equal = waiter.key, snapshot.settings.throttled_on_equal
    wait, refusing = snapshot.ledger.waiters.waits[key], {}
    for account, amounts in wait.requested.items():
        limits, used = snapshot.limits_and_usage(account, now)
        held = snapshot.ledger.held(key).get(account, {})
        if resource := verdict_on(limits, used, amounts, held, on_equal)[1]:
            if verdict_on(limits, held, amounts, held, on_equal)[1]:
                return "doubtful" if has_spare_members(key, wait) else "hopeless"
            refusing[account] = resource == RATE
    prospects = None
    if (clusters := waiter.group.clusters) and (room := room_needed(snapshot, key, clusters.kind)):
        if (bits := eligible_clusters(snapshot, waiter, now)) is None:
            return "doubtful"
        prospects = Prospects(capacity_of(snapshot, clusters.kind), room, bits)
        if not prospects.fits_when_empty:
            return "hopeless" if prospects.is_hopeless else "doubtful"
    return _Blocked(order, key, refusing, prospects)


def _keeps_room(snapshot: Snapshot, blocked: _Blocked, constraint: Constraint, now: int) -> bool:
    throttles, prospects = blocked.throttles, blocked.prospects
    short = prospects if prospects and prospects.is_short else None
    if isinstance(constraint, str) and value_of(constraint) is not None:
        return bool(throttles or short)
    if any(value_of(account) is not None for account in throttles):
        return False
    if constraint in throttles or (isinstance(constraint, Clusters) and short):
        return True
    # It has room here for now. A rate is waited out with no room taken.
    if any(throttles.values()):
        return isinstance(constraint, str) and _is_due_within(snapshot, blocked, constraint, now)
    if not (throttles or short):
        return False
    if isinstance(constraint, str):
        blockers = [*throttles, *(islice(short.to_keep({}), 1) if short else ())]
        return not _any_within(snapshot, blockers, lambda h: constraint in snapshot.ledger.held(h))
    return prospects is not None and not _any_within(
        snapshot, throttles, lambda holder: _is_placed_among(snapshot, holder, prospects)
    )


def _is_due_within(snapshot: Snapshot, blocked: _Blocked, account: str, now: int) -> bool:
    """Whether the account has a rate that would still count an admission made now, by the time
    that the waiter's other rates allow it. Two rates might else never have room together.
    """
    if (rate := snapshot.throttles.schedule(account, now).at(now).rate) is None:
        return False
    requested = snapshot.ledger.waiters.waits[blocked.key].requested
    times = (
        snapshot.rate_allows_at(other, requested[other][RATE] // UNIT, now)
        for other, for_rate in blocked.throttles.items()
        if for_rate
    )
    return all(time is not None and time <= now + rate.interval for time in times)


def _any_within(snapshot: Snapshot, blockers: Iterable[str], holds: Callable[[str], bool]) -> bool:
    """Whether all who hold one of the blockers hold this room too, and so free both as they end."""
    holders: Iterable[Collection[str]] = (snapshot.ledger.holders.get(b, ()) for b in blockers)
    return any(keys and all(map(holds, islice(keys, HOLDERS_LOOKED_AT))) for keys in holders)


def _is_placed_among(snapshot: Snapshot, key: str, prospects: Prospects) -> bool:
    workload = snapshot.workloads.get(key)
    if workload is None or snapshot.profiles[workload.profile].capacity is not prospects.capacity:
        return False
    clusters = snapshot.current_decision(key).clusters
    return bool(prospects.capacity.table.named(clusters) & prospects.bits)

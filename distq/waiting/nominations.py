"""Keeping room for large waiters, which smaller ones would else pass for ever.

Each account, and each choice of clusters, keeps room for one *nominee*: its best long waiter that
is blocked, there or elsewhere. So the limits that block a waiter all drain together.

Room is not kept idle for a waiter that is stopped by a narrower limit, such as its customer's own.
That limit keeps room first, and the wider ones follow once it has enough.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterable, Iterator
from functools import cache, cached_property
from itertools import islice
from math import inf
from typing import NamedTuple

from distq.cache.snapshot import Snapshot
from distq.limits.accounts import is_per_value
from distq.limits.cohort import Cohort
from distq.limits.flavors import is_flavored
from distq.limits.local_queues import is_share, throttles_part
from distq.limits.share import Share
from distq.model.quantity import Amounts, excess
from distq.waiting.availability import Availability, Nomination, kept_by, nothing_fits, within
from distq.waiting.clusters import ClusterFit, capacity_of, cluster_need
from distq.waiting.index import Aside, has_spare_members, share_lines, wait_index, wait_tree
from distq.waiting.min_tree import LAST, Test
from distq.waiting.ranks import PRIORITY_WIDTH, order_of
from distq.waiting.tree import Clusters, Constraint, Found, Node, Search

# Bounds on the work for one decision. A waiter beyond them is reached as those ahead leave.
_LEAVES_LOOKED_AT = 16
_CHOICES_LOOKED_AT = 16
HOLDERS_LOOKED_AT = 8


class _Blocked(NamedTuple):
    order: str
    key: str
    throttles: dict[str, bool]
    """The throttles that refuse the waiter, and whether each does so for its rate."""
    fit: ClusterFit | None


def has_long_waiters(snapshot: Snapshot, now: int) -> bool:
    """A quick test, which may say yes wrongly."""
    oldest, is_real = snapshot.ledger.waiters.oldest, snapshot.ledger.supposed is None
    return oldest is not None and oldest <= now - snapshot.keep_room_after_ms and is_real


def order_in_turn(snapshot: Snapshot, key: str, rank: str, now: int) -> str:
    """Where a workload or gang of this rank stands among the waiters."""
    waiter = wait_tree(snapshot, now).waiters.get(key)
    if waiter is not None and waiter.order.startswith(rank):
        return waiter.leaf.in_turn(waiter.order)
    return order_of(rank, key)


def on_throttle(
    snapshot: Snapshot, account: str, requested: Amounts | None, order: str, now: int
) -> Nomination | None:
    """The room that a request at ``order`` must leave on a throttle, if that could matter."""
    if (largest := snapshot.ledger.waiters.largest.get(account)) is None:
        return None
    limit = snapshot.throttle_limit(account, now)
    if requested is not None and all(
        n + largest.get(name, 0) < limit.room(name) for name, n in requested.items()
    ):
        return None

    def nominate(before: str) -> list[Nomination]:
        if (blocked := _nominee(snapshot, account, before, now)) is None:
            return []
        wait = snapshot.ledger.waiters.waits[blocked.key]
        changes = tuple(wait_index(snapshot).limit_changes(wait, now))
        return [Nomination(blocked.order, blocked.key, {account: wait.requested[account]}, changes)]

    return next(iter(_ahead(snapshot, account, order, now, nominate)), None)


def on_clusters(snapshot: Snapshot, kind: str, order: str, now: int) -> list[Nomination]:
    """The nominations on this kind of cluster that are ahead of ``order``, best first."""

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
            if blocked.fit and (kept := blocked.fit.to_keep(kept_by(nominations))):
                nominations.append(Nomination(blocked.order, blocked.key, kept))
        return nominations

    return _ahead(snapshot, kind, order, now, nominate)


def in_wait_queue(snapshot: Snapshot, name: str, now: int) -> list[Nomination]:
    """All the nominations on a throttle's account, or on a kind of cluster."""
    if "/" not in name:
        return on_clusters(snapshot, name, LAST, now)
    found = on_throttle(snapshot, name, None, LAST, now)
    return [found] if found else []


def _best(node: Node) -> str:
    return node.in_turn(node.tree.order)


def _ahead(
    snapshot: Snapshot, name: str, order: str, now: int, nominate: Callable[[str], list[Nomination]]
) -> list[Nomination]:
    """The nominations ahead of ``order``, from the cache if possible.

    Serving mostly asks for the best waiter, ahead of whom there is nothing to look at. Whoever
    asks further back gets the whole answer, which then holds for everybody.
    """
    if not has_long_waiters(snapshot, now):
        return []
    wait_tree(snapshot, now)
    known = wait_index(snapshot).nominations
    before, found, at = known.get(name, ("", [], None))
    if at != now or before < order:
        before = LAST if at == now or order[PRIORITY_WIDTH:].startswith(LAST) else order
        with snapshot.ledger.keeping({}):  # A nominee is judged by the room that there really is.
            found = nominate(before)
        known[name] = before, found, now
    return [nomination for nomination in found if nomination.order < order]


class CohortNominations:
    """The nominations of one cohort's shares, while the cohort is being served.

    Waiters behind a nominee in its own share must leave it room. So must other shares' borrowers,
    for the nominee that stands best. Work within a guarantee never waits for another share.
    """

    def __init__(
        self, snapshot: Snapshot, cohort: Cohort, now: int, passed: Container[str]
    ) -> None:
        self._snapshot, self._cohort, self._now, self._passed = snapshot, cohort, now, passed
        self._by_share: dict[Share, Nomination | None] = {}

    def admitted(self, share: Share, key: str) -> bool:
        """Returns whether the admitted waiter was the share's nominee."""
        if (nomination := self._by_share.get(share)) is None or nomination.key != key:
            return False
        del self._by_share[share]
        return True

    def stopping(self, share: Share, order: str, request: Amounts) -> Nomination | None:
        """The nomination that stops a request which fits its share, if any."""
        if not has_long_waiters(self._snapshot, self._now):
            return None
        names, vector = tuple(request), (0, *request.values())
        for each in filter(None, self._ahead_of(share, order, request)):
            (kept,) = each.kept.values()
            if excess(kept, request) and not self.test(each, share, names)(vector, order):
                return each
        return None

    def test(self, nomination: Nomination, share: Share, names: tuple[str, ...]) -> Test:
        """A test of whether a waiter of ``share`` may go in spite of the nomination."""
        ((account, kept),) = nomination.kept.items()
        with self._cohort.shares[account].holding(kept):
            leaves_room = within(
                lambda name: share.room(name) if name in kept or "|" in name else inf, names
            )
        ahead, taken = nomination.order if account == share.key else "", self._cohort.usage
        # Even work within the guarantee waits, if the nominee needs only this share to drain.
        binds_guarantee = ahead and all(
            n <= share.nominal.get(name, 0)
            or n <= share.room_when_empty(name, taken.get(name, 0) - share.taken(name))
            for name, n in kept.items()
        )
        is_guaranteed = nothing_fits if binds_guarantee else within(share.unused, names)
        return lambda least, order: (
            order <= ahead or leaves_room(least, order) or is_guaranteed(least, order)
        )

    def _ahead_of(self, share: Share, order: str, request: Amounts) -> Iterator[Nomination | None]:
        yield self._of(share)
        if not share.would_borrow(request) or not excess(self._largest, request):
            return
        if not share.short({name: n + self._largest.get(name, 0) for name, n in request.items()}):
            return
        lines = share_lines(self._snapshot).lines
        others = [s for key, s in self._cohort.shares.items() if key in lines and s is not share]
        if self._snapshot.settings.fair_sharing:
            own = share.dominant_share()
            lower = sorted((f, s.key, s) for s in others if (f := s.dominant_share()) <= own)
            yield next(filter(None, (self._for_cohort(s) for *_, s in lower)), None)
            return
        best, to_beat = None, (share.level(request), order)
        for case, other in sorted((lines[s.key].best_case(s, False), s) for s in others):
            if (case.level, case.order) > to_beat:
                break
            if (each := self._for_cohort(other)) is not None:
                standing = other.level(each.kept[other.key]), each.order
                best, to_beat = (each, standing) if standing < to_beat else (best, to_beat)
        yield best

    def _for_cohort(self, share: Share) -> Nomination | None:
        """A share's nomination, unless only that share's own limit stops the nominee."""
        if (nomination := self._of(share)) is None:
            return None
        most, usage, kept = share.most, share.usage, nomination.kept[share.key]
        is_stopped = any(
            not share.is_limited(name) or usage.get(name, 0) + kept[name] > most.get(name, inf)
            for name in share.short(kept)
        )
        return None if is_stopped else nomination

    def _of(self, share: Share) -> Nomination | None:
        if share not in self._by_share:
            self._by_share[share] = self._nominate(share)
        return self._by_share[share]

    def _nominate(self, share: Share) -> Nomination | None:
        def after_draining(name: str) -> float:
            own = share.guaranteed_in_use(name)
            return share.room_when_empty(name, self._guaranteed_in_use(name) - own)

        snapshot = self._snapshot
        if (line := share_lines(snapshot).lines.get(share.key)) is None:
            return None
        line = line.parts(snapshot.shares, share)[0]
        before, now = line.offered_before(share), self._now
        blocked = _nominee(snapshot, share.key, before, now, self._passed, after_draining, line.has)
        request = blocked and snapshot.ledger.waiters.waits[blocked.key].requested.get(share.key)
        if blocked is None or not request:
            return None
        if share.flavors.are_several and any(n > after_draining(r) for r, n in request.items()):
            return None  # It could fit in another flavor than the one that it chose last.
        kept = {name: amount for name, amount in request.items() if is_flavored(name)}
        return Nomination(blocked.order, blocked.key, {share.key: kept})

    @cached_property
    def _largest(self) -> Amounts:
        """No waiter in the cohort requests more."""
        largest: Amounts = {}
        for own in filter(
            None, map(self._snapshot.ledger.waiters.largest.get, self._cohort.shares)
        ):
            if own != largest:
                largest |= {name: own[name] for name in excess(own, largest)}
        return largest

    @cached_property
    def _guaranteed_in_use(self) -> Callable[[str], int]:
        shares = [share for share in self._cohort.shares.values() if any(share.usage.values())]
        return cache(lambda name: sum(s.guaranteed_in_use(name) for s in shares))


def _nominee(
    snapshot: Snapshot,
    constraint: Constraint,
    before: str,
    now: int,
    skipped: Container[str] | None = None,
    after_draining: Callable[[str], float] | None = None,
    among: Callable[[Node], bool] | None = None,
) -> _Blocked | None:
    """The long waiter for whom a constraint keeps room. The last arguments are for shares."""
    index, since = wait_index(snapshot), now - snapshot.keep_room_after_ms
    availability, passed, narrower = Availability(snapshot, now), set[Node](), set[str]()

    def test(node: Node) -> Test | None:
        if node in passed:
            return nothing_fits
        if (label := node.label) == constraint:
            could_fit = within(after_draining, node.layout.quota) if after_draining else None
            return lambda least, order: (
                least[0] <= since and (not could_fit or could_fit(least, order))
            )
        is_narrower = is_per_value(label) if after_draining else is_share(label)
        return availability.test(node) if is_narrower or label in narrower else None

    search = Search(test, availability.lasting, skipped or snapshot.ledger.preemptions)
    while len(passed) < _LEAVES_LOOKED_AT:
        tree = index.tree(now)
        nodes = tree.nodes.get(constraint, ())
        if (
            found := tree.first([*filter(among, nodes)] if among else nodes, search, before)
        ) is None:
            return None
        if isinstance(blocked := _what_blocks(snapshot, found, now), str):
            wait = snapshot.ledger.waiters.waits[key := found.waiter.key]
            index.set_aside(key, blocked, index.limit_changes(wait, now))
        elif _keeps_room(snapshot, blocked, constraint, now):
            return blocked
        else:  # Nor is room kept for others whom the same throttles stop.
            passed.add(found.waiter.leaf)
            narrower |= {a for a, rated in blocked.throttles.items() if rated or not after_draining}
    return None


def _what_blocks(snapshot: Snapshot, found: Found, now: int) -> _Blocked | Aside:
    """What stops a waiter, if it is sure to fit once nothing else holds anything."""
    key, clusters = found.waiter.key, found.waiter.leaf.clusters
    wait, refusing, fit = snapshot.ledger.waiters.waits[key], {}, None
    for account, amounts in throttles_part(wait.requested).items():
        limit, held = snapshot.throttle_limit(account, now), snapshot.ledger.held(key).get(account)
        if short := limit.short(amounts):
            if limit.too_large(amounts, held):
                return "maybe oversized" if has_spare_members(key, wait) else "oversized"
            refusing[account] = all(map(limit.waits_for_time, short))
    if clusters and (need := cluster_need(snapshot, key, clusters.kind)):
        if (bits := wait_index(snapshot).eligible_clusters(found.waiter, now)) is None:
            return "maybe oversized"
        fit = ClusterFit(capacity_of(snapshot, clusters.kind), need, bits)
        if not fit.fits_when_empty:
            return "oversized" if fit.is_oversized else "maybe oversized"
    return _Blocked(found.order, key, refusing, fit)


def _keeps_room(snapshot: Snapshot, blocked: _Blocked, constraint: Constraint, now: int) -> bool:
    throttles, fit = blocked.throttles, blocked.fit
    if is_share(constraint):
        return not any(throttles.values())
    short = fit if fit and fit.is_short else None
    if is_per_value(constraint):
        return bool(throttles or short)
    if any(map(is_per_value, throttles)):
        return False
    if constraint in throttles or (isinstance(constraint, Clusters) and short):
        return True
    # The waiter has room here for now. A rate is waited out with no room taken.
    if any(throttles.values()):
        return isinstance(constraint, str) and _is_due_within(snapshot, blocked, constraint, now)
    if not (throttles or short):
        return False
    if isinstance(constraint, str):
        blockers = [*throttles, *(islice(short.to_keep({}), 1) if short else ())]
        return not _any_within(snapshot, blockers, lambda h: constraint in snapshot.ledger.held(h))
    return fit is not None and not _any_within(
        snapshot, throttles, lambda holder: _is_placed_among(snapshot, holder, fit)
    )


def _is_due_within(snapshot: Snapshot, blocked: _Blocked, account: str, now: int) -> bool:
    """Whether the account has a rate that would still count an admission made now, by the time
    that the waiter's other rates allow it. Two rates might else never have room together.
    """
    if not (rates := snapshot.throttles.schedule(account, now).at(now).rates):
        return False
    interval = min(rate.interval for rate in rates)
    requested = snapshot.ledger.waiters.waits[blocked.key].requested
    times = (
        snapshot.rate_allows_at(other, requested[other], now)
        for other, for_rate in blocked.throttles.items()
        if for_rate
    )
    return all(time is not None and time <= now + interval for time in times)


def _any_within(snapshot: Snapshot, blockers: Iterable[str], holds: Callable[[str], bool]) -> bool:
    """Whether all who hold one of the blockers hold this room too, and so free both as they end."""
    holders: Iterable[Collection[str]] = (snapshot.ledger.holders.get(b, ()) for b in blockers)
    return any(keys and all(map(holds, islice(keys, HOLDERS_LOOKED_AT))) for keys in holders)


def _is_placed_among(snapshot: Snapshot, key: str, fit: ClusterFit) -> bool:
    workload = snapshot.workloads.get(key)
    if workload is None or snapshot.profiles[workload.profile].capacity is not fit.capacity:
        return False
    clusters = snapshot.current_decision(key).clusters
    return bool(fit.capacity.table.named(clusters) & fit.bits)

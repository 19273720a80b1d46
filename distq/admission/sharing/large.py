"""Keeping room in a cohort for a large waiter, which smaller ones would else pass for ever.

Each share has at most one *nominee*: its first long waiter that draining could make room for.
Those behind it in its own queue must leave that room. So must other queues' borrowers, for the
nominee with the best claim. Work within a guarantee never waits for another queue's nominee.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from functools import cache, cached_property
from math import inf
from typing import NamedTuple

from distq.cache.snapshot import Snapshot
from distq.limits.share import Cohort, Share
from distq.model.quantity import Amounts, excess
from distq.waiting.availability import Availability, is_own_limit, within
from distq.waiting.indexing import wait_tree
from distq.waiting.min_tree import LAST, Test
from distq.waiting.nominations import has_long_waiters, long_since, look_at
from distq.waiting.tree import Node, Search

_LOOKED_AT = 8


class Nominee(NamedTuple):
    key: str
    order: str
    share: Share
    request: Amounts

    def binds_guarantee(self, share: Share) -> bool:
        """Whether even work within this share's guarantee waits: if that is all that it takes."""
        return share is self.share and all(
            amount <= max(share.nominal.get(name, 0), _room_alone(share, name))
            for name, amount in self.request.items()
        )

    def test(self, share: Share, names: tuple[str, ...]) -> Test:
        """Whether one of this share's may go all the same."""
        with self.share.holding(self.request):
            leaves_room = within(lambda n: share.room(n) if n in self.request else inf, names)
        is_guaranteed = None if self.binds_guarantee(share) else within(share.unused, names)
        ahead = self.order if share is self.share else ""
        return lambda least, order: (
            order <= ahead
            or leaves_room(least, order)
            or (is_guaranteed is not None and is_guaranteed(least, order))
        )


def _room_alone(share: Share, name: str) -> float:
    return share.room_when_empty(name, share.cohort.taken.get(name, 0) - share.taken(name))


class Nominees:
    """One cohort's, while it is being served."""

    def __init__(
        self, snapshot: Snapshot, cohort: Cohort, now: int, passed: Collection[str]
    ) -> None:
        self._snapshot, self._cohort, self._now, self._passed = snapshot, cohort, now, passed
        self._by_share: dict[Share, Nominee | None] = {}

    def admitted(self, share: Share, key: str) -> bool:
        """Returns whether it was a nominee."""
        if (nominee := self._by_share.get(share)) is None or nominee.key != key:
            return False
        del self._by_share[share]
        return True

    def stopping(self, share: Share, order: str, request: Amounts) -> Nominee | None:
        """The one that a waiter who fits must leave room for, if any."""
        if not has_long_waiters(self._snapshot, self._now):
            return None
        names, vector = tuple(request), (0, *request.values())
        for nominee in filter(None, self._ahead_of(share, order, request)):
            if excess(nominee.request, request) and not nominee.test(share, names)(vector, order):
                return nominee
        return None

    def _ahead_of(self, share: Share, order: str, request: Amounts) -> Iterator[Nominee | None]:
        yield self._of(share)
        if not share.would_borrow(request):
            return
        others = [s for s in self._waiting if s is not share]
        if self._snapshot.settings.fair_sharing:
            own = share.dominant_share()
            lower = sorted((f, s.key, s) for s in others if (f := s.dominant_share()) <= own)
            yield next(filter(None, (self._for_cohort(s) for *_, s in lower)), None)
        else:
            claims = (
                (n.share.would_borrow(n.request), n.order, n)
                for n in filter(None, map(self._for_cohort, others))
            )
            borrows, its_order, best = min(claims, default=(True, LAST, None))
            yield None if borrows and its_order > order else best

    @cached_property
    def _waiting(self) -> list[Share]:
        lines = self._snapshot.share_lines.lines
        return [share for key, share in self._cohort.shares.items() if key in lines]

    def _for_cohort(self, share: Share) -> Nominee | None:
        """None if it is stopped by a limit of its own queue, which others' waiting cannot help."""
        if (nominee := self._of(share)) is None:
            return None
        most, usage = share.quota.most, share.usage
        is_stopped = any(
            not share.is_limited(name)
            or usage.get(name, 0) + nominee.request[name] > most.get(name, inf)
            for name in share.short(nominee.request)
        )
        return None if is_stopped else nominee

    def _of(self, share: Share) -> Nominee | None:
        if share not in self._by_share:
            self._by_share[share] = self._nominate(share)
        return self._by_share[share]

    def _nominate(self, share: Share) -> Nominee | None:
        snapshot, now, passed = self._snapshot, self._now, set(self._passed)
        availability, since = Availability(snapshot, now), long_since(snapshot, now)

        def attainable(name: str) -> float:
            own = share.taken(name, without_borrowed=True)
            return share.room_when_empty(name, self._guaranteed_in_use(name) - own)

        def test(node: Node) -> Test | None:
            if node.label is not None:
                return availability.test(node) if is_own_limit(node.label) else None
            could_fit = within(attainable, node.layout.quota)
            return lambda least, order: least[0] <= since and could_fit(least, order)

        tree, search = wait_tree(snapshot, now), Search(test, availability.lasting, passed)
        for _ in range(_LOOKED_AT):
            if (found := tree.first(tree.roots(share.key), search)) is None:
                break
            passed.add(key := found.waiter.key)
            line = snapshot.share_lines.lines.get(share.key)
            if line is None or (share.is_strict and line.head().key != key):
                break
            request = snapshot.ledger.waiters.waits[key].requested.get(share.key)
            blocked = look_at(snapshot, found.order, found.waiter, now)
            if request and not isinstance(blocked, str) and not any(blocked.throttles.values()):
                return Nominee(key, found.order, share, request)
        return None

    @cached_property
    def _guaranteed_in_use(self) -> Callable[[str], int]:
        shares = self._cohort.shares.values()
        return cache(lambda name: sum(s.taken(name, without_borrowed=True) for s in shares))

"""Whose turn it is in a cohort. Each share *offers* its first waiter that fits or may preempt."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from distq.admission.sharing.filing import share_lines
from distq.admission.sharing.large import Nominee, Nominees
from distq.admission.sharing.preemption import Preemptions
from distq.cache.snapshot import Snapshot
from distq.limits.share import Cohort, DominantShare, Share
from distq.model.quantity import Amounts, excess
from distq.waiting.availability import Availability, flavored_positions, is_own_limit, within
from distq.waiting.indexing import wait_tree
from distq.waiting.min_tree import LAST, Test, Vector
from distq.waiting.ranks import priority_in
from distq.waiting.share_lines import Line
from distq.waiting.tree import Found, Node, Search

# After so many searches for victims in vain, a share tries only for its guarantee, and then stops.
_FAILURES, _MOST_FAILURES = 8, 40
_NO_SHARE = (False, 0.0)

TestFor = Callable[[tuple[str, ...]], Test]


class Offer(NamedTuple):
    """The best one sorts first."""

    borrows: bool
    dominant_share: DominantShare
    order: str
    key: str
    share: Share
    request: Amounts
    found: Found | None
    """None unless it comes from the wait tree."""
    preempts: bool


@dataclass(slots=True)
class _Learnt:
    """What rules out some of a share's waiters, for as long as it is being served."""

    nominees: list[Nominee] = field(default_factory=list)
    failures: list[tuple[Node | None, Amounts]] = field(default_factory=list)
    """What could not be had by preemption: by those in one group, or by anybody."""
    is_over: bool = False


class CohortOffers:
    def __init__(
        self,
        snapshot: Snapshot,
        preemptions: Preemptions,
        cohort: Cohort,
        now: int,
        passed: set[str],
    ) -> None:
        self.preemptions = preemptions
        self._snapshot, self._cohort, self._now, self._passed = snapshot, cohort, now, passed
        self._nominees = Nominees(snapshot, cohort, now, frozenset(passed))
        self._offers: dict[Share, Offer] = {}
        self._learnt: dict[Share, _Learnt] = {}
        self._largest: Amounts = {}
        """No offer that fits is for more."""
        self.outdated: set[Share] = set()

    def best(self, availability: Availability) -> Offer | None:
        while True:
            while self.outdated:
                share = self.outdated.pop()
                self._offers.pop(share, None)
                if (offer := self._offer(share, availability)) is not None:
                    self._offers[share] = offer
            if not self._offers:
                return None
            best = min(self._offers.values())
            if best.preempts or not (
                nominee := self._nominees.stopping(best.share, best.order, best.request)
            ):
                return best
            learnt = self._learn(best.share)
            learnt.is_over = nominee in learnt.nominees
            learnt.nominees.append(nominee)

    def taken(self, offer: Offer) -> None:
        """It was admitted, or room is now kept for it."""
        self._passed.add(offer.key)
        self.outdated.add(offer.share)
        if self._nominees.admitted(offer.share, offer.key):
            for share, learnt in self._learnt.items():
                learnt.nominees = [each for each in learnt.nominees if each.key != offer.key]
                self.outdated.add(share)
        lent, taken = self._cohort.lent, self._cohort.taken
        for name, most in self._largest.items():
            if name in lent and lent[name] - taken.get(name, 0) < most:
                fitted = (each for each in self._offers.values() if not each.preempts)
                self.outdated.update(o.share for o in fitted if o.share.short(o.request))
                break

    def pass_over(self, offer: Offer) -> None:
        self._passed.add(offer.key)
        self._learn(offer.share).is_over |= offer.share.is_strict

    def end_share(self, offer: Offer) -> None:
        self._learn(offer.share).is_over = True

    def cannot_preempt(self, offer: Offer, *, nor_can_larger: bool) -> None:
        self.pass_over(offer)
        # What stops one that has more limits than its share says nothing of those with other ones.
        group = offer.found and offer.found.waiter.group
        group = group if group and group.filing and group.filing.constraints else None
        request = offer.request if nor_can_larger else {"": 1}
        self._learn(offer.share).failures.append((group, request))

    def _learn(self, share: Share) -> _Learnt:
        self.outdated.add(share)
        return self._learnt.setdefault(share, _Learnt())

    def _offer(self, share: Share, availability: Availability) -> Offer | None:
        line = share_lines(self._snapshot).lines.get(share.key)
        if line is None:
            return None
        if (learnt := self._learnt.get(share)) is None and line.in_trees == line.length:
            order, _, key, _, request, _ = line.head()
            if key not in self._passed and not share.short(request):
                return self._make(share, order, key, request, None, False)
        if (learnt := learnt or _Learnt()).is_over:
            return None
        if line.is_strict:
            return self._head(share, line, learnt)
        fitting = self._first(share, line, self._fit(share, learnt), availability, LAST, False)
        if len(learnt.failures) >= _MOST_FAILURES or not self.preemptions.is_possible(share):
            return fitting
        before, hope = fitting.order if fitting else LAST, self._hope(share, learnt)
        return self._first(share, line, hope, availability, before, True) or fitting

    def _head(self, share: Share, line: Line, learnt: _Learnt) -> Offer | None:
        order, least, key, _, request, _ = line.head()
        if key in self._passed:
            return None
        if self._fit(share, learnt)(tuple(request))(least, order):
            return self._make(share, order, key, request, None, False)
        may_preempt = self.preemptions.is_worth_trying(share, request, priority_in(order))
        return self._make(share, order, key, request, None, True) if may_preempt else None

    def _fit(self, share: Share, learnt: _Learnt) -> TestFor:
        def test_for(names: tuple[str, ...]) -> Test:
            has_room = within(share.room, names)
            if not learnt.nominees:
                return has_room
            tests = [has_room, *(nominee.test(share, names) for nominee in learnt.nominees)]
            return lambda least, order: all(test(least, order) for test in tests)

        return test_for

    def _hope(self, share: Share, learnt: _Learnt) -> TestFor:
        def test(names: tuple[str, ...], least: Vector, order: str) -> bool:
            request = _request(names, least)
            if len(learnt.failures) >= _FAILURES and share.would_borrow(request):
                return False
            is_hopeful = self.preemptions.is_worth_trying(share, request, priority_in(order))
            return is_hopeful and not _has_failed(learnt, None, request)

        return lambda names: partial(test, names)

    def _first(
        self,
        share: Share,
        line: Line,
        test_for: TestFor,
        availability: Availability,
        before: str,
        preempts: bool,
    ) -> Offer | None:
        """The first newcomer or waiter that passes."""
        best = None
        for names, newcomers in line.trees.items():
            for each in newcomers.passing(test_for(names), before):
                if each.key not in self._passed:
                    best, before = each, each.order
                    break

        def test(node: Node) -> Test | None:
            if node.label is None:
                return test_for(node.layout.quota)
            if not preempts or is_own_limit(node.label):
                return availability.test(node)
            if node.filing is None or (learnt := self._learnt.get(share)) is None:
                return None
            names = node.layout.quota
            return lambda least, order: not _has_failed(learnt, node, _request(names, least))

        tree = wait_tree(self._snapshot, self._now)
        roots = tree.roots(share.key, with_dormant=preempts)
        search = Search(test, availability.lasting, self._passed)
        if roots and (found := tree.first(roots, search, before)):
            key = found.waiter.key
            request = self._snapshot.ledger.waiters.waits[key].requested.get(share.key, {})
            return self._make(share, found.order, key, request, found, preempts)
        return best and self._make(share, best.order, best.key, best.request, None, preempts)

    def _make(
        self,
        share: Share,
        order: str,
        key: str,
        request: Amounts,
        found: Found | None,
        preempts: bool,
    ) -> Offer:
        borrows, is_fair = share.would_borrow(request), self._snapshot.settings.fair_sharing
        figure = share.dominant_share(request) if is_fair else _NO_SHARE
        if not preempts:
            for name, amount in request.items():
                if amount > self._largest.get(name, 0):
                    self._largest[name] = amount
        return Offer(borrows, figure, order, key, share, request, found, preempts)


def _request(names: tuple[str, ...], least: Vector) -> Amounts:
    return {
        name: least[position] for position, name in flavored_positions(names) if least[position]
    }


def _has_failed(learnt: _Learnt, group: Node | None, request: Amounts) -> bool:
    """Whether one ahead of it could not even have less."""
    return any(where is group and not excess(less, request) for where, less in learnt.failures)

"""Whose turn it is in a cohort. Each share *offers* its first waiter that fits or may preempt.

Shares are asked in the order of their best cases, and only while one could beat the best offer.
So a hand-over asks few of them, however many wait.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from distq.admission.proposals import propose
from distq.admission.sharing.preemption import Preemptions
from distq.cache.gangs import open_request
from distq.cache.snapshot import Snapshot
from distq.heartbeat import Task
from distq.limits.accounts import is_per_value
from distq.limits.cohort import Cohort
from distq.limits.flavors import flavor_of, in_each_flavor, is_flavored, settled
from distq.limits.share import Share
from distq.model.quantity import Amounts, excess
from distq.waiting.availability import Availability, Nomination, within
from distq.waiting.index import share_lines, wait_tree
from distq.waiting.min_tree import Test, Vector
from distq.waiting.nominations import CohortNominations
from distq.waiting.ranks import priority_in
from distq.waiting.share_lines import Line, Standing
from distq.waiting.tree import Found, Node, Search

# After so many searches for victims in vain, a share tries only for its guarantee, and then stops.
_FAILURES, _MOST_FAILURES = 8, 40

TestFor = Callable[[tuple[str, ...]], Test]


class Offer(NamedTuple):
    """The best offer sorts first."""

    standing: Standing
    key: str
    share: Share
    request: Amounts
    found: Found | None
    """None for an untried workload, which is not in the wait tree."""
    preempts: bool


@dataclass(slots=True)
class _Learnt:
    """What rules out some of a share's waiters, for as long as it is being served."""

    nominations: list[Nomination] = field(default_factory=list)
    failures: list[tuple[Node | None, Amounts]] = field(default_factory=list)
    """What could not be had by preemption: by the waiters of one leaf, or by anybody."""
    is_over: bool = False


class CohortOffers:
    def __init__(
        self,
        snapshot: Snapshot,
        now: int,
        availability: Availability,
        preemptions: Preemptions,
        cohort: Cohort,
        best_cases: list[tuple[Standing, Share]],
        excluded: frozenset[str],
    ) -> None:
        self.preemptions = preemptions
        self.outdated: set[Share] = set()
        self._snapshot, self._cohort, self._now = snapshot, cohort, now
        self._availability, self._lines = availability, share_lines(snapshot)
        self._after_preemption = Availability(snapshot, now, freed=preemptions.freeable)
        self._nominations = CohortNominations(snapshot, cohort, now, excluded)
        self._unasked = sorted(best_cases, reverse=True)
        self._reached: set[str] | None = None
        self._passed = set(excluded)
        self._offers: dict[Share, Offer] = {}
        self._learnt: dict[Share, _Learnt] = {}
        self._largest: Amounts = {}
        """No offer that fits is for more."""

    def best(self) -> Offer | None:
        while True:
            while self.outdated:
                self._ask(self.outdated.pop())
            best = min(self._offers.values(), default=None)
            while self._unasked and (best is None or self._unasked[-1][0] < best.standing):
                if offer := self._ask(self._unasked.pop()[1]):
                    best = min(best or offer, offer)
                elif self._availability.shares_reached not in (None, self._reached):
                    self._drop_unreached()
            if best is None or best.preempts:
                return best
            nomination = self._nominations.stopping(best.share, best.standing.order, best.request)
            if nomination is None:
                return best
            learnt = self._learn(best.share)
            learnt.is_over = nomination in learnt.nominations
            learnt.nominations.append(nomination)

    def is_stale(self, offer: Offer) -> bool:
        """Whether others have taken the room on a throttle or pool since the offer was made."""
        availability = self._after_preemption if offer.preempts else self._availability
        return offer.found is not None and not availability.still_fits(offer.found)

    def withdraw_stale(self) -> None:
        self.outdated.update(offer.share for offer in self._offers.values() if self.is_stale(offer))

    def taken(self, offer: Offer) -> None:
        """Note that the offered waiter was admitted, or that room is now kept for it."""
        self._passed.add(offer.key)
        self.outdated.add(offer.share)
        self._after_preemption.forget()
        if self._nominations.admitted(offer.share, offer.key):
            for share, learnt in self._learnt.items():
                learnt.nominations = [each for each in learnt.nominations if each.key != offer.key]
                self.outdated.add(share)
        root = self._cohort
        # In a tree, an offer's standing depends on others' usage, and so does a choice of flavors.
        self.outdated.update(s for s in self._offers if root.cohorts or s.flavors.are_several)
        for name, most in self._largest.items():
            if name in root.total and root.left(name) < most:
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
        # What stops a waiter with limits besides its share says nothing of those with other ones.
        leaf = offer.found and offer.found.waiter.leaf
        leaf = leaf if leaf and leaf.position and len(leaf.position.constraints) > 1 else None
        request = open_request(self._snapshot, offer.share, offer.key, offer.request)
        request = request if nor_can_larger else {"": 1}
        self._learn(offer.share).failures.append((leaf, request))

    def _learn(self, share: Share) -> _Learnt:
        self.outdated.add(share)
        return self._learnt.setdefault(share, _Learnt())

    def _drop_unreached(self) -> None:
        """Leave out all shares that a common limit stops and that cannot preempt."""
        reached = self._reached = self._availability.shares_reached
        assert reached is not None
        lines, may_preempt = self._lines.lines, self.preemptions.is_possible
        self._unasked = [
            (case, share)
            for case, share in self._unasked
            if share.key in reached
            or (share.key in lines and lines[share.key].untried)
            or may_preempt(share)
        ]

    def _ask(self, share: Share) -> Offer | None:
        line = self._lines.refreshed().lines.get(share.key)
        parts = line.parts(self._snapshot.shares, share) if line else []
        for part in parts:
            if (offer := self._offer(share, part)) is not None:
                self._offers[share] = offer
                return offer
        self._offers.pop(share, None)
        return None

    def _offer(self, share: Share, line: Line) -> Offer | None:
        if (learnt := self._learnt.get(share)) is None and line.untried == line.length:
            order, _, key, _, request, _ = line.head()
            if key not in self._passed and not share.short(request):
                return self._make(share, order, key, request, None, False)
        if learnt and learnt.is_over:
            return None
        fitting = None
        if not share.short(line.least()) and (
            line.untried or self._availability.reaches(share.key)
        ):
            fits = self._fits(share, learnt.nominations if learnt else [])
            fitting = self._first(share, line, fits, line.offered_before(share), False)
        if not self.preemptions.is_possible(share):
            return fitting
        failures = learnt.failures if learnt else []
        before = fitting.standing.order if fitting else line.offered_before(share)
        head = line.head().order
        if (
            head >= before
            or len(failures) >= _MOST_FAILURES
            or not self.preemptions.is_worth_trying(share, line, line.least(), priority_in(head))
            or not (line.untried or self._after_preemption.reaches(share.key))
        ):
            return fitting

        def may_preempt(names: tuple[str, ...], least: Vector, order: str) -> bool:
            request = _request(names, least)
            if len(failures) >= _FAILURES and share.would_borrow(request):
                return False
            is_worth_it = self.preemptions.is_worth_trying(share, line, request, priority_in(order))
            return is_worth_it and not _has_failed(failures, None, request)

        return self._first(share, line, lambda n: partial(may_preempt, n), before, True) or fitting

    def _fits(self, share: Share, nominations: list[Nomination]) -> TestFor:
        def test_for(names: tuple[str, ...]) -> Test:
            has_room = _in_some_flavor(share, names)
            if not nominations:
                return has_room
            tests = [has_room, *(self._nominations.test(n, share, names) for n in nominations)]
            return lambda least, order: all(test(least, order) for test in tests)

        return test_for

    def _first(
        self, share: Share, line: Line, test_for: TestFor, before: str, preempts: bool
    ) -> Offer | None:
        """An offer of the line's first untried workload or waiter that passes the tests."""
        best = None
        for (is_untried, names), pending in line.trees.items():
            for each in pending.passing(test_for(names), before) if is_untried else ():
                if each.key not in self._passed:
                    best, before = each, each.order
                    break

        def test(node: Node) -> Test | None:
            names = node.layout.quota
            if node.label == share.key:
                return test_for(names)
            if not preempts or (is_per_value(node.label) and not share.is_strict):
                return self._availability.test(node)
            if node.position is None or (learnt := self._learnt.get(share)) is None:
                return self._after_preemption.test(node)
            return lambda least, _: not _has_failed(learnt.failures, node, _request(names, least))

        tree = wait_tree(self._snapshot, self._now)
        nodes = [*filter(line.has, tree.nodes.get(share.key, ()))]
        nodes = nodes if preempts else [node for node in nodes if not node.layout.inadmissible]
        search = Search(test, self._availability.lasting, self._passed)
        if found := tree.first(nodes, search, before):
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
        if share.flavors.are_several and preempts:
            # Its trials are left until it is its turn, so it stands as in its best flavor.
            variants = in_each_flavor(open_request(self._snapshot, share, key, request))
            request = min(variants, key=share.level)
        elif share.flavors.are_several:
            # The flavor that it chooses now may be one for which it has to preempt.
            request = self._in_chosen_flavors(key)
            preempts = share.may_preempt and bool(share.short(request))
        if not preempts:
            for name, amount in request.items():
                if amount > self._largest.get(name, 0):
                    self._largest[name] = amount
        standing = Standing.of(share, request, order, self._snapshot.settings.fair_sharing)
        return Offer(standing, key, share, request, found, preempts)

    def _in_chosen_flavors(self, key: str) -> Amounts:
        with suppress(Exception), Task(key):  # The waiter's own cycle will record an error.
            if check := propose(self._snapshot, key, self._now).share:
                return check.requested
        return {}


def _in_some_flavor(share: Share, names: tuple[str, ...]) -> Test:
    """A test that a vector has room, with all the resources of a group in the same flavor."""

    def room_in(choice: str, flavor: str, name: str) -> float:
        return share.room(settled(name, choice, flavor))

    choices = {flavor_of(name) for name in names if "|" in name}
    if not choices:
        return within(share.room, names)
    groups = [
        [within(partial(room_in, choice, flavor), names) for flavor in choice.split("|")]
        for choice in choices
    ]
    return lambda least, order: all(any(fits(least, order) for fits in each) for each in groups)


def _request(names: tuple[str, ...], least: Vector) -> Amounts:
    """The part of a vector that is requested of a share."""
    return {name: least[at] for at, name in enumerate(names, 1) if least[at] and is_flavored(name)}


def _has_failed(
    failures: list[tuple[Node | None, Amounts]], leaf: Node | None, request: Amounts
) -> bool:
    """Whether a waiter further ahead could not even have less."""
    return any(where is leaf and not excess(less, request) for where, less in failures)

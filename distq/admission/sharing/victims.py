"""Kueue's choice of victims, with and without fair sharing."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, takewhile
from math import inf
from typing import Any, NamedTuple

from distq.cache.candidates import Candidate
from distq.limits.cohort import DominantShare, Node
from distq.limits.share import Share
from distq.model.quantity import Amounts, Charges, add_charges, growth

Victims = list[tuple[Candidate, str]]
"""Each victim with the reason for evicting it."""

OWN_QUEUE = "InClusterQueue"
RECLAMATION = "InCohortReclamation"
WHILE_BORROWING = "InCohortReclaimWhileBorrowing"
FAIR_SHARING = "InCohortFairSharing"


def is_beyond_preemption(share: Share, request: Amounts, *, fair: bool) -> bool:
    """Whether no preemption could make room for the request."""
    policy = share.policy
    may_borrow = policy.borrow_within_cohort.policy != "Never" or (fair and share.reclaims)

    def is_hopeless(name: str, amount: int) -> bool:
        if amount > share.room_when_empty(name):
            return True
        if not share.is_limited(name):
            return "|" not in name
        is_guaranteed = amount <= share.nominal.get(name, 0)
        return not (may_borrow or is_guaranteed or share.is_covered_below_root({name: amount}))

    return any(is_hopeless(name, request[name]) for name in share.short(request))


@contextmanager
def without(share: Share, victims: Victims) -> Iterator[None]:
    """Within the block, the victims hold nothing in the share's tree."""
    with ExitStack() as stack:
        for victim, _ in victims:
            stack.enter_context(share.cohort.shares[victim.share].holding(victim.amounts, -1))
        yield


class Sides(NamedTuple):
    """Where another share's path meets the preemptor's."""

    branch: list[Node]
    """From the other share up to its *side*, a child of the lowest cohort above both."""
    ours: Node
    """That cohort's child on the preemptor's path."""

    @classmethod
    def between(cls, own: Share, other: Share) -> Sides:
        path = list(own.path())
        branch = list(takewhile(lambda node: node not in path, other.path()))
        return cls(branch, next(node for node in path if node.parent is branch[-1].parent))

    def is_borrowing(self, other: Share) -> bool:
        """Whether each node of the branch is over its quota in something."""
        limited = list(filter(other.is_limited, other.cohort.usage | other.usage))
        return all(any(map(node.is_over, limited)) for node in self.branch)


@dataclass
class VictimSearch:
    """The search takes candidates out of the shares' usage as it goes, and puts them all back."""

    share: Share
    request: Amounts
    priority: int
    short: list[str]
    """The resources that a candidate must hold one of."""
    evictable: Callable[[Share], Iterable[Candidate]]
    """A share's candidates that may be evicted now, in order."""
    is_newer: Callable[[Candidate], bool]
    only_reclaims: bool = False
    elsewhere: Charges = field(default_factory=dict)
    """What the victims must also free on throttles and on a pool."""
    _removed: Victims = field(default_factory=list)
    _freed: Charges = field(default_factory=dict)
    _sides: dict[str, Sides] = field(default_factory=dict)

    def find(self, *, fair: bool) -> Victims | None:
        share = self.share
        if self.only_reclaims and share.would_borrow(self.request):
            return None
        others = list[Share]()
        for other in share.cohort.shares.values() if share.reclaims else ():
            if other is not share and any(other.unused(name) < 0 for name in self.short):
                self._sides[other.key] = Sides.between(share, other)
                others.append(other)
        if not fair:
            return self._by_priority(others)
        victims = self._attempt(lambda: self._by_share(others))
        if victims and self._invites_reprisal(victims):
            return self._attempt(lambda: self._by_share([]))
        return victims

    def _is_over(self, other: str) -> bool:
        """Whether all of a share's branch borrows something that the preemptor is short of."""
        return all(any(map(node.is_over, self.short)) for node in self._sides[other].branch)

    def _candidates(self, share: Share) -> Iterator[Candidate]:
        policy: str = self.share.policy.reclaim_within_cohort
        if share is self.share:
            policy = "Never" if self.only_reclaims else self.share.policy.within_cluster_queue
        for candidate in () if policy == "Never" else self.evictable(share):
            is_allowed = policy == "Any" or candidate.priority < self.priority
            if policy == "LowerOrNewerEqualPriority" and candidate.priority == self.priority:
                is_allowed = self.is_newer(candidate)
            if is_allowed and any(name in candidate.amounts for name in self.short):
                yield candidate

    def _attempt(self, search: Callable[[], bool], *, strict: bool = False) -> Victims | None:
        """Remove until the goal is reached, then spare all who can be, the last removed first."""
        try:
            if not search():
                return None
            for victim in reversed(self._removed[:-1]):
                self._move(victim[0], 1)
                if self._is_reached(strict):
                    self._removed.remove(victim)
                else:
                    self._move(victim[0], -1)
            return list(self._removed)
        finally:
            while self._removed:
                self._move(self._removed.pop()[0], 1)

    def _move(self, candidate: Candidate, sign: int) -> None:
        self.share.cohort.shares[candidate.share].add(candidate.amounts, sign)
        if self.elsewhere:
            add_charges(self._freed, candidate.charges, -sign)

    def _remove(self, candidate: Candidate, reason: str, *, strict: bool = False) -> bool:
        """Returns whether enough has now been removed."""
        self._removed.append((candidate, reason))
        self._move(candidate, -1)
        return self._is_reached(strict)

    def _is_reached(self, strict: bool) -> bool:
        if self.share.short(self.request) or growth(self.elsewhere, self._freed):
            return False
        return not (strict and self.share.would_borrow(self.request))

    # Without fair sharing. A *strict* pass must leave the preemptor within its guarantee.

    def _by_priority(self, others: list[Share]) -> Victims | None:
        share, borrowing = self.share, self.share.policy.borrow_within_cohort
        others = [s for s in others if self._is_over(s.key) and next(self._candidates(s), None)]
        # A node whose quota covers the request has a claim on all that borrow from outside it.
        covered, path = share.covered_at(self.request), list(share.path())
        claiming = path[covered.index(True) :] if any(covered) else []
        claimed = [other for other in others if self._sides[other.key].ours in claiming]
        cheap_below: float = -inf
        if not others:
            passes = [False]
        elif borrowing.policy == "LowerPriority":
            threshold, passes = borrowing.max_priority_threshold, [False, True]
            cheap_below = self.priority if threshold is None else min(self.priority, threshold + 1)
        elif any(share.unused(name) <= 0 for name in self.short):
            passes = [False]
        else:
            passes = [False, True] if claimed else [True, False]
        rest = [other for other in others if other not in claimed]
        for strict in passes:
            search = partial(self._walk, claimed, rest, cheap_below, strict=strict)
            if (victims := self._attempt(search, strict=strict)) is not None:
                return victims
        return None

    def _walk(
        self, claimed: list[Share], rest: list[Share], cheap_below: float, *, strict: bool
    ) -> bool:
        def while_over(other: Share) -> Iterator[Candidate]:
            return takewhile(lambda _: self._is_over(other.key), self._candidates(other))

        def in_turn(shares: list[Share]) -> Iterator[Candidate]:
            return (c for c in heapq.merge(*map(while_over, shares)) if self._is_over(c.share))

        def ranked() -> Iterator[tuple[Candidate, str]]:
            yield from ((candidate, RECLAMATION) for candidate in in_turn(claimed))
            for candidate in in_turn(rest if strict or cheap_below > -inf else []):
                if (is_cheap := candidate.priority < cheap_below) or strict:
                    yield candidate, WHILE_BORROWING if is_cheap else RECLAMATION
            yield from ((candidate, OWN_QUEUE) for candidate in self._candidates(self.share))

        return any(self._remove(*victim, strict=strict) for victim in ranked())

    # With fair sharing.

    def _by_share(self, others: list[Share]) -> bool:
        own = self.share
        is_entitled = all(self.request[name] <= own.unused(name) for name in self.short)
        rest = {share: self._candidates(share) for share in (own, *others)}
        heads = {share: head for share in rest if (head := next(rest[share], None))}
        deferred: dict[Share, Candidate] = {}
        while (share := self._pick(heads)) is not None:
            chosen: Candidate | None = heads.pop(share)
            if chosen and share is not own and not is_entitled:
                first, chosen = chosen, self._first_fair(share, chain([chosen], rest[share]))
                if chosen is not first:
                    deferred.setdefault(share, first)
            if chosen is not None:
                reason = OWN_QUEUE if share is own else RECLAMATION if is_entitled else FAIR_SHARING
                if self._remove(chosen, reason):
                    return True
                if (head := next(rest[share], None)) is not None:
                    heads[share] = head
        while (share := self._pick(deferred)) is not None:
            candidate = deferred.pop(share)
            theirs, ours = self._shares_of_sides(share.key)
            if theirs > ours and self._remove(candidate, FAIR_SHARING):
                return True
        return False

    def _share_of(self, node: Node) -> DominantShare:
        """The preemptor counts in the usage of all its path."""
        if node in self.share.path():
            return self.share.dominant_share(self.request, of=node)
        return node.dominant_share()

    def _shares_of_sides(self, other: str) -> tuple[DominantShare, DominantShare]:
        branch, ours = self._sides[other]
        return branch[-1].dominant_share(), self._share_of(ours)

    def _pick(self, heads: dict[Share, Candidate]) -> Share | None:
        """Descend from the root, each time to the child with the highest share."""
        share_of = cache(self._share_of)

        def order(share: Share) -> list[tuple[Any, ...]]:
            head, steps = heads[share], list[tuple[Any, ...]]()
            for node in list(share.path())[-2::-1]:
                is_infinite, figure = share_of(node)
                tie = (
                    (head.is_last_resort, share is self.share, head) if node is share else node.key
                )
                steps.append((not is_infinite, -figure, node is share, tie))
            return steps

        eligible = [s for s in heads if s is self.share or self._sides[s.key].is_borrowing(s)]
        return min(eligible, key=order) if eligible[1:] else next(iter(eligible), None)

    def _first_fair(self, share: Share, candidates: Iterable[Candidate]) -> Candidate | None:
        """The first candidate without which its side has no less than the preemptor's."""
        (theirs, ours), side = self._shares_of_sides(share.key), self._sides[share.key].branch[-1]
        if theirs < ours:
            return None
        return next(
            (c for c in candidates if share.dominant_share(c.amounts, -1, side) >= ours), None
        )

    def _invites_reprisal(self, victims: Victims) -> bool:
        """Sparing its own work may have left the preemptor's side above a victim's, which could
        then take the room back. Kueue does not look.
        """
        others = {victim.share for victim, why in victims if why == FAIR_SHARING}
        began = {other: self._shares_of_sides(other)[0] for other in others}
        with without(self.share, victims):
            return any(began[other] < self._shares_of_sides(other)[1] for other in others)

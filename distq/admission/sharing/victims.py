"""Kueue's choice of victims, with and without fair sharing."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, takewhile
from math import inf

from distq.cache.candidates import Candidate
from distq.limits.share import DominantShare, Share
from distq.model.quantity import Amounts, Charges, add_amounts, add_charges, growth

Victims = list[tuple[Candidate, str]]
"""Each victim with the reason for evicting it."""

OWN_QUEUE = "InClusterQueue"
RECLAMATION = "InCohortReclamation"
WHILE_BORROWING = "InCohortReclaimWhileBorrowing"
FAIR_SHARING = "InCohortFairSharing"


def is_beyond_preemption(share: Share, request: Amounts, *, fair: bool) -> bool:
    """Whether no preemption could make room for the request."""
    policy = share.policy
    may_borrow = policy.borrow_within_cohort.policy != "Never" or (fair and share.quota.reclaims)
    return any(
        request[name] > share.room_when_empty(name)
        or not share.is_limited(name)
        or (not may_borrow and request[name] > share.nominal.get(name, 0))
        for name in share.short(request)
    )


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

    def find(self, *, fair: bool) -> Victims | None:
        share = self.share
        if self.only_reclaims and share.would_borrow(self.request):
            return None
        others = [s for s in share.cohort.shares.values() if s is not share and self._is_over(s)]
        others = others if share.quota.reclaims else []
        if not fair:
            return self._by_priority(others)
        began = {other.key: other.dominant_share() for other in others}
        victims = self._attempt(lambda: self._by_share(others))
        if victims and self._invites_reprisal(victims, began):
            return self._attempt(lambda: self._by_share([]))
        return victims

    def _is_over(self, share: Share) -> bool:
        return any(share.unused(name) < 0 for name in self.short)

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
        cheap_below: float = -inf
        if not share.would_borrow(self.request):
            passes = [True]
        elif borrowing.policy == "LowerPriority":
            threshold, passes = borrowing.max_priority_threshold, [False, True]
            cheap_below = self.priority if threshold is None else min(self.priority, threshold + 1)
        elif all(share.unused(name) > 0 for name in self.short) and any(
            next(self._candidates(other), None) for other in others
        ):
            passes = [True, False]
        else:
            passes = [False]
        for strict in passes:
            search = partial(self._walk, others, cheap_below, strict=strict)
            if (victims := self._attempt(search, strict=strict)) is not None:
                return victims
        return None

    def _walk(self, others: list[Share], cheap_below: float, *, strict: bool) -> bool:
        def while_over(other: Share) -> Iterator[Candidate]:
            return takewhile(lambda _: self._is_over(other), self._candidates(other))

        foreign = heapq.merge(*map(while_over, others if strict or cheap_below > -inf else ()))
        for candidate in chain(foreign, self._candidates(self.share)):
            if candidate.share == self.share.key:
                reason = OWN_QUEUE
            elif candidate.priority < cheap_below:
                reason = WHILE_BORROWING
            elif strict:
                reason = RECLAMATION
            else:
                continue
            if self._remove(candidate, reason, strict=strict):
                return True
        return False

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
            if share.dominant_share() > self._share_of(own) and self._remove(
                candidate, FAIR_SHARING
            ):
                return True
        return False

    def _share_of(self, share: Share) -> DominantShare:
        return share.dominant_share(self.request if share is self.share else None)

    def _pick(self, heads: dict[Share, Candidate]) -> Share | None:
        def order(share: Share) -> tuple[bool, float, bool, bool, Candidate]:
            is_infinite, figure = self._share_of(share)
            return (
                not is_infinite,
                -figure,
                heads[share].is_last_resort,
                share is self.share,
                heads[share],
            )

        eligible = [share for share in heads if share is self.share or share.borrowed()]
        return min(eligible, key=order) if eligible[1:] else next(iter(eligible), None)

    def _first_fair(self, share: Share, candidates: Iterable[Candidate]) -> Candidate | None:
        """The first candidate without which its queue has no less than the preemptor's."""
        own = self._share_of(self.share)
        if share.dominant_share() < own:
            return None
        return next((c for c in candidates if share.dominant_share(c.amounts, -1) >= own), None)

    def _invites_reprisal(self, victims: Victims, began: dict[str, DominantShare]) -> bool:
        """Sparing its own work may have left the preemptor's queue above a victim's, which could
        then take the room back. Kueue does not look.
        """
        more = dict(self.request)
        for candidate, reason in victims:
            add_amounts(more, candidate.amounts if reason == OWN_QUEUE else {}, -1)
        ends_at = self.share.dominant_share(more)
        return any(why == FAIR_SHARING and began[v.share] < ends_at for v, why in victims)

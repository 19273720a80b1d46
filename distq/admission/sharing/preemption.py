"""Whom to evict, so that a waiter could then start: its throttles and its pool included."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from math import inf

from distq.admission.proposals import Proposal, propose
from distq.admission.sharing.evictable import is_newer, safe_until, was_victim
from distq.admission.sharing.victims import Sides, Victims, VictimSearch, is_beyond_preemption
from distq.cache.candidates import Candidate, candidates_in, counted_on_until, held_by
from distq.cache.gangs import share_of
from distq.cache.snapshot import Snapshot
from distq.limits.cohort import Cohort, DominantShare, Node
from distq.limits.flavors import in_each_flavor
from distq.limits.share import Share
from distq.model.quantity import Amounts, Charges, add_charges
from distq.waiting.clusters import capacity_of
from distq.waiting.index import share_lines
from distq.waiting.share_lines import Line

_POOLS_TRIED = 8


@dataclass(slots=True)
class Evictions:
    """What a worker asks the commit for, as the first phase of a preemption."""

    key: str
    """The preemptor, or a queue that is being drained."""
    victims: dict[str, str]
    """Each victim with the reason. A gang is listed as its members."""
    kept: Charges | None = None
    """The room to keep for a preemptor."""
    leaving: list[str] = field(default_factory=list)
    """Others whose room the preemptor counts on, since they are about to end."""


class Preemptions:
    """The preemptions in one cohort, while that is being served."""

    def __init__(self, snapshot: Snapshot, cohort: Cohort, now: int) -> None:
        self._snapshot, self._cohort, self._now = snapshot, cohort, now
        self._fair = snapshot.settings.fair_sharing
        self._just_admitted: set[str] = set()
        """Workloads that can be victims only in a later commit."""
        self.again_at: float = inf
        """When time alone may give another answer."""
        self._has_failed = False
        self._rivals: dict[tuple[Share, str], dict[Node, DominantShare]] = {}
        self._freeable: Charges | None = None

    @cached_property
    def leaving(self) -> dict[str, float]:
        """The holders that are about to end, and until when each is expected to."""
        snapshot, holders = self._snapshot, self._snapshot.ledger.holders
        keys = (key for share in self._cohort.shares for key in holders.get(share, ()))
        return {key: at for key in keys if (at := counted_on_until(snapshot, key, self._now))}

    @cached_property
    def _held_by_leaving(self) -> Charges:
        return held_by(self._snapshot, self.leaving)

    def note(self, evictions: Evictions) -> None:
        add_charges(self._held_by_leaving, held_by(self._snapshot, evictions.victims))
        self.leaving.update(dict.fromkeys(evictions.victims, inf))

    def wait_for_leaving(self) -> None:
        self.again_at = min([self.again_at, *self.leaving.values()])

    def admitted(self, keys: Iterable[str]) -> None:
        self._just_admitted.update(keys)
        self.__dict__.pop("_borrowers", None)
        self._rivals.clear()

    @cached_property
    def _borrowers(self) -> list[tuple[DominantShare, Share]]:
        """The shares that borrow, the highest dominant share first."""
        in_use = (s for s in self._cohort.shares.values() if any(s.usage.values()))
        over = ((s.dominant_share(), s) for s in in_use if s.borrowed())
        return sorted(over, key=lambda borrower: borrower[0], reverse=True)

    def freeable(self) -> Charges:
        """The most that preemption could free on throttles and pools."""
        if self._freeable is None:
            self._freeable = held_by(self._snapshot, self.leaving)
            for share in self._cohort.shares.values():
                if self._may_lose_work(share):
                    for candidate in self._evictable(share):
                        add_charges(self._freeable, candidate.charges)
        return self._freeable

    def _may_lose_work(self, share: Share) -> bool:
        if share.key not in self._snapshot.ledger.holders:
            return False
        return share.policy.within_cluster_queue != "Never" or bool(share.borrowed())

    @property
    def has_missed_victims(self) -> bool:
        """Whether what was just admitted may be what a search for victims lacked."""
        if self._has_failed or self._freeable is None:
            return self._has_failed and bool(self._just_admitted)
        shares = (share_of(self._snapshot, key) for key in self._just_admitted)
        return any(map(self._may_lose_work, filter(None, shares)))

    def is_possible(self, share: Share) -> bool:
        """Whether any of the share's waiters might preempt."""
        if share.policy.within_cluster_queue != "Never":
            return True
        borrowers = self._borrowers if share.reclaims else []
        return bool(borrowers) and (len(borrowers) > 1 or borrowers[0][1] is not share)

    def is_worth_trying(self, share: Share, line: Line, request: Amounts, priority: int) -> bool:
        """A quick test, which never turns true for a larger request or a lower priority."""
        if share.flavors.are_several:
            return any(self._may_work(share, each, priority) for each in in_each_flavor(request))
        if not share.short(line.largest) and (not share.reclaims or share.would_borrow(request)):
            return False  # Room on a throttle or a pool is taken back only for a guarantee.
        return self._may_work(share, request, priority)

    def _may_work(self, share: Share, request: Amounts, priority: int) -> bool:
        policy = share.policy
        highest = next((figure for figure, s in self._borrowers if s is not share), None)
        if share.reclaims and highest is not None:
            if not self._fair:
                may_borrow = policy.borrow_within_cohort.policy != "Never"
                is_in_reach = may_borrow or share.is_covered_below_root(request)
            elif all(request[name] <= share.unused(name) for name in share.short(request)):
                is_in_reach = True
            elif share.cohort.cohorts or share.flavors.are_several:
                is_in_reach = any(
                    share.dominant_share(request, of=ours) <= theirs
                    for name in request
                    for ours, theirs in self._rivals_for(share, name).items()
                )
            else:
                is_in_reach = share.dominant_share(request) <= highest
            if is_in_reach:
                return not is_beyond_preemption(share, request, fair=self._fair)
        if policy.within_cluster_queue == "Never":
            return False
        lowest = next((h.priority for h in self._candidates(share)), inf)
        is_above = priority - (policy.within_cluster_queue == "LowerPriority") >= lowest
        return is_above and not is_beyond_preemption(share, request, fair=self._fair)

    def _rivals_for(self, share: Share, name: str) -> dict[Node, DominantShare]:
        """For nodes of a share's path, the highest share beside them that borrows a resource."""
        if (rivals := self._rivals.get((share, name))) is None:
            rivals = self._rivals[share, name] = {}
            for _, other in self._borrowers:
                if other is not share and ("|" in name or other.unused(name) < 0):
                    sides = Sides.between(share, other)
                    if sides.is_borrowing(other):
                        theirs = sides.branch[-1].dominant_share()
                        rivals[sides.ours] = max(rivals.get(sides.ours, theirs), theirs)
        return rivals

    def could_start_once_left(self, key: str) -> bool:
        ledger = self._snapshot.ledger
        with (
            ledger.supposing_freed(self._held_by_leaving),
            ledger.supposing_freed(ledger.nominated),
        ):
            proposal = propose(self._snapshot, key, self._now)
        return bool(proposal.share) and not proposal.blocked

    def plan(self, key: str) -> Evictions | None:
        """The evictions that would let a blocked waiter start, if there are any."""
        snapshot, leaving = self._snapshot, list(self.leaving)
        with snapshot.ledger.supposing_freed(self._held_by_leaving):
            proposal = propose(snapshot, key, self._now)
            if proposal.share and not proposal.blocked and leaving:
                return Evictions(key, {}, proposal.requested, leaving)
            for victims in self._choices(proposal) if proposal.blocked else ():
                reasons = {
                    member: why for candidate, why in victims for member in candidate.members
                }
                with snapshot.ledger.supposing_freed(held_by(snapshot, reasons)):
                    afterwards = propose(snapshot, key, self._now, has_victims=True)
                if afterwards.share and not afterwards.blocked:
                    return Evictions(key, reasons, afterwards.requested, leaving)
        self._has_failed = True
        return None

    def _choices(self, proposal: Proposal) -> Iterator[Victims]:
        """Yield sets of victims: Kueue's choice, then choices that mind throttles and pools."""
        if proposal.share is None:
            return
        snapshot, key = self._snapshot, proposal.key
        share, request, short = proposal.share
        if is_beyond_preemption(share, request, fair=self._fair):
            return
        members = [plan.key for plan in proposal.plans]
        search = partial(
            VictimSearch,
            share=share,
            request=request,
            priority=proposal.priority,
            short=short or [name for name in request if share.is_limited(name)],
            is_newer=partial(is_newer, snapshot, key, members[0]),
            only_reclaims=was_victim(snapshot, members) or not short,
        )
        if short:
            if (victims := search(evictable=self._evictable).find(fair=self._fair)) is None:
                return
            yield victims
        elif not share.reclaims or share.would_borrow(request):
            return
        for lacking in _lacking_elsewhere(snapshot, proposal, self._now):
            nearby_first = partial(self._nearby_first, lacking)
            if victims := search(evictable=nearby_first, elsewhere=lacking).find(fair=self._fair):
                yield victims

    def _candidates(self, share: Share) -> list[Candidate]:
        share_lines(self._snapshot)
        return candidates_in(self._snapshot, share)

    def _evictable(self, share: Share) -> Iterator[Candidate]:
        for candidate in self._candidates(share):
            if any(m in self.leaving or m in self._just_admitted for m in candidate.members):
                continue
            if (until := safe_until(self._snapshot, candidate, self._now)) > self._now:
                self.again_at = min(self.again_at, until)
            else:
                yield candidate

    def _nearby_first(self, lacking: Charges, share: Share) -> list[Candidate]:
        return sorted(
            candidate._replace(is_last_resort=not lacking.keys() <= candidate.charges.keys())
            for candidate in self._evictable(share)
        )


def _lacking_elsewhere(snapshot: Snapshot, proposal: Proposal, now: int) -> list[Charges]:
    """What a proposal lacks on its throttles and a pool, for each pool that lacks least."""
    on_throttles: Charges = {}
    for check in proposal.refusals:
        if check.waits_for_time or check.verdict == "pod-requests-exceeds-threshold":
            return []
        limit = snapshot.throttle_limit(check.account, now)
        lacking = limit.lacking(check.requested).items()
        on_throttles[check.account] = {r: n for r, n in lacking if not limit.waits_for_time(r)}
    ranking = proposal.plans[0].outcome.ranking
    if len(proposal.insufficient) != 1 or ranking is None:
        return [on_throttles] if on_throttles and not proposal.insufficient else []
    need, pools = proposal.requested[proposal.insufficient[0]], list[tuple[float, Charges]]()
    capacity = capacity_of(snapshot, proposal.insufficient[0])
    for pool in map(ranking.table.at, ranking.rows.tolist()):
        missing = capacity.limit(pool).lacking(need)
        if missing and any(
            _is_evictable(snapshot, k) for k in snapshot.ledger.holders.get(pool.key, ())
        ):
            pools.append((max(n / need[name] for name, n in missing.items()), {pool.key: missing}))
    pools.sort(key=lambda ranked: ranked[0])
    return [on_throttles | on_pool for _, on_pool in pools[:_POOLS_TRIED]]


def _is_evictable(snapshot: Snapshot, key: str) -> bool:
    workload = snapshot.workloads.get(key)
    return workload is not None and workload.has_share and workload.preemptible

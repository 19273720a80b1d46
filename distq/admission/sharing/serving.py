"""The shares' part in serving the waiters: drains, the preemptors, and then the best offers."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf
from operator import itemgetter

from distq.admission.proposals import Proposal, propose
from distq.admission.sharing.evictable import refused_until, was_victim
from distq.admission.sharing.offers import CohortOffers, Offer
from distq.admission.sharing.preemption import Evictions, Preemptions
from distq.cache.candidates import counted_on_until
from distq.cache.gangs import share_of
from distq.cache.snapshot import Snapshot
from distq.heartbeat import Task
from distq.limits.cohort import Cohort
from distq.limits.share import Share
from distq.model.quantity import Charges
from distq.waiting.availability import Availability
from distq.waiting.index import share_lines, wait_tree
from distq.waiting.min_tree import LAST
from distq.waiting.share_lines import Standing

_MOST_PREEMPTORS = 500
"""Every commit reads what is kept for the preemptors."""
_DRAINED_AT_ONCE = 200


def defer_to_cohort(snapshot: Snapshot, proposal: Proposal) -> None:
    """In a cycle of its own, a workload only joins the line if others wait in its cohort."""
    if proposal.share is not None:
        company = proposal.share.share.cohort.shares
        if share_lines(snapshot).has_others(proposal.key, company):
            proposal.take_turn()


class ShareServing:
    """The caller assumes each result before it asks for the next."""

    def __init__(self, snapshot: Snapshot, now: int, availability: Availability) -> None:
        self._snapshot, self._now, self._availability = snapshot, now, availability
        self._excluded: frozenset[str] = frozenset()
        self._unasked: list[tuple[str, list[tuple[Standing, Share]]]] = []
        """For each cohort that has made no offer yet, its first order and its best cases."""
        self._preemptions: dict[Cohort, Preemptions] = {}
        self._cohorts: dict[Cohort, CohortOffers] = {}
        self._best: dict[Cohort, tuple[str, Offer]] = {}
        self._outdated: set[Cohort] = set()
        self._again_at: float = inf

    @property
    def again_at(self) -> int | None:
        """When to serve again, even if nothing happens."""
        times = [self._again_at]
        for each in self._preemptions.values():
            times.append(self._now if each.has_missed_victims else each.again_at)
        return None if min(times) == inf else int(min(times))

    def begin(self) -> Iterator[Proposal | Evictions | str]:
        snapshot, preemptors = self._snapshot, self._snapshot.ledger.preemptions
        for queue in sorted(snapshot.shares.draining):
            yield from self._drain(queue)
        for key in sorted(preemptors, key=lambda key: snapshot.ledger.waiters.waits[key].rank):
            try:
                with Task(key):
                    proposal = self._go_on(key)
            except Exception:  # The waiter's own cycle will record the error.
                yield key
            else:
                yield from filter(None, [proposal])
        # A victim never comes back ahead of its preemptor.
        victims = {victim for each in preemptors.values() for victim in each.victims}
        gangs = (w.gang for w in filter(None, map(snapshot.workloads.get, victims)))
        self._excluded = frozenset({*preemptors, *victims, *filter(None, gangs)})
        by_cohort: dict[Cohort, list[tuple[Standing, Share]]] = {}
        for share, best_case in self._best_cases():
            by_cohort.setdefault(share.cohort, []).append((best_case, share))
        firsts = ((min([case.order for case, _ in cases]), cases) for cases in by_cohort.values())
        self._unasked = sorted(firsts, key=itemgetter(0), reverse=True)

    def _best_cases(self) -> Iterator[tuple[Share, Standing]]:
        snapshot = self._snapshot
        tree = wait_tree(snapshot, self._now) if snapshot.has_turns else None
        for key, line in share_lines(snapshot).lines.items():
            if (share := snapshot.shares.by_key.get(key)) is not None:
                case = line.best_case(share, snapshot.settings.fair_sharing)
                if tree and not line.untried:  # Only the tree knows of turns.
                    orders = [node.tree.order for node in tree.nodes.get(key, ()) if node.tree]
                    case = Standing(*case[:2], min(orders, default=case.order))
                yield share, case

    def best(self) -> Offer | None:
        """Cohorts come in the order of their best offers' ranks."""
        while True:
            while self._outdated:
                self._best.pop(cohort := self._outdated.pop(), None)
                if (offer := self._cohorts[cohort].best()) is not None:
                    self._best[cohort] = offer.standing.order, offer
            order, best = min(self._best.values(), default=(LAST, None))
            if self._unasked and self._unasked[-1][0] < order:
                self._ask(self._unasked.pop()[1])
            elif best and best.found and self._cohorts[best.share.cohort].is_stale(best):
                self._offers(best).withdraw_stale()
            else:
                return best

    def _ask(self, best_cases: list[tuple[Standing, Share]]) -> None:
        self._outdated.add(cohort := best_cases[0][1].cohort)
        preemptions = self._preemptions_in(cohort)
        self._cohorts[cohort] = CohortOffers(
            self._snapshot,
            self._now,
            self._availability,
            preemptions,
            cohort,
            best_cases,
            self._excluded,
        )

    def look_again(self, offer: Offer) -> None:
        self._offers(offer).outdated.add(offer.share)

    def tried(self, offer: Offer, result: Proposal | str | None) -> None:
        """Note the result of the cycle for an offer that looked as if it fitted."""
        offers = self._offers(offer)
        if isinstance(result, Proposal) and result.share and not result.blocked:
            offers.preemptions.admitted([plan.key for plan in result.plans])
            offers.taken(offer)
        elif isinstance(result, Proposal) and not (result.blocked or result.lacks_capacity):
            offers.taken(offer)  # The waiter has left the line.
        else:
            offers.pass_over(offer)

    def preempt(self, offer: Offer) -> Proposal | Evictions | str | None:
        snapshot, offers, key = self._snapshot, self._offers(offer), offer.key
        evictions = None
        try:
            with Task(key):
                if key not in snapshot.ledger.waiters.waits:
                    # An untried workload joins the wait queues first, which has them served again.
                    offers.end_share(offer)
                    defer_to_cohort(snapshot, proposal := propose(snapshot, key, self._now))
                    return proposal
                if len(snapshot.ledger.preemptions) < _MOST_PREEMPTORS:
                    evictions = offers.preemptions.plan(key)
        except Exception:  # The waiter's own cycle will record the error.
            offers.pass_over(offer)
            return key
        if evictions is None:
            offers.cannot_preempt(
                offer, nor_can_larger=not was_victim(snapshot, snapshot.members.get(key, [key]))
            )
        else:
            offers.preemptions.note(evictions)
            offers.preemptions.wait_for_leaving()
        return evictions

    def preempted(self, offer: Offer) -> None:
        self._offers(offer).taken(offer)

    def _offers(self, offer: Offer) -> CohortOffers:
        self._outdated.add(offer.share.cohort)
        return self._cohorts[offer.share.cohort]

    def _preemptions_in(self, cohort: Cohort) -> Preemptions:
        if cohort not in self._preemptions:
            self._preemptions[cohort] = Preemptions(self._snapshot, cohort, self._now)
        return self._preemptions[cohort]

    def _go_on(self, key: str) -> Proposal | None:
        """The second phase: a preemptor starts, waits on, or gives up what is kept for it."""
        snapshot, ledger, now = self._snapshot, self._snapshot.ledger, self._now
        own, share = ledger.preemptions[key], share_of(snapshot, key)
        ends = [at for victim in own.victims if (at := counted_on_until(snapshot, victim, now))]
        self._again_at = min([self._again_at, *ends])
        with ledger.supposing_freed(own.kept if ends else self._contested(own.kept)):
            if ends and share and share.short(own.kept.get(share.key, {})):
                return None
            proposal = propose(snapshot, key, now)
        proposal.has_preempted = not ends
        if share is None or not proposal.blocked:
            if share is not None:
                self._preemptions_in(share.cohort).admitted(plan.key for plan in proposal.plans)
            return proposal
        preemptions = self._preemptions_in(share.cohort)
        if ends or (preemptions.leaving and preemptions.could_start_once_left(key)):
            preemptions.wait_for_leaving()
            return None
        proposal.withdraws = proposal.takes_turn = True
        return proposal

    def _contested(self, own: Charges) -> Charges:
        """What is kept for any preemptor, of the resources that are kept for this one.

        Its victims have ended, so it goes first there. In another flavor it has freed nothing.
        """
        names = {name for amounts in own.values() for name in amounts}
        return {
            account: {name: amount for name, amount in amounts.items() if name in names}
            for account, amounts in self._snapshot.ledger.nominated.items()
        }

    def _drain(self, queue: str) -> Iterator[Evictions]:
        """Work that cannot be preempted is left to finish."""
        snapshot, local = self._snapshot, self._snapshot.shares.local_queue(queue)
        victims = []
        for key in snapshot.ledger.holders.get(local.share if local else queue, ()):
            workload = snapshot.workloads.get(key)
            if workload is None or not workload.preemptible or workload.deleting:
                continue
            if (local and workload.local_queue != queue) or counted_on_until(
                snapshot, key, self._now
            ):
                continue
            if (until := refused_until(snapshot, [key])) > self._now:
                self._again_at = min(self._again_at, until)
            else:
                victims.append(key)
        reason = f"{queue.partition('/')[0]}Stopped"
        for start in range(0, len(victims), _DRAINED_AT_ONCE):
            yield Evictions(queue, dict.fromkeys(victims[start : start + _DRAINED_AT_ONCE], reason))

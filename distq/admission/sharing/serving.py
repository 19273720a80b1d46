"""The shares' part in serving the waiters: drains, the preemptors, and then the best offers."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf

from distq.admission.proposals import Proposal, propose
from distq.admission.sharing.filing import share_lines
from distq.admission.sharing.holders import counted_on_until
from distq.admission.sharing.offers import CohortOffers, Offer
from distq.admission.sharing.preemption import Evictions, Preemptions, refused_until
from distq.cache.gangs import share_of
from distq.cache.snapshot import Snapshot
from distq.heartbeat import Task
from distq.limits.share import Cohort
from distq.waiting.availability import Availability

_MOST_PREEMPTORS = 500
"""Every commit reads what is kept for them."""
_DRAINED_AT_ONCE = 200


def take_turn(snapshot: Snapshot, proposal: Proposal) -> None:
    """In a cycle of its own, one that has company in its cohort only joins the line."""
    if proposal.share is not None:
        company = proposal.share.share.cohort.shares
        if share_lines(snapshot).has_others(proposal.key, company):
            proposal.blocked = proposal.takes_turn = True


class ShareServing:
    """The caller assumes each result before it asks for the next."""

    def __init__(self, snapshot: Snapshot, now: int) -> None:
        self._snapshot, self._now = snapshot, now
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
            # What was admitted may be what a search for victims was missing.
            times.append(self._now if each.has_failed and each.just_admitted else each.again_at)
        return None if min(times) == inf else int(min(times))

    def begin(self) -> Iterator[Proposal | Evictions | str]:
        snapshot, preemptors = self._snapshot, self._snapshot.ledger.preemptions
        for queue in sorted(snapshot.shares.draining):
            yield from self._drain(queue)
        for key in sorted(preemptors, key=lambda key: snapshot.ledger.waiters.waits[key].rank):
            try:
                with Task(key):
                    proposal = self._go_on(key)
            except Exception:  # Its own cycle will record the error.
                yield key
            else:
                yield from filter(None, [proposal])
        # A victim never comes back ahead of its preemptor.
        victims = {victim for each in preemptors.values() for victim in each.victims}
        gangs = (w.gang for w in filter(None, map(snapshot.workloads.get, victims)))
        passed = {*preemptors, *victims, *filter(None, gangs)}
        for share in map(snapshot.shares.by_key.get, share_lines(snapshot).lines):
            if share is not None:
                if (cohort := share.cohort) not in self._cohorts:
                    own = self._preemptions_in(cohort)
                    self._cohorts[cohort] = CohortOffers(snapshot, own, cohort, self._now, passed)
                self._cohorts[cohort].outdated.add(share)
        self._outdated = set(self._cohorts)

    def best(self, availability: Availability) -> Offer | None:
        """Cohorts come in the order of their best offers' ranks."""
        while self._outdated:
            self._best.pop(cohort := self._outdated.pop(), None)
            if (offer := self._cohorts[cohort].best(availability)) is not None:
                self._best[cohort] = offer.order, offer
        return min(self._best.values())[1] if self._best else None

    def look_again(self, offer: Offer) -> None:
        self._offers(offer).outdated.add(offer.share)

    def tried(self, offer: Offer, result: Proposal | str | None) -> None:
        """It looked as if it fitted."""
        offers = self._offers(offer)
        if isinstance(result, Proposal) and result.share and not result.blocked:
            offers.preemptions.admitted([plan.key for plan in result.plans])
            offers.taken(offer)
        elif isinstance(result, Proposal) and not (result.blocked or result.lacks_capacity):
            offers.taken(offer)  # It has left the line.
        else:
            offers.pass_over(offer)

    def may_preempt_instead(self, offer: Offer) -> bool:
        """A strict line's first is offered by its share's room alone, and may lack other room."""
        preemptions = self._offers(offer).preemptions
        return offer.share.is_strict and preemptions.is_possible(offer.share)

    def preempt(self, offer: Offer) -> Proposal | Evictions | str | None:
        snapshot, offers, key = self._snapshot, self._offers(offer), offer.key
        evictions = None
        try:
            with Task(key):
                if key not in snapshot.ledger.waiters.waits:
                    # It joins the wait queues first, which has them served again.
                    offers.end_share(offer)
                    take_turn(snapshot, proposal := propose(snapshot, key, self._now))
                    return proposal
                if len(snapshot.ledger.preemptions) < _MOST_PREEMPTORS:
                    evictions = offers.preemptions.plan(key)
        except Exception:  # Its own cycle will record the error.
            offers.pass_over(offer)
            return key
        if evictions is None:
            members = snapshot.members.get(key, [key])
            was_victim = any(snapshot.ledger.allocation(each).eviction for each in members)
            offers.cannot_preempt(offer, nor_can_larger=not was_victim)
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
        with ledger.supposing_freed(own.kept if ends else ledger.nominated):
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

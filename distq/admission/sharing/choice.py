"""Kueue's choice of flavors, for a workload or for the members of a gang."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from enum import IntEnum
from functools import cached_property, partial
from typing import NamedTuple

from distq.admission.sharing.evictable import is_newer, safe_until, was_victim
from distq.admission.sharing.victims import OWN_QUEUE, VictimSearch, is_beyond_preemption, without
from distq.cache.candidates import Candidate, candidates_in
from distq.cache.gangs import merged_pod_sets, queue_priority
from distq.cache.snapshot import Snapshot
from distq.limits.flavors import Group, with_second_charge
from distq.limits.share import Share
from distq.model.decision import UNDECIDED, Chosen, Decision, Misconfigured
from distq.model.pod_set import PodSet
from distq.model.quantity import Amounts
from distq.model.workload import Workload
from distq.waiting.index import share_lines
from distq.waiting.nominations import CohortNominations
from distq.waiting.ranks import order_of, rank


class _Mode(IntEnum):
    FIT, RECLAIM, OWN, BLOCKED, HOPELESS, TOO_LARGE = range(6)


class _Grade(NamedTuple):
    mode: _Mode
    level: int = 0


def confined(snapshot: Snapshot, workload: Workload, chosen: Chosen) -> Workload:
    """The workload as it is to be placed in its flavors."""
    flavors = [flavor for each in chosen.values() for flavor in each.values()]
    return workload.confined_to(snapshot.shares.node_needs(flavors)) if flavors else workload


class FlavorChoice:
    """``key`` is the workload's, or the gang's that the ``members`` start. One that ``has_victims``
    takes the room that they leave, and looks for no more.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        share: Share,
        key: str,
        members: Sequence[str],
        now: int,
        *,
        has_victims: bool,
    ) -> None:
        self._may_preempt = share.may_preempt and not has_victims
        self._snapshot, self._share, self._key, self._now = snapshot, share, key, now
        self._members = [snapshot.workloads[member] for member in members]
        self._fungibility = share.queue.spec.flavor_fungibility

    def make(self, decision: Decision) -> dict[str, Chosen]:
        """By member. Raises Misconfigured if no flavor suits."""
        share, chosen = self._share, {member.key: Chosen() for member in self._members}
        with ExitStack() as stack:
            for pod_set, parts in merged_pod_sets(self._snapshot, share, self._members, decision):
                flavors: dict[str, str] = {}
                for group in share.flavors.groups(pod_set):
                    flavor = self._best(group, self._placeable(group, parts[0][0], flavors))
                    flavors |= dict.fromkeys(group.demand, flavor)
                # A set's groups choose apart, but the next set finds its room taken.
                stack.enter_context(share.holding(self._charge(pod_set, flavors)))
                for member, name in parts:
                    chosen[member.key][name] = flavors
        return chosen

    def _placeable(self, group: Group, workload: Workload, earlier: dict[str, str]) -> list[str]:
        """A flavor with no pool for a job is passed over, unless none has one."""
        if not group.flavors:
            message = f"no flavor of {self._share.key} for {', '.join(group.demand)} suits"
            raise Misconfigured(f"{message} its selector, affinity and tolerations", "NoFlavor")
        snapshot, profile = self._snapshot, self._snapshot.profiles[workload.profile]

        def has_place(flavor: str) -> bool:
            needs = snapshot.shares.node_needs([flavor, *earlier.values()])
            if (within := workload.confined_to(needs)) is workload:
                return True
            return profile.decide(within, UNDECIDED, self._now).decision.state == "scheduled"

        return (group.flavors[1:] and list(filter(has_place, group.flavors))) or group.flavors

    def _request(self, group: Group, flavor: str) -> Amounts:
        return with_second_charge(group.charge(flavor), preemptible=self._members[0].preemptible)

    def _charge(self, pod_set: PodSet, flavors: dict[str, str]) -> Amounts:
        charge = self._share.flavors.charge(pod_set.demand, flavors)
        return with_second_charge(charge, preemptible=self._members[0].preemptible)

    def _best(self, group: Group, flavors: list[str]) -> str:
        if len(flavors) == 1:
            return flavors[0]
        grades, rules = dict[str, _Grade](), self._fungibility
        worst_to_stop = _Mode.FIT if rules.when_can_preempt == "TryNextFlavor" else _Mode.OWN
        if worst_to_stop == _Mode.FIT and rules.preference != "PreemptionOverBorrowing":
            # No trial can then beat a flavor that has room.
            roomy = [each for each in flavors if not self._share.short(self._request(group, each))]
            flavors = roomy or flavors
        for flavor in flavors:
            grade = grades[flavor] = self._grade(self._request(group, flavor))
            if grade.mode <= worst_to_stop and (
                not grade.level or rules.when_can_borrow != "TryNextFlavor"
            ):
                return flavor
        return min(grades, key=lambda flavor: self._order(grades[flavor]))

    def _order(self, grade: _Grade) -> tuple[int, ...]:
        if self._fungibility.preference == "PreemptionOverBorrowing":
            return grade.mode if grade.mode >= _Mode.BLOCKED else 0, grade.level, grade.mode
        return grade

    def _grade(self, request: Amounts) -> _Grade:
        share, fair = self._share, self._snapshot.settings.fair_sharing
        if share.too_large(request):
            return _Grade(_Mode.TOO_LARGE)
        if is_beyond_preemption(share, request, fair=fair):
            return _Grade(_Mode.HOPELESS)
        if not (short := share.short(request)) and self._is_kept_for_another(request):
            return _Grade(_Mode.BLOCKED, share.level(request))
        grades = (
            self._trial({name: n}) if name in short else _Grade(_Mode.FIT, share.level({name: n}))
            for name, n in request.items()
        )
        return max(grades, key=self._order)

    def _trial(self, request: Amounts) -> _Grade:
        """Search for victims, as if one resource alone were requested."""
        snapshot, share, members = self._snapshot, self._share, [m.key for m in self._members]
        victims = None
        if self._may_preempt:
            victims = VictimSearch(
                share,
                request,
                self._priority,
                short=list(request),
                evictable=self._evictable,
                is_newer=partial(is_newer, snapshot, self._key, members[0]),
                only_reclaims=was_victim(snapshot, members),
            ).find(fair=snapshot.settings.fair_sharing)
        if not victims:
            return _Grade(_Mode.BLOCKED, share.level(request))
        mode = _Mode.OWN if any(why == OWN_QUEUE for _, why in victims) else _Mode.RECLAIM
        with without(share, victims):
            return _Grade(mode, share.level(request))

    def _evictable(self, share: Share) -> Iterator[Candidate]:
        snapshot, now = self._snapshot, self._now
        share_lines(snapshot)
        return (c for c in candidates_in(snapshot, share) if safe_until(snapshot, c, now) <= now)

    def _is_kept_for_another(self, request: Amounts) -> bool:
        snapshot, key = self._snapshot, self._key
        if snapshot.ledger.supposed is not None:
            return False
        order = order_of(rank(snapshot, key, self._priority), key)
        nomination = self._nominations.stopping(self._share, order, request)
        return nomination is not None and nomination.key != key

    @cached_property
    def _priority(self) -> int:
        return queue_priority(self._snapshot, self._key)

    @cached_property
    def _nominations(self) -> CohortNominations:
        passed = self._snapshot.ledger.preemptions
        return CohortNominations(self._snapshot, self._share.cohort, self._now, passed)

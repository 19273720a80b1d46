"""How a ResourceBinding or ClusterResourceBinding is decided."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Set
from typing import get_args

from msgspec.structs import replace

from distq.framework.capacity import Capacity, Need, Usage
from distq.framework.cycle import Ranking, run_cycle
from distq.framework.extensions import user_filters, user_prioritizers
from distq.framework.profile import Outcome, Profile, Wishes
from distq.framework.table import Bits, Table
from distq.model.decision import Decision, Misconfigured
from distq.model.quantity import Charges, add_amounts
from distq.model.resource import ObservedDecision, Resource
from distq.model.settings import KarmadaFeature, Settings
from distq.profiles.karmada.affinity import Groups, groups_of
from distq.profiles.karmada.api import (
    AffinityTerm,
    ClusterResourceBinding,
    KarmadaCluster,
    Placement,
    ResourceBinding,
)
from distq.profiles.karmada.diagnosis import diagnosis
from distq.profiles.karmada.history import History, adopt, given_clusters, identity
from distq.profiles.karmada.offers import make_offers
from distq.profiles.karmada.plugins import (
    FILTERS,
    LOCALITY,
    InsufficientCapacity,
    KarmadaCycle,
    Unschedulable,
)
from distq.profiles.karmada.replicas import assign
from distq.profiles.karmada.spread import select

_DEPARTURES, _MEMBERSHIP = "karmada departures", "karmada membership"
_SUCCESS = "Success"
_AFFINITY, _COMPONENTS, _EMPTY = get_args(KarmadaFeature)


class Karmada(Profile[ResourceBinding]):
    name = "karmada"
    kinds = (ResourceBinding, ClusterResourceBinding, KarmadaCluster)
    event_types = frozenset({_DEPARTURES, _MEMBERSHIP})

    def __init__(self, usage: Usage) -> None:
        self._table: Table[KarmadaCluster] = Table()
        self.capacity: Capacity[KarmadaCluster] = Capacity(
            KarmadaCluster.kind, self._table, usage, self_reporting=True
        )
        self._features: Collection[str] = ()
        self._groups = Groups(lambda binding, stored: self.current_decision(binding, (), stored))

    def configure(self, settings: Settings) -> Set[str]:
        before, self._features = self._features, settings.karmada_features
        return frozenset() if before == self._features else {_MEMBERSHIP}

    def put_workload(self, key: str, workload: ResourceBinding | None) -> None:
        self._groups.put(key, workload)

    def peer_groups(self, workload: ResourceBinding) -> list[str]:
        return [name for _, _, name in groups_of(workload)]

    def track(
        self, key: str, observed: Collection[ObservedDecision], stored: Decision | None
    ) -> None:
        self._groups.track(key, stored)

    def revised(
        self, stored: Decision, old: Resource, new: Resource | None, *, by_hub: bool
    ) -> Decision | None:
        """Revise a decision whose write named the binding's old version, and so cannot land."""
        if not (by_hub and isinstance(old, ResourceBinding) and isinstance(new, ResourceBinding)):
            return stored
        is_edited = old.spec != new.spec and old.spec.clusters == new.spec.clusters
        return None if is_edited and adopt(new).replicas != stored.replicas else stored

    def put(self, old: Resource | None, new: Resource | None, now: int) -> Set[str]:
        self._table.change(old, new)
        if not isinstance(new, KarmadaCluster) or new.deleting:
            return self.event_types
        if isinstance(old, KarmadaCluster):
            resized = replace(old.status, resource_summary=new.status.resource_summary)
            if replace(old, status=resized) == new:
                return frozenset()  # Waiters for room are served from their wait queue.
        return {_MEMBERSHIP}

    def current_decision(
        self,
        workload: ResourceBinding,
        observed: Collection[ObservedDecision],
        stored: Decision | None,
    ) -> Decision:
        # A file that never mentions spec.clusters, or still has the old ones, undoes nothing.
        # Nor does distq's own decision, when it comes back from the hub.
        listed = {target.name: target.replicas for target in workload.spec.clusters}
        if stored is None:
            return adopt(workload)
        known = (
            given_clusters(workload) in ("", History.of(stored).given) or listed == stored.replicas
        )
        return stored if known else adopt(workload)

    def decide(self, workload: ResourceBinding, previous: Decision, now: int) -> Outcome:
        placement, history = workload.spec.placement, History.of(previous)
        if placement is None:
            raise Misconfigured("spec.placement is missing")
        history = history._replace(given=given_clusters(workload) or history.given)
        previous = replace(previous, memo=history.memo())
        asked_at, last = workload.spec.reschedule_triggered_at, history.scheduled_at
        fresh = asked_at is not None and last is not None and asked_at > last
        if not fresh and self._is_settled(workload, placement, previous):
            words = {"reason": _SUCCESS, "message": "", "upstream_message": ""}
            return Outcome(replace(previous, state="scheduled", **words))

        failures: list[Outcome] = []
        lacks_capacity = False
        for term in _terms(placement, "" if fresh else history.affinity):
            cycle = self._cycle(workload, placement, term, previous, now, fresh=fresh)
            grouped = self._groups.filters(workload) if _AFFINITY in self._features else ()
            filters = [*FILTERS, *grouped, *user_filters(workload.kind)]
            prioritizers = [LOCALITY, *user_prioritizers(workload.kind)]
            ranking = run_cycle(cycle, self._table.live, filters, prioritizers)
            try:
                decision = _place(cycle, ranking, with_empty=_EMPTY in self._features)
                return self._outcome(decision, cycle, ranking)
            except Unschedulable as error:
                failures.append(self._outcome(_failure(cycle, ranking, error), cycle, ranking))
                lacks_capacity |= isinstance(error, InsufficientCapacity)
        failures[0].lacks_capacity = lacks_capacity
        return failures[0]

    def need(self, workload: ResourceBinding, previous: Decision) -> Need | None:
        spec = workload.spec
        missing = spec.replicas - sum(previous.replicas.values())
        if spec.placement is None or not spec.placement.heeds_capacity or missing <= 0:
            return None
        has_history = previous.clusters or spec.graceful_eviction_tasks
        choice = f"{spec.resource.api_version} {spec.resource.kind} {spec.placement.digest()}"
        return Need(workload.footprint(), None if has_history else choice, missing, missing)

    def eligible(self, workload: ResourceBinding, previous: Decision, now: int) -> Bits:
        placement, bits = workload.spec.placement or Placement(), 0
        filters = [*FILTERS, *user_filters(workload.kind)]
        for term in _terms(placement, ""):
            cycle = self._cycle(workload, placement, term, previous, now, fresh=False)
            bits |= run_cycle(cycle, self._table.live, filters, []).feasible
        return bits

    def caveat(self, workload: ResourceBinding) -> str | None:
        placement = workload.spec.placement or Placement()
        overflows = any(term.overflow_affinities for term in placement.cluster_affinities)
        if workload.spec.replicas and (
            placement.heeds_capacity or placement.spread_constraints or overflows
        ):
            return "this may come from Karmada's estimator servers"
        return None

    def ignored(self, workload: ResourceBinding) -> Iterator[str]:
        spec = workload.spec
        uses = {
            _AFFINITY: "workload affinity is ignored" if groups_of(workload) else "",
            _COMPONENTS: "its components' requests are ignored" if len(spec.components) > 1 else "",
            _EMPTY: "it gets no cluster" if spec.has_replicas and not spec.replicas else "",
        }
        for feature, what in uses.items():
            if what and feature not in self._features:
                yield f"{what}, as the setting karmadaFeatures lacks {feature}"

    def wishes(self, cycle: KarmadaCycle) -> Wishes:
        selectors = [affinity.label_selector for affinity in (cycle.term, *cycle.overflow)]
        return Wishes(selectors, cycle.placement.cluster_tolerations, ["PreferNoSchedule"])

    def watches(self, workload: ResourceBinding, decision: Decision) -> Set[str]:
        settled = decision.state == "scheduled" and _stays_put(workload)
        return {_DEPARTURES} if settled else self.event_types

    def _cycle(
        self,
        binding: ResourceBinding,
        placement: Placement,
        term: AffinityTerm,
        previous: Decision,
        now: int,
        *,
        fresh: bool,
    ) -> KarmadaCycle:
        in_sets = _COMPONENTS in self._features and binding.spec.is_one_set
        return KarmadaCycle(
            binding, self._table, previous, now, self.capacity, placement, term, fresh, in_sets
        )

    def _outcome(self, decision: Decision, cycle: KarmadaCycle, ranking: Ranking) -> Outcome:
        binding, placement = cycle.workload, cycle.placement
        heeds_capacity = placement.divided if cycle.in_sets else placement.heeds_capacity
        outcome = Outcome(decision, cycle, ranking, overcommit=not heeds_capacity)
        outcome.reserve, outcome.unreserve = self.moves(binding, cycle.previous, decision)
        if _AFFINITY in self._features and decision.clusters != cycle.previous.clusters:
            outcome.peers = self._groups.peers(binding)
        return outcome

    def footprint(self, workload: ResourceBinding, decision: Decision) -> Charges:
        return self.moves(workload, Decision(), decision)[0]

    def moves(
        self, binding: ResourceBinding, before: Decision, after: Decision
    ) -> tuple[Charges, Charges]:
        """What is added to each cluster, and what is taken away. Its status shows the rest."""
        each, changes = binding.footprint(), dict(after.replicas)
        add_amounts(changes, before.replicas, -1)
        if _COMPONENTS in self._features and not binding.spec.has_replicas:
            each, changes = binding.footprint_of_set(), dict.fromkeys(after.clusters, 1)
            add_amounts(changes, dict.fromkeys(before.clusters, 1), -1)
        added, removed = Charges(), Charges()
        for name, change in changes.items() if each else ():
            if change:
                side = added if change > 0 else removed
                side[self.capacity.account(name)] = {r: n * abs(change) for r, n in each.items()}
        return added, removed

    def _is_settled(
        self, binding: ResourceBinding, placement: Placement, previous: Decision
    ) -> bool:
        """Upstream leaves divided replicas alone, even on clusters that no longer match."""
        history = History.of(previous)
        evicted = {task.from_cluster for task in binding.spec.graceful_eviction_tasks}
        return (
            _stays_put(binding)
            and history.applied == identity(placement, history.affinity)
            and sum(previous.replicas.values()) == binding.spec.replicas
            and bool(previous.clusters or not binding.spec.components)
            and all(self._table.is_live(name) and name not in evicted for name in previous.clusters)
        )


def _stays_put(binding: ResourceBinding) -> bool:
    placement = binding.spec.placement
    return binding.spec.is_workload and placement is not None and placement.divided


def _terms(placement: Placement, last_used: str) -> tuple[AffinityTerm, ...]:
    """The terms to try. Those before the one in use are not tried again."""
    names = [term.affinity_name for term in placement.cluster_affinities]
    start = names.index(last_used) if last_used in names else 0
    return placement.cluster_affinities[start:] or (placement.cluster_affinity,)


def _place(cycle: KarmadaCycle, ranking: Ranking, *, with_empty: bool) -> Decision:
    if not ranking.feasible:
        raise Unschedulable(ranking.funnel(), diagnosis(cycle.placement, ranking), "NoClusterFit")
    selected = select(cycle, make_offers(cycle, ranking))
    empty = dict.fromkeys(cycle.table.names_at(selected.rows), 0) if with_empty else {}
    replicas = dict(sorted((empty | assign(cycle, selected)).items()))
    affinity = cycle.term.affinity_name
    history = History.of(cycle.previous)._replace(
        applied=identity(cycle.placement, affinity),
        affinity=affinity,
        # A reschedule that is dated ahead must not stay fresh.
        scheduled_at=int(max(cycle.now, cycle.workload.spec.reschedule_triggered_at or 0)),
    )
    return Decision("scheduled", _SUCCESS, "", tuple(replicas), replicas, memo=history.memo())


def _failure(cycle: KarmadaCycle, ranking: Ranking, error: Unschedulable) -> Decision:
    """Replicas stay where they are, unless no cluster passed the filters."""
    kept = cycle.previous
    if not ranking.feasible:
        kept = Decision(memo=History.of(kept)._replace(applied="").memo())
    words = {"reason": error.reason, "message": str(error), "upstream_message": error.upstream}
    return replace(kept, state="unschedulable", **words)

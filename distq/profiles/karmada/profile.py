"""How a ResourceBinding or ClusterResourceBinding is decided."""

from __future__ import annotations

from collections.abc import Collection, Set

from msgspec.structs import replace

from distq.framework.capacity import Capacity, Need, Usage
from distq.framework.cycle import Ranking, run_cycle
from distq.framework.extensions import user_filters, user_prioritizers
from distq.framework.profile import Outcome, Profile
from distq.framework.table import Bits, Table
from distq.model.decision import Decision, Misconfigured
from distq.model.quantity import add_amounts
from distq.model.resource import ObservedDecision, Resource
from distq.profiles.karmada.api import (
    AffinityTerm,
    ClusterResourceBinding,
    KarmadaCluster,
    Placement,
    ResourceBinding,
)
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


class Karmada(Profile[ResourceBinding]):
    name = "karmada"
    kinds = (ResourceBinding, ClusterResourceBinding, KarmadaCluster)
    event_types = frozenset({_DEPARTURES, _MEMBERSHIP})

    def __init__(self, usage: Usage) -> None:
        self._table: Table[KarmadaCluster] = Table()
        self.capacity: Capacity[KarmadaCluster] = Capacity(
            KarmadaCluster.kind, self._table, usage, self_reporting=True
        )

    def put(self, old: Resource | None, new: Resource | None, now: int) -> Set[str]:
        self._table.change(old, new)
        if not isinstance(new, KarmadaCluster) or new.deleting:
            return self.event_types
        if isinstance(old, KarmadaCluster):
            resized = replace(old.status, resource_summary=new.status.resource_summary)
            if replace(old, status=resized) == new:
                return frozenset()  # Those who wait for room are served from their wait queue.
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
            return Outcome(replace(previous, state="scheduled", reason=_SUCCESS, message=""))

        failures: list[Outcome] = []
        lacks_capacity = False
        for term in _terms(placement, "" if fresh else history.affinity):
            cycle = KarmadaCycle(
                workload, self._table, previous, now, self.capacity, placement, term, fresh
            )
            filters = [*FILTERS, *user_filters(workload.kind)]
            prioritizers = [LOCALITY, *user_prioritizers(workload.kind)]
            ranking = run_cycle(cycle, self._table.live, filters, prioritizers)
            try:
                return _outcome(_place(cycle, ranking), cycle, ranking)
            except Unschedulable as error:
                failures.append(_outcome(_failure(cycle, ranking, error), cycle, ranking))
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
            cycle = KarmadaCycle(
                workload, self._table, previous, now, self.capacity, placement, term, fresh=False
            )
            bits |= run_cycle(cycle, self._table.live, filters, []).feasible
        return bits

    def caveat(self, workload: ResourceBinding) -> str | None:
        placement = workload.spec.placement or Placement()
        overflows = any(term.overflow_affinities for term in placement.cluster_affinities)
        if workload.spec.replicas and (
            placement.heeds_capacity or placement.spread_constraints or overflows
        ):
            return "this may come from Karmada's resource models or estimator servers"
        return None

    def watches(self, workload: ResourceBinding, decision: Decision) -> Set[str]:
        settled = decision.state == "scheduled" and _stays_put(workload)
        return {_DEPARTURES} if settled else self.event_types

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


def _outcome(decision: Decision, cycle: KarmadaCycle, ranking: Ranking) -> Outcome:
    """Only a change in replicas is reserved: a cluster's status shows those that it has."""
    outcome = Outcome(decision, cycle, ranking, overcommit=not cycle.placement.heeds_capacity)
    footprint, changes = cycle.workload.footprint(), dict(decision.replicas)
    add_amounts(changes, cycle.previous.replicas, -1)
    for name, change in changes.items():
        if change:
            side = outcome.reserve if change > 0 else outcome.unreserve
            side[cycle.capacity.account(name)] = {r: n * abs(change) for r, n in footprint.items()}
    return outcome


def _place(cycle: KarmadaCycle, ranking: Ranking) -> Decision:
    if not ranking.feasible:
        raise Unschedulable(ranking.funnel(), "NoClusterFit")
    replicas = dict(sorted(assign(cycle, select(cycle, make_offers(cycle, ranking))).items()))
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
    return replace(kept, state="unschedulable", reason=error.reason, message=str(error))

"""How a ClusterResourcePlacement or a ResourcePlacement is decided."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Set

import numpy as np
from msgspec.structs import replace

from distq.framework.capacity import CAPACITY, Capacity, Need, Usage, need_of_placement
from distq.framework.cycle import Cycle, Filter, Ranking, run_cycle
from distq.framework.extensions import user_filters, user_prioritizers
from distq.framework.profile import Outcome, Profile, Wishes
from distq.framework.table import Bits, Table
from distq.model.decision import UNDECIDED, Decision, Misconfigured
from distq.model.resource import ObservedDecision, Resource
from distq.profiles.fleet.api import (
    Binding,
    ClusterResourcePlacement,
    MemberCluster,
    NamespacedBinding,
    NamespacedPolicySnapshot,
    PolicySnapshot,
    ResourcePlacement,
)
from distq.profiles.fleet.picks import Pick, Picks, adopt, keep_best, memo_of, picks_of
from distq.profiles.fleet.plugins import (
    AFFINITY,
    ELIGIBILITY,
    FILTERS,
    NAMESPACE_AFFINITY,
    FleetCycle,
    eligible_until,
)
from distq.profiles.fleet.spread import Spread, judge_all

_DEPARTURES, _OFFERS = "fleet departures", "fleet offers"


class Fleet(Profile[ClusterResourcePlacement]):
    """A pick stays while its cluster is a member and the policy is the one that made it."""

    name = "fleet"
    kinds = (
        ClusterResourcePlacement,
        Binding,
        PolicySnapshot,
        ResourcePlacement,
        NamespacedBinding,
        NamespacedPolicySnapshot,
        MemberCluster,
    )
    event_types = frozenset({_DEPARTURES, _OFFERS})

    def __init__(self, usage: Usage) -> None:
        self._table: Table[MemberCluster] = Table()
        self.capacity: Capacity[MemberCluster] = Capacity(MemberCluster.kind, self._table, usage)

    def put(self, old: Resource | None, new: Resource | None, now: int) -> Set[str]:
        self._table.change(old, new)
        if not isinstance(new, MemberCluster) or new.deleting:
            return self.event_types
        if isinstance(old, MemberCluster) and _only_a_heartbeat(old, new, now):
            return frozenset()
        return {_OFFERS}

    def revised(
        self, stored: Decision, old: Resource, new: Resource | None, *, by_hub: bool
    ) -> Decision:
        """A pick ends with its binding. That is how an eviction or a drain takes effect."""
        has_ended = not (isinstance(new, Binding) and new.is_live)
        if not (isinstance(old, Binding) and old.is_live and has_ended):
            return stored
        picks = picks_of(stored)
        if picks.pop(old.spec.target_cluster, None) is None:
            return stored
        return replace(stored, clusters=tuple(sorted(picks)), memo=memo_of(picks))

    def current_decision(
        self,
        workload: ClusterResourcePlacement,
        observed: Collection[ObservedDecision],
        stored: Decision | None,
    ) -> Decision:
        if stored is None and observed:
            picks = adopt(workload.spec.policy, observed)
            return Decision(clusters=tuple(sorted(picks)), memo=memo_of(picks))
        if (
            stored is not None and observed
        ):  # The rollout binds picks, and a scale-down spares those.
            live, picks = adopt(workload.spec.policy, observed), picks_of(stored)
            bound = {n: p._replace(bound=live[n].bound) for n, p in picks.items() if n in live}
            if picks | bound != picks:
                return replace(stored, memo=memo_of(picks | bound))
        return stored or UNDECIDED

    def decide(self, workload: ClusterResourcePlacement, previous: Decision, now: int) -> Outcome:
        policy, table = workload.spec.policy, self._table
        identity = policy.identity()
        existing = {n: pick for n, pick in picks_of(previous).items() if table.is_live(n)}
        picks = {name: pick for name, pick in existing.items() if pick.policy == identity}
        cycle = Cycle(workload, table, previous, now)
        ranking = _rank(cycle, [*user_filters(workload.kind), *self.capacity.filters(workload)])

        added: dict[str, list[int] | None]
        if policy.placement_type == "PickN":
            if (wanted := policy.number_of_clusters) is None:
                raise Misconfigured("PickN needs numberOfClusters")
            picks = keep_best(picks, min(wanted, len(picks)))
            obsolete = existing.keys() - picks.keys()
            added = dict(_pick_n(cycle, ranking, picks, obsolete, wanted - len(picks)))
            found = len(picks) + len(added)
        else:
            feasible = table.names_at(ranking.rows)
            score = [0, 0] if policy.placement_type == "PickAll" else None
            added = {name: score for name in feasible if name not in picks}
            found = len(feasible)
            wanted = found if policy.placement_type == "PickAll" else len(set(policy.cluster_names))
        for name, score in added.items():
            picks[name] = Pick(identity, name in existing and existing[name].bound, score)
        wants_more = found < wanted or policy.placement_type == "PickAll"
        lacks_capacity = wants_more and CAPACITY in ranking.removed()
        return Outcome(
            _decision(picks, found, wanted, ranking), cycle, ranking, lacks_capacity=lacks_capacity
        )

    def need(self, workload: ClusterResourcePlacement, previous: Decision) -> Need | None:
        policy = workload.spec.policy
        wanted = len(set(policy.cluster_names)) or policy.number_of_clusters
        return need_of_placement(workload, previous, wanted, workload.namespace + policy.identity())

    def eligible(self, workload: ClusterResourcePlacement, previous: Decision, now: int) -> Bits:
        cycle = Cycle(workload, self._table, previous, now)
        return _rank(cycle, user_filters(workload.kind)).feasible & ~cycle.already_chosen

    def wishes(self, cycle: FleetCycle) -> Wishes:
        policy = cycle.workload.spec.policy
        terms = policy.affinity.cluster_affinity.required.cluster_selector_terms
        return Wishes([term.label_selector for term in terms], policy.tolerations)

    def watches(self, workload: ClusterResourcePlacement, decision: Decision) -> Set[str]:
        full = decision.state == "scheduled" and workload.spec.policy.placement_type != "PickAll"
        return {_DEPARTURES} if full else self.event_types


def _only_a_heartbeat(old: MemberCluster, new: MemberCluster, now: int) -> bool:
    return (
        not eligible_until(old) < now <= eligible_until(new)
        and (old.metadata, old.spec) == (new.metadata, new.spec)
        and old.status.properties == new.status.properties
        and old.status.resource_usage == new.status.resource_usage
        and old.status.namespaces == new.status.namespaces
        and old.status.reports_namespaces == new.status.reports_namespaces
    )


def _rank(cycle: FleetCycle, last_filters: list[Filter]) -> Ranking:
    policy, kind = cycle.workload.spec.policy, cycle.workload.kind
    if policy.placement_type == "PickFixed":
        if not policy.cluster_names:
            raise Misconfigured("PickFixed needs clusterNames")
        named = cycle.table.named(policy.cluster_names)
        return run_cycle(cycle, named, [ELIGIBILITY, *last_filters], [])
    scoring = [AFFINITY, *user_prioritizers(kind)] if policy.placement_type == "PickN" else []
    own = [NAMESPACE_AFFINITY] if cycle.workload.namespaced else []
    return run_cycle(cycle, cycle.table.all, [*FILTERS, *own, *last_filters], scoring)


def _pick_n(
    cycle: FleetCycle, ranking: Ranking, picks: Picks, obsolete: Set[str], count: int
) -> Iterator[tuple[str, list[int]]]:
    """The new picks and their scores. With a spread constraint, each changes the next."""
    if count <= 0:
        return
    table, picked = cycle.table, cycle.table.named(picks)
    constraints = cycle.workload.spec.policy.topology_spread_constraints
    spreads = [Spread(table, constraint, picked) for constraint in constraints]
    rows, affinity = ranking.rows, ranking.totals
    unpicked = ~table.mask(picked)[rows]
    favoured = table.mask(table.named(obsolete))[rows]
    for _ in range(count if spreads else 1):
        topology, allowed = judge_all(spreads, rows)
        order = np.lexsort((table.rank[rows], favoured, affinity, topology))[::-1]
        winners = order[(unpicked & allowed)[order]][: 1 if spreads else count]
        if not len(winners):
            return
        for winner in winners.tolist():
            unpicked[winner] = False
            for spread in spreads:
                spread.count(rows[winner])
            yield table.names[rows[winner]], [int(topology[winner]), int(affinity[winner])]
        favoured[:] = (
            False  # Upstream's first round unschedules every obsolete pick it passes over.
        )


def _decision(picks: Picks, found: int, wanted: int, ranking: Ranking) -> Decision:
    clusters, memo = tuple(sorted(picks)), memo_of(picks)
    if found >= wanted:
        message = ranking.funnel() if not picks and not ranking.feasible else ""
        return Decision("scheduled", "SchedulingPolicyFulfilled", message, clusters, memo=memo)
    message = f"has {found} of {wanted}: {ranking.funnel()}"
    if passed_over := (ranking.feasible & ~ranking.table.named(picks)).bit_count():
        message += f", TopologySpreadConstraints removed {passed_over}"
    return Decision(
        "partial" if picks else "unschedulable",
        "SchedulingPolicyUnfulfilled",
        message,
        clusters,
        unscheduled=wanted - found,
        memo=memo,
    )

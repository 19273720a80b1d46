"""How a Placement is decided."""

from __future__ import annotations

from collections.abc import Callable, Collection, Set
from typing import Any

from msgspec.structs import replace

from distq.framework.capacity import CAPACITY, Capacity, Need, Usage, need_of_placement
from distq.framework.cycle import Cycle, Ranking, best, run_cycle
from distq.framework.extensions import user_filters, user_prioritizers
from distq.framework.profile import Outcome, Profile, Wishes
from distq.framework.table import Bits, Table
from distq.model.decision import UNDECIDED, Decision, Misconfigured, State
from distq.model.resource import ObservedDecision, Resource
from distq.model.selector import Selector
from distq.profiles.ocm.api import (
    AddOnPlacementScore,
    ManagedCluster,
    ManagedClusterSet,
    ManagedClusterSetBinding,
    Placement,
    PlacementDecision,
)
from distq.profiles.ocm.cel.selectors import CelSelectors, CelUnavailable
from distq.profiles.ocm.filters import OcmCycle, first_expiry, make_filters
from distq.profiles.ocm.groups import make_groups
from distq.profiles.ocm.prioritizers import Prioritizers
from distq.profiles.ocm.relabelling import Relabelling
from distq.profiles.ocm.sets import NO_CANDIDATES, ClusterSets

_MEMBERSHIP, _SCORES = "ocm membership", "ocm scores"
_LABELS = "ocm labels"
"""Any of a cluster's labels. Each one is also an event type of its own, with its key after this."""


class Ocm(Profile[Placement]):
    """A decision's memo holds its ``groups``, the time it was made ``at``, and its ``basis``."""

    name = "ocm"
    tracks_all = True
    kinds = (
        Placement,
        PlacementDecision,
        ManagedCluster,
        ManagedClusterSet,
        ManagedClusterSetBinding,
        AddOnPlacementScore,
    )
    event_types = frozenset({_MEMBERSHIP, _SCORES, _LABELS})

    def __init__(self, usage: Usage) -> None:
        self._table: Table[ManagedCluster] = Table()
        self.capacity: Capacity[ManagedCluster] = Capacity(ManagedCluster.kind, self._table, usage)
        self._sets = ClusterSets(self._table)
        self._prioritizers = Prioritizers(self._table)
        self._cel = CelSelectors(self._table, self._prioritizers.add_ons.get)
        self._filters = make_filters(self._cel)

    def put(self, old: Resource | None, new: Resource | None, now: int) -> Set[str]:
        match resource := new or old:
            case AddOnPlacementScore():
                self._prioritizers.add_ons.put(resource, new is not None)
                self._cel.scores_changed(resource.namespace)
                return {_SCORES}
            case ManagedClusterSet():
                self._sets.put_set(resource, new is not None)
            case ManagedClusterSetBinding():
                self._sets.put_binding(resource, new is not None)
            case ManagedCluster():
                self._table.change(old, new)
                if isinstance(old, ManagedCluster) and isinstance(new, ManagedCluster):
                    return _touched(old, new)
        return {_MEMBERSHIP}

    def current_decision(
        self, workload: Placement, observed: Collection[ObservedDecision], stored: Decision | None
    ) -> Decision:
        if stored is None and observed:
            return Decision(clusters=tuple(sorted(set(_decided(observed)))))
        return stored or UNDECIDED

    def track(
        self, key: str, observed: Collection[ObservedDecision], stored: Decision | None
    ) -> None:
        self._prioritizers.balance.track(key, stored.clusters if stored else _decided(observed))

    def decide(self, workload: Placement, previous: Decision, now: int) -> Outcome:
        spec, table = workload.spec, self._table
        wanted = spec.number_of_clusters
        if (wanted or 0) < 0:
            raise Misconfigured("numberOfClusters cannot be negative")
        cycle = Cycle(workload, table, previous, now)
        candidates, no_candidates = self._sets.candidates(workload)
        try:
            ranking = self._rank(cycle, candidates)
        except CelUnavailable:
            raise
        except Misconfigured as error:  # Upstream then withdraws the existing decisions.
            reason = no_candidates or "NoManagedClusterMatched"
            return Outcome(Decision("misconfigured", reason, str(error), memo={"groups": []}))

        rows = ranking.rows
        if wanted is not None:
            rows = rows[best(wanted, ranking.totals, table.rank.take(rows), len(table.names))]
        chosen = tuple(sorted(table.names_at(rows)))
        missing = 0 if wanted is None else wanted - len(chosen)
        state, reason, message = _judge(ranking, no_candidates, len(chosen), wanted)
        groups, problem = make_groups(table, spec.decision_strategy.group_strategy, chosen)
        if problem:
            state, message = "misconfigured", problem
            chosen = tuple(sorted(name for group in groups for name in group["clusters"]))

        memo: dict[str, Any] = {"groups": groups, "at": now}
        decision = Decision(
            state,
            reason,
            message,
            chosen,
            unscheduled=missing,
            recheck_at=first_expiry(cycle, chosen),
            memo=memo,
        )
        if reason == "AllManagedClusterSetsEmpty":
            names = ",".join(self._sets.usable(workload))
            words = f"All ManagedClusterSets [{names}] have no member ManagedCluster"
            decision = replace(decision, upstream_message=words)
        after, expiry = ranking, first_expiry(cycle, previous.clusters)
        insufficient = ranking.filtered[-1][0] == CAPACITY and CAPACITY in ranking.removed()
        if insufficient or (previous.clusters and not set(chosen).issuperset(previous.clusters)):
            # Room drifts, and a dropped cluster may have been feasible only as it was chosen.
            after = self._rank(Cycle(workload, table, decision, now), candidates, drifting=False)
        memo["basis"] = _basis(workload, after, no_candidates)
        details = {"groups": groups, "requeueAfter": expiry and (expiry - now) / 1000}
        lacks_capacity = insufficient and (wanted is None or missing > 0)
        return Outcome(decision, cycle, ranking, details, lacks_capacity)

    def need(self, workload: Placement, previous: Decision) -> Need | None:
        choice = workload.namespace + replace(workload.spec, number_of_clusters=None).digest()
        return need_of_placement(workload, previous, workload.spec.number_of_clusters, choice)

    def eligible(self, workload: Placement, previous: Decision, now: int) -> Bits:
        cycle, (candidates, _) = (
            Cycle(workload, self._table, previous, now),
            self._sets.candidates(workload),
        )
        return self._rank(cycle, candidates, drifting=False).feasible & ~cycle.already_chosen

    def wishes(self, cycle: OcmCycle) -> Wishes:
        spec = cycle.workload.spec
        selectors = (term.required_cluster_selector.label_selector for term in spec.predicates)
        return Wishes([s or Selector() for s in selectors], spec.tolerations, ["PreferNoSelect"])

    def watches(self, workload: Placement, decision: Decision) -> Set[str]:
        spec = workload.spec
        if spec.cel_expressions or user_filters(workload.kind) or user_prioritizers(workload.kind):
            return self.event_types
        selectors = [term.required_cluster_selector for term in spec.predicates]
        groups = spec.decision_strategy.group_strategy.decision_groups
        selectors += [group.group_cluster_selector for group in groups]
        keys = [key for s in selectors if s.label_selector for key in s.label_selector.label_keys()]
        labels = {f"{_LABELS} {key}" for key in (*keys, *self._sets.label_keys(workload))}
        return labels | (
            {_MEMBERSHIP, _SCORES} if spec.prioritizer_policy.configurations else {_MEMBERSHIP}
        )

    def untouched_by(self, old: Resource, new: Resource) -> Callable[[Any], bool] | None:
        if not (isinstance(old, ManagedCluster) and isinstance(new, ManagedCluster)):
            return None
        kind, event_types = Placement.kind, _touched(old, new)
        if event_types & {_MEMBERSHIP, _SCORES} or user_filters(kind) or user_prioritizers(kind):
            return None
        return Relabelling(old, new, self._sets).leaves_alone

    def outdated(self, workload: Placement, decision: Decision, now: int) -> bool:
        # Deciding again would not do: Balance drifts with every other decision. So compare what
        # else went in, as of the decision's own time, which keeps expiring scores out of it.
        cycle = Cycle(workload, self._table, decision, decision.memo["at"])
        candidates, no_candidates = self._sets.candidates(workload)
        ranking = self._rank(cycle, candidates, drifting=False)
        if _basis(workload, ranking, no_candidates) != decision.memo["basis"]:
            return True
        strategy = workload.spec.decision_strategy.group_strategy
        return first_expiry(cycle, decision.clusters) != decision.recheck_at or (
            bool(strategy.decision_groups)
            and make_groups(self._table, strategy, decision.clusters)[0] != decision.memo["groups"]
        )

    def _rank(self, cycle: OcmCycle, candidates: Bits, *, drifting: bool = True) -> Ranking:
        plugins = self._prioritizers.of(cycle.workload)
        filters = self._filters + user_filters(Placement.kind)
        if drifting:
            filters += self.capacity.filters(cycle.workload)
        else:
            plugins = [plugin for plugin in plugins if not plugin.drifts]
        return run_cycle(cycle, candidates, filters, plugins)


def _decided(observed: Collection[ObservedDecision]) -> list[str]:
    pages = (record for record in observed if isinstance(record, PlacementDecision))
    return [decision.cluster_name for page in pages for decision in page.status.decisions]


def _touched(old: ManagedCluster, new: ManagedCluster) -> set[str]:
    if (
        replace(old.metadata, labels=new.labels) != new.metadata
        or old.spec != new.spec
        or old.status.cluster_claims != new.status.cluster_claims
    ):
        return {_MEMBERSHIP}
    labels = {f"{_LABELS} {key}" for key, _ in old.labels.items() ^ new.labels.items()}
    return (
        labels
        | ({_LABELS} if labels else set())
        | ({_SCORES} if old.status != new.status else set())
    )


def _judge(
    ranking: Ranking, no_candidates: str | None, chosen: int, wanted: int | None
) -> tuple[State, str, str]:
    if not chosen:
        reason = no_candidates or "NoManagedClusterMatched"
        if wanted == 0:
            return "scheduled", reason, "it asks for no cluster"
        return "unschedulable", reason, NO_CANDIDATES.get(reason) or ranking.funnel()
    if wanted is not None and chosen < wanted:
        return (
            "partial",
            "NotAllDecisionsScheduled",
            f"has {chosen} of {wanted}: {ranking.funnel()}",
        )
    return "scheduled", "AllDecisionsScheduled", ""


def _basis(placement: Placement, ranking: Ranking, no_candidates: str | None) -> str:
    """Stands for the feasible clusters and, where there is a choice, their stable scores."""
    wanted = placement.spec.number_of_clusters
    totals = None
    for plugin, scores in (
        ranking.scored if wanted is not None and wanted < len(ranking.rows) else ()
    ):
        if not plugin.drifts:
            totals = plugin.weight * scores if totals is None else totals + plugin.weight * scores
    return no_candidates or str(ranking.table.fingerprint(ranking.rows, totals))

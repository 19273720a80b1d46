"""Spread constraints: which of the feasible clusters share the replicas."""

from __future__ import annotations

import numpy as np

from distq.profiles.karmada.api import FIELD, Placement, SpreadConstraint
from distq.profiles.karmada.offers import Offers
from distq.profiles.karmada.plugins import InsufficientCapacity, KarmadaCycle, Unschedulable
from distq.profiles.karmada.regions import Region, best_regions

_PER_REPLICA = 1000  # In a region's weight, capacity always outweighs score.
_ERROR = "SchedulerError"


def select(cycle: KarmadaCycle, offers: Offers) -> Offers:
    placement = cycle.placement
    if not placement.spread_constraints or _weights_are_fixed(placement):
        return offers
    by_field = {c.spread_by_field: c for c in placement.spread_constraints}
    if "region" in by_field:
        clusters = by_field.get("cluster", SpreadConstraint())
        selected = _by_region(cycle, offers, by_field["region"], clusters)
    elif "cluster" in by_field:
        selected = _by_cluster(cycle, offers, by_field["cluster"])
    else:
        raise _error(
            "spreadConstraints need one on cluster or region",
            "just support cluster and region spread constraint",
        )
    if not len(selected):
        upstream = "failed to assign replicas: no clusters available to schedule"
        raise Unschedulable("spreadConstraints with no maxGroups select nothing", upstream, _ERROR)
    return selected


def _weights_are_fixed(placement: Placement) -> bool:
    scheduling = placement.replica_scheduling
    if not placement.divided or scheduling.replica_division_preference != "Weighted":
        return False
    weights = scheduling.weight_preference
    return weights is None or (bool(weights.static_weight_list) and not weights.dynamic_weight)


def _error(message: str, upstream: str, kind: type[Unschedulable] = Unschedulable) -> Unschedulable:
    return kind(message, f"failed to select clusters: {upstream}", _ERROR)


def _too_few(what: str, found: int, wanted: int) -> Unschedulable:
    noun = "region" if what == "regions" else what
    return _error(
        f"it must spread over {wanted} {what}, of {found} feasible",
        f"the number of feasible {noun} is less than spreadConstraint.MinGroups",
    )


def _by_cluster(cycle: KarmadaCycle, offers: Offers, constraint: SpreadConstraint) -> Offers:
    if len(offers) < constraint.min_groups:
        raise _too_few("clusters", len(offers), constraint.min_groups)
    order, count = np.arange(len(offers)), min(len(offers), constraint.max_groups)
    taken, spare = order[:count], order[count:]
    if cycle.placement.divided and count:
        available, replicas = offers.available, 1 if cycle.in_sets else cycle.workload.spec.replicas
        for slot in reversed(range(count if len(spare) else 0)):
            if available[taken].sum() >= replicas:
                break
            largest = available[spare].argmax()
            if available[spare[largest]] > available[taken[slot]]:
                taken[slot], spare[largest] = spare[largest], taken[slot]
        if (total := available[taken].sum()) < replicas:
            message = (
                f"the {count} clusters that it may spread over fit {total} of {replicas} replicas"
            )
            message = "no cluster fits all its components" if cycle.in_sets else message
            upstream = f"no enough resource when selecting {count} clusters"
            raise _error(message, upstream, InsufficientCapacity)
    return offers[taken]


def _by_region(
    cycle: KarmadaCycle, offers: Offers, regions: SpreadConstraint, clusters: SpreadConstraint
) -> Offers:
    found = []
    for name, bits in cycle.table.values((FIELD, "region")).items():
        members = cycle.table.mask(bits)[offers.rows].nonzero()[0]
        if len(members):
            weight = _weight(cycle, offers[members], regions.min_groups, clusters.min_groups)
            found.append(Region(name, weight, members))
    if len(found) < regions.min_groups:
        raise _too_few("regions", len(found), regions.min_groups)
    chosen = best_regions(found, regions.min_groups, regions.max_groups, clusters.min_groups)
    if not chosen:
        message = (
            f"no {regions.max_groups} regions have the {clusters.min_groups} clusters it needs"
        )
        upstream = "the number of clusters is less than the cluster spreadConstraint.MinGroups"
        raise _error(message, upstream)
    firsts = np.array([region.members[0] for region in chosen])
    others = np.sort(np.concatenate([region.members[1:] for region in chosen]))
    return offers[np.concatenate([firsts, others[: max(clusters.max_groups - len(firsts), 0)]])]


def _weight(cycle: KarmadaCycle, offers: Offers, min_regions: int, min_clusters: int) -> int:
    replicas = cycle.workload.spec.replicas
    if not cycle.placement.divided:
        scores = offers.score[offers.available >= replicas]
        return _PER_REPLICA * len(scores) + int(scores.sum()) // max(len(scores), 1)
    share = -(-replicas // max(min_regions, 1))
    running = offers.available.cumsum()
    enough = int(running.searchsorted(share)) + 1
    count = min(max(enough, min_regions, min_clusters), len(offers))
    mean_score = int(offers.score[:count].sum()) // count
    return _PER_REPLICA * min(int(running[count - 1]), share) + mean_score

"""How many replicas each selected cluster gets."""

from __future__ import annotations

import numpy as np

from distq.model.decision import Misconfigured
from distq.profiles.karmada.api import WeightPreference
from distq.profiles.karmada.offers import Numbers, Offers
from distq.profiles.karmada.plugins import InsufficientCapacity, KarmadaCycle, affine
from distq.profiles.karmada.webster import share


def assign(cycle: KarmadaCycle, offers: Offers) -> dict[str, int]:
    spec = cycle.workload.spec
    if not spec.has_replicas:
        return dict.fromkeys(cycle.table.names_at(offers.rows), 0)
    if cycle.overflow:
        counts = _tier_by_tier(cycle, offers, spec.replicas)
    else:
        counts = _divide(cycle, offers, spec.replicas)
    used = counts > 0
    return dict(zip(cycle.table.names_at(offers.rows[used]), counts[used].tolist(), strict=True))


def _insufficient(found: int, wanted: int, step: str = "") -> InsufficientCapacity:
    doing, figure = (f"failed to {step}: ", f"{found} ") if step else ("", "")
    return InsufficientCapacity(
        f"its clusters have room for {found} of {wanted} replicas",
        f"failed to assign replicas: {doing}"
        f"Clusters available replicas {figure}are not enough to schedule.",
    )


def _tier_by_tier(cycle: KarmadaCycle, offers: Offers, replicas: int) -> Numbers:
    counts, left = np.zeros(len(offers), np.int64), replicas
    for tier in np.unique(offers.tier):
        members = offers.tier == tier
        here = min(left, int(offers.available[members].sum()))
        counts[members] = _divide(cycle, offers[members], here)
        if not (left := left - here):
            return counts
    raise _insufficient(replicas - left, replicas)


def _divide(cycle: KarmadaCycle, offers: Offers, replicas: int) -> Numbers:
    scheduling = cycle.placement.replica_scheduling
    preference = scheduling.weight_preference or WeightPreference()
    if not cycle.placement.divided:
        return np.full(len(offers), replicas)
    if not scheduling.replica_division_preference:
        raise Misconfigured("Divided needs a replicaDivisionPreference: Weighted or Aggregated")
    aggregated = scheduling.replica_division_preference == "Aggregated"
    if aggregated or preference.dynamic_weight:
        return _by_capacity(cycle, offers, replicas, aggregated)

    weights = np.zeros(len(offers), np.int64)
    for entry in preference.static_weight_list:
        matches = cycle.table.mask(affine(cycle.table, entry.target_cluster))[offers.rows]
        weights = np.maximum(weights, matches * np.int64(entry.weight))
    return share(replicas, weights if weights.any() else weights + 1, _tie_break(cycle, offers))


def _by_capacity(cycle: KarmadaCycle, offers: Offers, replicas: int, aggregated: bool) -> Numbers:
    placed, nothing = int(offers.previous.sum()), np.zeros(len(offers), np.int64)
    order = np.arange(len(offers))
    if cycle.fresh:
        kept, weights = nothing, offers.available
    elif placed == replicas:
        return offers.previous
    elif placed > replicas:
        kept, weights = nothing, offers.previous
        listed = {name: position for position, name in enumerate(cycle.previous.replicas)}
        holders = weights.nonzero()[0]
        order[holders] = [listed[name] for name in cycle.table.names_at(offers.rows[holders])]
    else:
        kept, weights = offers.previous, offers.free
    seats = replicas - int(kept.sum())
    if weights.sum() < seats:
        step = "do fresh scale" if cycle.fresh else "scale up"
        raise _insufficient(int(weights.sum()), seats, step)
    if aggregated:  # As few clusters as will do, starting with those that have replicas.
        ranked = np.lexsort((order, -weights, kept == 0))
        needed = int(weights[ranked].cumsum().searchsorted(seats)) + 1
        weights = weights.copy()
        weights[ranked[needed:]] = 0
    return kept + share(seats, weights, _tie_break(cycle, offers))


def _tie_break(cycle: KarmadaCycle, offers: Offers) -> Numbers:
    """By name, but backwards for half of all resources, so that spare replicas do not pile up."""
    uid, rank = cycle.workload.spec.resource.uid, cycle.table.rank[offers.rows]
    # The low bit of a 32-bit FNV-1a hash: its odd seed, flipped by every odd byte.
    odd_hash = sum(uid.encode()) % 2 == 0
    return -rank if uid and odd_hash else rank

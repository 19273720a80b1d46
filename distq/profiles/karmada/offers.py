"""What each feasible cluster can offer a binding, in Karmada's order of preference."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distq.framework.capacity import PLENTY
from distq.framework.cycle import Ranking, Scores
from distq.framework.table import Rows
from distq.model.quantity import PODS, UNIT
from distq.profiles.karmada import nodes
from distq.profiles.karmada.api import KarmadaCluster
from distq.profiles.karmada.plugins import KarmadaCycle, affine

Numbers = NDArray[np.int64]

_UNLIMITED = 2**31 - 1


@dataclass(slots=True)
class Offers:
    """Parallel arrays, with one position for each cluster."""

    rows: Rows
    tier: Numbers
    """0 for the affinity term itself, then 1 and up for its overflow affinities."""
    score: Scores
    free: Numbers
    """How many more replicas fit."""
    previous: Numbers
    """How many it has of this binding already."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, at: Any) -> Offers:
        return Offers(
            self.rows[at], self.tier[at], self.score[at], self.free[at], self.previous[at]
        )

    @property
    def available(self) -> Numbers:
        return self.free + self.previous


def make_offers(cycle: KarmadaCycle, ranking: Ranking) -> Offers:
    table, rows = cycle.table, ranking.rows
    tier = np.zeros(len(rows), np.int64)
    if cycle.overflow:
        for number, affinity in reversed(list(enumerate((cycle.term, *cycle.overflow)))):
            tier[table.mask(affine(table, affinity))[rows]] = number
    previous = np.zeros(len(table.names), np.int64)
    for name, replicas in cycle.previous.replicas.items():
        if name in table.row_of:
            previous[table.row_of[name]] = replicas
    offers = Offers(rows, tier, ranking.totals, _free_replicas(cycle, rows), previous[rows])
    return offers[np.lexsort((table.rank[rows], -offers.available, -offers.score, tier))]


def _free_replicas(cycle: KarmadaCycle, rows: Rows) -> Numbers:
    binding, replicas = cycle.workload, np.full(len(rows), _UNLIMITED)
    if cycle.in_sets:
        return np.array([_free_sets(cycle, cycle.table.at(row)) for row in rows.tolist()], np.int64)
    if not (binding.spec.replicas or binding.spec.components):
        return replicas
    footprint = binding.footprint()
    for resource, amount in footprint.items():
        free = cycle.capacity.free(resource, unlisted=0)[rows]
        replicas = np.minimum(replicas, free // min(amount, PLENTY + 1))
    placement = cycle.placement
    is_read = placement.heeds_capacity or placement.spread_constraints or cycle.overflow
    if binding.spec.replica_requirements is not None and is_read:
        modelled = cycle.table.column("has models", lambda c: c.nodes is not None, np.bool_)
        for at in (modelled[rows] & (replicas > 0)).nonzero()[0].tolist():
            left = _nodes_left(cycle, cycle.table.at(rows[at]))
            replicas[at] = min(int(replicas[at]), nodes.copies(left, tuple(footprint.items())))
    return replicas


def _free_sets(cycle: KarmadaCycle, cluster: KarmadaCluster) -> int:
    each, taken = cycle.workload.footprint_of_set() or {PODS: UNIT}, cycle.capacity.taken(cluster)
    count = min(
        (amounts.get(name, 0) - taken.get(name, 0)) // amount
        for amounts in (cluster.unallocated, cluster.limits)
        for name, amount in each.items()
    )
    if count <= 0 or cluster.nodes is None:
        return min(max(count, 0), _UNLIMITED)
    components = [
        (component.replicas, tuple(component.replica_requirements.footprint().items()))
        for component in cycle.workload.spec.components
    ]
    return nodes.sets(_nodes_left(cycle, cluster), components, min(count, _UNLIMITED))


def _nodes_left(cycle: KarmadaCycle, cluster: KarmadaCluster) -> nodes.Nodes:
    return nodes.beside(cluster.nodes or (), cycle.capacity.taken(cluster))

"""What each feasible cluster can offer a binding, in Karmada's order of preference."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distq.dialects.karmada.api import KarmadaCluster
from distq.dialects.karmada.plugins import KarmadaCycle, affine
from distq.model.quantity import PODS, Quantity
from distq.scheduler.cycle import Ranking, Scores
from distq.scheduler.table import Rows

Numbers = NDArray[np.int64]

_UNLIMITED = 2**31 - 1
_LARGEST = 2**63 - 1


@dataclass(frozen=True, slots=True)
class Offers:
    """Parallel arrays, with one position for each cluster."""

    rows: Rows
    tier: Numbers
    """0 for the affinity term itself, then 1 and up for its overflow affinities."""
    score: Scores
    room: Numbers
    """How many more replicas fit."""
    previous: Numbers
    """How many it has of this binding already."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, at: Any) -> Offers:
        return Offers(
            self.rows[at], self.tier[at], self.score[at], self.room[at], self.previous[at]
        )

    @property
    def available(self) -> Numbers:
        return self.room + self.previous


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
    offers = Offers(rows, tier, ranking.totals, _room(cycle, rows), previous[rows])
    return offers[np.lexsort((table.rank[rows], -offers.available, -offers.score, tier))]


def _room(cycle: KarmadaCycle, rows: Rows) -> Numbers:
    spec = cycle.workload.spec
    room = np.full(len(rows), _UNLIMITED)
    if spec.replicas == 0:
        return room
    requests = spec.replica_requirements.resource_request if spec.replica_requirements else {}
    asked = [(name, _whole(name, quantity.nanos)) for name, quantity in requests.items()]
    for name, amount in [(PODS, 1), *asked]:
        if amount > 0:
            free = cycle.table.column(("free", name), partial(_free, name), np.int64)
            room = np.minimum(room, free[rows] // amount)
    return room


def _free(resource: str, cluster: KarmadaCluster) -> int:
    summary, nothing = cluster.status.resource_summary, Quantity(0, 0.0)
    allocatable, allocated, allocating = (
        amounts.get(resource, nothing).nanos
        for amounts in (summary.allocatable, summary.allocated, summary.allocating)
    )
    return _whole(resource, max(allocatable - allocated - allocating, 0))


def _whole(resource: str, nanos: int) -> int:
    """Upstream counts cpu in thousandths and all else in units, rounding up."""
    return min(-(-nanos // (10**6 if resource == "cpu" else 10**9)), _LARGEST)

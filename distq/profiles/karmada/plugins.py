"""Karmada's filters and its locality score."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from distq.framework.capacity import Capacity
from distq.framework.cycle import MAX_SCORE, Cycle, Filter, Prioritizer, Scores
from distq.framework.plugins.selectors import matching
from distq.framework.plugins.taints import untolerated
from distq.framework.table import Bits, Rows, Table
from distq.model.decision import Misconfigured
from distq.profiles.karmada.api import (
    API,
    EVERY_API,
    FIELD,
    AffinityTerm,
    ClusterAffinity,
    KarmadaCluster,
    Placement,
    ResourceBinding,
)

EFFECTS = ("NoSchedule", "NoExecute")
_FIELDS = ("provider", "region", "zone")


@dataclass(slots=True)
class KarmadaCycle(Cycle[ResourceBinding, KarmadaCluster]):
    """One try at one affinity term."""

    capacity: Capacity[KarmadaCluster]
    placement: Placement
    term: AffinityTerm
    fresh: bool
    """A reschedule was asked for, so the previous division is not kept."""
    in_sets: bool
    """Room is counted in sets of all its components, of which it needs one."""

    @property
    def overflow(self) -> tuple[ClusterAffinity, ...]:
        return self.term.overflow_affinities if self.workload.spec.is_workload else ()


class Unschedulable(Exception):
    """This term cannot be met by the clusters as they are."""

    def __init__(self, message: str, upstream: str, reason: str = "Unschedulable") -> None:
        super().__init__(message)
        self.upstream, self.reason = upstream, reason


class InsufficientCapacity(Unschedulable):
    """The placement could be met if the clusters had more room."""


def affine(table: Table[KarmadaCluster], affinity: ClusterAffinity) -> Bits:
    bits = matching(table, affinity.label_selector) & ~table.named(affinity.exclude)
    if affinity.cluster_names:
        bits &= table.named(affinity.cluster_names)
    for requirement in affinity.field_selector.match_expressions:
        if requirement.key not in _FIELDS or requirement.operator not in ("In", "NotIn"):
            raise Misconfigured("a fieldSelector takes In or NotIn, on provider, region or zone")
        listed = table.where((FIELD, requirement.key), *requirement.values)
        bits &= listed if requirement.operator == "In" else ~listed
    return bits


def api_enablement(cycle: KarmadaCycle, candidates: Bits) -> Bits:
    resource = cycle.workload.spec.resource
    serving = cycle.table.where(API, (resource.api_version, resource.kind), EVERY_API)
    return serving | cycle.already_chosen


def taint_toleration(cycle: KarmadaCycle, candidates: Bits) -> Bits:
    tolerations = cycle.placement.cluster_tolerations
    return ~untolerated(cycle.table, tolerations, EFFECTS) | cycle.already_chosen


def cluster_affinity(cycle: KarmadaCycle, candidates: Bits) -> Bits:
    bits = 0
    for affinity in (cycle.term, *cycle.overflow):
        bits |= affine(cycle.table, affinity)
    return bits


def spread_constraint(cycle: KarmadaCycle, candidates: Bits) -> Bits:
    for constraint in cycle.placement.spread_constraints:
        if constraint.spread_by_field in _FIELDS:
            candidates &= cycle.table.having((FIELD, constraint.spread_by_field))
    return candidates


def cluster_eviction(cycle: KarmadaCycle, candidates: Bits) -> Bits:
    return ~cycle.table.named(t.from_cluster for t in cycle.workload.spec.graceful_eviction_tasks)


def cluster_locality(cycle: KarmadaCycle, rows: Rows) -> Scores:
    return cycle.table.mask(cycle.already_chosen)[rows] * np.int64(MAX_SCORE)


FILTERS = (
    Filter("APIEnablement", api_enablement),
    Filter("TaintToleration", taint_toleration),
    Filter("ClusterAffinity", cluster_affinity),
    Filter("SpreadConstraint", spread_constraint),
    Filter("ClusterEviction", cluster_eviction),
)
LOCALITY = Prioritizer("ClusterLocality", cluster_locality)

"""OCM's two filters: Predicate and TaintToleration."""

from __future__ import annotations

from functools import partial

import numpy as np

from distq.framework.cycle import Cycle, Filter
from distq.framework.plugins.selectors import matching
from distq.framework.table import Bits, Table
from distq.model.decision import Misconfigured
from distq.model.taint import TAINT, Taint, Toleration
from distq.profiles.ocm.api import CLAIM, ClusterSelector, ManagedCluster, Placement
from distq.profiles.ocm.cel.selectors import CelSelectors

OcmCycle = Cycle[Placement, ManagedCluster]

_LONG_AGO = -(2**53)  # A taint with no timeAdded is older than any toleration.


def selected(table: Table[ManagedCluster], selector: ClusterSelector) -> Bits:
    bits = table.all
    if selector.label_selector is not None:
        bits &= matching(table, selector.label_selector)
    if selector.claim_selector is not None:
        bits &= matching(table, selector.claim_selector, CLAIM)
    return bits


def predicate(cel: CelSelectors, cycle: OcmCycle, candidates: Bits) -> Bits:
    predicates = cycle.workload.spec.predicates
    bits = 0 if predicates else candidates
    for term in predicates:
        matches = selected(cycle.table, selector := term.required_cluster_selector)
        for expression in selector.cel_selector.cel_expressions:
            expressions = cycle.workload.spec.cel_expressions
            matches = cel.matching(expression, matches & candidates & ~bits, expressions)
        bits |= matches
    return bits


def taint_toleration(cycle: OcmCycle, candidates: Bits) -> Bits:
    tolerations = cycle.workload.spec.tolerations
    if (tolerations and _can_expire(tolerations)) or (
        cycle.previous.clusters and _has_taint_for_new(cycle.table)
    ):
        return _untainted(cycle, candidates)
    return cycle.table.remembered(("untainted", tolerations), lambda t, _: _untainted(cycle, t.all))


def _has_taint_for_new(table: Table[ManagedCluster]) -> bool:
    return any(taint.effect == "NoSelectIfNew" for taint in table.values(TAINT))


def _can_expire(tolerations: tuple[Toleration, ...]) -> bool:
    return any(toleration.toleration_seconds is not None for toleration in tolerations)


def _untainted(cycle: OcmCycle, candidates: Bits) -> Bits:
    for toleration in cycle.workload.spec.tolerations:
        if not toleration.key and toleration.operator != "Exists":
            raise Misconfigured("a toleration with no key needs the operator Exists")
        if toleration.operator == "Exists" and toleration.value:
            raise Misconfigured("a toleration with the operator Exists takes no value")
    for taint, tainted in cycle.table.values(TAINT).items():
        if taint.effect == "PreferNoSelect" or not tainted & candidates:
            continue
        if taint.effect == "NoSelectIfNew":
            tainted &= ~cycle.already_chosen
        candidates &= ~tainted | _tolerated(cycle, taint)
    return candidates


def _tolerated(cycle: OcmCycle, taint: Taint) -> Bits:
    """The clusters on which this taint, if they have it, is tolerated now."""
    spans = [t.toleration_seconds for t in cycle.workload.spec.tolerations if t.matches(taint)]
    if not spans or None in spans:
        return cycle.table.all if spans else 0
    added = cycle.table.column(("added", taint), partial(_first_added, taint), np.int64)
    return cycle.table.bits(added > cycle.now - 1000 * max(span or 0 for span in spans))


def _first_added(taint: Taint, cluster: ManagedCluster) -> int:
    return min((_added(t) for t in cluster.spec.taints if t.facet == taint.facet), default=0)


def _added(taint: Taint) -> int:
    return _LONG_AGO if taint.time_added is None else taint.time_added


def first_expiry(cycle: OcmCycle, chosen: tuple[str, ...]) -> int | None:
    """When the first toleration runs out that keeps one of these clusters in the running."""
    tolerations = cycle.workload.spec.tolerations
    if not (tolerations and chosen and _can_expire(tolerations)):
        return None
    table, expiries = cycle.table, [float("inf")]
    for row in table.rows(table.named(chosen) & table.having(TAINT)).tolist():
        ends = [
            _tolerated_until(taint, tolerations, cycle.now)
            for taint in table.at(row).spec.taints
            if taint.effect not in ("PreferNoSelect", "NoSelectIfNew")
        ]
        if all(end > cycle.now for end in ends):
            expiries += ends
    return int(min(expiries)) if min(expiries) < float("inf") else None


def _tolerated_until(taint: Taint, tolerations: tuple[Toleration, ...], now: int) -> float:
    """The first toleration that still holds sets the end, not the longest."""
    for toleration in tolerations:
        if toleration.matches(taint):
            span = toleration.toleration_seconds
            end = float("inf") if span is None else _added(taint) + 1000 * span
            if end > now:
                return end
    return now


def make_filters(cel: CelSelectors) -> list[Filter]:
    return [
        Filter("Predicate", partial(predicate, cel)),
        Filter("TaintToleration", taint_toleration),
    ]

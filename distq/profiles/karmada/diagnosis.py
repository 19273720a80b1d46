"""Why no cluster fits, in the form that Karmada's users and their alerts know."""

from __future__ import annotations

from collections import Counter

from distq.framework.cycle import Ranking
from distq.profiles.karmada.affinity import AFFINITY, ANTI_AFFINITY
from distq.profiles.karmada.api import FIELD, KarmadaCluster, Placement
from distq.profiles.karmada.plugins import EFFECTS

_REASONS = {
    "APIEnablement": "cluster(s) did not have the API resource",
    "ClusterAffinity": "cluster(s) did not match the placement cluster affinity constraint",
    "ClusterEviction": "cluster(s) is in the process of eviction",
    AFFINITY: "ResourceBinding with the same affinity group does not target this cluster",
    ANTI_AFFINITY: "cluster already has workload with the same anti-affinity group",
}
_PROPERTIES = {"provider": "provider", "region": "region", "zone": "zones"}


def diagnosis(placement: Placement, ranking: Ranking) -> str:
    table, before, reasons = ranking.table, ranking.candidates, Counter[str]()
    for name, left in ranking.filtered:
        removed, before = before & ~left, left
        if name in ("TaintToleration", "SpreadConstraint"):
            clusters = map(table.at, table.rows(removed).tolist())
            reason = _taint if name == "TaintToleration" else _missing_property
            reasons.update(reason(placement, cluster) for cluster in clusters)
        elif removed:
            reasons[_REASONS.get(name, f"cluster(s) did not pass {name}")] += removed.bit_count()
    counted = ", ".join(sorted(f"{count} {reason}" for reason, count in reasons.items()))
    return f"0/{table.all.bit_count()} clusters are available: {counted or 'no cluster exists'}."


def _taint(placement: Placement, cluster: KarmadaCluster) -> str:
    taint = next(
        taint
        for taint in cluster.spec.taints
        if taint.effect in EFFECTS
        if not any(toleration.matches(taint) for toleration in placement.cluster_tolerations)
    )
    value = f"={taint.value}" if taint.value else ""
    return f"cluster(s) had untolerated taint {{{taint.key}{value}:{taint.effect}}}"


def _missing_property(placement: Placement, cluster: KarmadaCluster) -> str:
    has = {facet for facet, _ in cluster.facets()}
    fields = (constraint.spread_by_field for constraint in placement.spread_constraints)
    missing = next(field for field in fields if field in _PROPERTIES and (FIELD, field) not in has)
    return f"cluster(s) did not have {_PROPERTIES[missing]} property"

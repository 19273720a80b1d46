"""KubeFleet's filters and its affinity score."""

from __future__ import annotations

import numpy as np

from distq.framework.cycle import Cycle, Filter, Prioritizer, Scores
from distq.framework.plugins.selectors import matching
from distq.framework.plugins.taints import untolerated
from distq.framework.table import Bits, Rows
from distq.profiles.fleet.api import (
    NAMESPACE,
    REPORTS_NAMESPACES,
    ClusterResourcePlacement,
    MemberCluster,
)
from distq.profiles.fleet.properties import normalized, satisfying

FleetCycle = Cycle[ClusterResourcePlacement, MemberCluster]

_GRACE_MS = 300_000
_NEVER_ELIGIBLE = -(2**62)


def eligible_until(cluster: MemberCluster) -> int:
    """The last moment at which the cluster may be picked, unless its agent reports again."""
    agent = next((a for a in cluster.status.agent_status if a.type == "MemberAgent"), None)
    if cluster.deleting or agent is None or agent.last_received_heartbeat is None:
        return _NEVER_ELIGIBLE
    conditions = {condition.type: condition for condition in reversed(agent.conditions)}
    joined, healthy = conditions.get("Joined"), conditions.get("Healthy")
    if joined is None or joined.status != "True" or healthy is None:
        return _NEVER_ELIGIBLE
    if healthy.status == "True":
        return agent.last_received_heartbeat + _GRACE_MS
    return min(agent.last_received_heartbeat, healthy.last_transition_time or 0) + _GRACE_MS


def eligibility(cycle: FleetCycle, candidates: Bits) -> Bits:
    until = cycle.table.column("eligible until", eligible_until, np.int64)
    return cycle.table.bits(until >= cycle.now)


def required_affinity(cycle: FleetCycle, candidates: Bits) -> Bits:
    terms = cycle.workload.spec.policy.affinity.cluster_affinity.required.cluster_selector_terms
    allowed = 0 if terms else candidates
    for term in terms:
        bits = candidates & ~allowed & matching(cycle.table, term.label_selector)
        for requirement in term.property_selector.match_expressions:
            bits = satisfying(cycle.table, requirement, bits)
        allowed |= bits
    return allowed


def taint_toleration(cycle: FleetCycle, candidates: Bits) -> Bits:
    # Here an empty key matches any only with Exists.
    tolerations = cycle.workload.spec.policy.tolerations
    return ~untolerated(cycle.table, [t for t in tolerations if t.key or t.operator == "Exists"])


def namespace_affinity(cycle: FleetCycle, candidates: Bits) -> Bits:
    table = cycle.table
    return ~table.having(REPORTS_NAMESPACES) | table.where(NAMESPACE, cycle.workload.namespace)


def preferred_affinity(cycle: FleetCycle, rows: Rows) -> Scores:
    table, scores = cycle.table, np.zeros(len(rows), np.int64)
    for term in cycle.workload.spec.policy.affinity.cluster_affinity.preferred:
        share = table.mask(matching(table, term.preference.label_selector))[rows].astype(np.float64)
        if sorter := term.preference.property_sorter:
            share *= normalized(table, sorter)[rows]
        # Halves round away from zero, as in Go.
        fraction, whole = np.modf(share * term.weight)
        scores += (whole + np.trunc(2 * fraction)).astype(np.int64)
    return scores


ELIGIBILITY = Filter("ClusterEligibility", eligibility)
FILTERS = (
    ELIGIBILITY,
    Filter("ClusterAffinity", required_affinity),
    Filter("TaintToleration", taint_toleration),
)
NAMESPACE_AFFINITY = Filter("NamespaceAffinity", namespace_affinity)
AFFINITY = Prioritizer("ClusterAffinity", preferred_affinity)

"""Which decisions a change has outdated."""

from __future__ import annotations

from collections.abc import Set
from typing import Literal

from distq.admission.plans import make_plan
from distq.admission.proposals import propose
from distq.cache.gangs import is_left_to_gang
from distq.cache.snapshot import POLICY, Snapshot
from distq.model.decision import UNDECIDED, Decision, Misconfigured
from distq.model.resource import Cluster, Policy, Resource
from distq.model.taint import TAINT
from distq.waiting.ranks import priority_in

RequeueAction = Literal["cycle", "serve"]
"""Another cycle for the key, or another look at the wait queues that it stands in."""


def watched(snapshot: Snapshot, key: str, event_types: Set[str]) -> Set[str]:
    """The event types that could matter to a workload or gang. This is a cheap test."""
    decision = snapshot.decisions.get(key)
    if key in snapshot.gangs:
        started = (
            decision and decision.state == "scheduled" and not snapshot.ledger.allocation(key).wait
        )
        return event_types & {POLICY} if started else event_types
    workload = snapshot.workloads[key]
    profile = snapshot.profiles[workload.profile]
    if decision and decision.is_turned_away:
        return event_types & {POLICY, *profile.event_types}
    if snapshot.ledger.allocation(key).wait:
        return event_types & ({POLICY, *profile.event_types} - profile.served_event_types)
    if decision is None:
        return event_types & {POLICY}  # Settings may have left it out until now.
    return event_types & profile.watches(workload, decision)


def requeue_action(snapshot: Snapshot, key: str, now: int) -> RequeueAction | None:
    """What a workload or gang needs, if anything. Balance's drift never calls for a cycle."""
    if snapshot.shadow:
        return None
    if snapshot.ledger.allocation(key).wait or key in snapshot.gangs:
        return _by_proposing(snapshot, key, now)
    return "cycle" if _is_outdated(snapshot, key, now) else None


def _by_proposing(snapshot: Snapshot, key: str, now: int) -> RequeueAction | None:
    wait, proposal = snapshot.ledger.allocation(key).wait, propose(snapshot, key, now)
    if wait and proposal.share and priority_in(wait.rank) != proposal.priority:
        return "cycle"  # A waiter's priority says whom it may preempt.
    if proposal.blocked:
        return None if wait and proposal.quota_requested == wait.requested else "cycle"
    if wait and proposal.requested:
        return "serve" if wait.requested in ({}, proposal.quota_requested) else "cycle"
    decision = proposal.decision or (proposal.plans[0].decision if proposal.plans else UNDECIDED)
    stored = snapshot.decisions.get(key, UNDECIDED)
    same = _faults(decision) == _faults(stored) if proposal.decision else True
    same = same and decision.same_result(stored) and bool(wait) == bool(proposal.lacks_capacity)
    forgotten = any(member not in snapshot.decisions for member in proposal.independent)
    return (
        None if same and not forgotten and not (proposal.decision and proposal.plans) else "cycle"
    )


def _faults(gang: Decision) -> dict[str, str]:
    return {member: reason for member, (_, reason, _) in gang.memo.items()}


def _is_outdated(snapshot: Snapshot, key: str, now: int) -> bool:
    if not snapshot.is_schedulable(key) or is_left_to_gang(snapshot, key):
        return False
    workload, decision = snapshot.workloads[key], snapshot.decisions.get(key)
    if decision is None:
        return True
    if decision.is_turned_away:
        again = make_plan(snapshot, key, now).decision
        return (again.state, again.message) != (decision.state, decision.message)
    try:
        return snapshot.profiles[workload.profile].outdated(workload, decision, now)
    except Misconfigured:
        return True


def cause_of(old: Resource | None, new: Resource | None) -> str:
    """The name under which the moves that a change brings about are counted."""
    if not isinstance(new or old, Cluster):
        return "policy_changed" if isinstance(new or old, Policy) else "configuration_changed"
    if not isinstance(new, Cluster) or new.deleting:
        return "cluster_deleted"
    if not isinstance(old, Cluster):
        return "cluster_added"
    if old.labels != new.labels:
        return "cluster_labels_changed"
    if any(facet == TAINT for facet, _ in set(old.facets()) ^ set(new.facets())):
        return "cluster_taints_changed"
    return "cluster_capacity_changed" if old.capacity() != new.capacity() else "cluster_changed"

"""Where distq would decide otherwise than the hub's own schedulers have."""

from __future__ import annotations

from collections.abc import Container
from contextlib import suppress
from typing import Any

from distq.admission.dry_run import dry_run
from distq.admission.states import States
from distq.cache.snapshot import Snapshot
from distq.heartbeat import Task
from distq.model.decision import UNDECIDED, Decision, Misconfigured


def would_decide(snapshot: Snapshot, now: int, skipped: Container[str] = ()) -> dict[str, Decision]:
    """One cycle for each workload, from the hub's decisions. None sees another."""
    states, decisions = States(snapshot, now, {}), {}
    for key in snapshot.workloads:
        if snapshot.is_schedulable(key) and key not in skipped:
            with Task(key):
                decisions[key] = dry_run(snapshot, key, now, states).state
    return decisions


def differences_from_scratch(snapshot: Snapshot, now: int) -> dict[str, dict[str, Any]]:
    """Most decisions stand once they are made, so only this shows where distq would choose
    otherwise. It places each workload as if it were new, on the clusters as they are now.
    """
    decisions = {}
    for key, workload in snapshot.workloads.items():
        if snapshot.is_schedulable(key) and snapshot.current_decision(key).clusters:
            with Task(key), suppress(Misconfigured):
                profile = snapshot.profiles[workload.profile]
                decisions[key] = profile.decide(workload, UNDECIDED, now).decision
    return differences(snapshot, decisions)


def differences(snapshot: Snapshot, decisions: dict[str, Decision]) -> dict[str, dict[str, Any]]:
    found = {}
    for key, ours in sorted(decisions.items()):
        workload, theirs = snapshot.workloads[key], snapshot.current_decision(key)
        profile = snapshot.profiles[workload.profile]
        if profile.capacity is None and ours.state == "scheduled":
            message = "the hub has not started it, and distq would admit it"
        elif (ours.clusters, ours.replicas) != (theirs.clusters, theirs.replicas):
            message = f"the hub has {_where(theirs)}, and distq would have {_where(ours)}"
        else:
            continue
        caveat = profile.caveat(workload)
        found[key] = {
            "hub": {"clusters": list(theirs.clusters), "replicas": dict(theirs.replicas)},
            "distq": {"clusters": list(ours.clusters), "replicas": dict(ours.replicas)},
            "mayBeEstimation": caveat is not None,
            "message": f"{message} ({caveat})" if caveat else message,
        }
    return found


def _where(decision: Decision) -> str:
    counts = decision.replicas
    return (
        ", ".join(f"{n}={counts[n]}" if counts.get(n) else n for n in decision.clusters) or "none"
    )

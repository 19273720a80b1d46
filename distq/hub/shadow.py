"""Where distq would decide otherwise than the hub's own schedulers have."""

from __future__ import annotations

from typing import Any

from distq.hub.snapshot import Snapshot
from distq.hub.states import States
from distq.hub.trial import try_out
from distq.model.decision import Decision


def would_decide(snapshot: Snapshot, now: int) -> dict[str, Decision]:
    """One cycle for each workload, from the hub's decisions. None sees another."""
    states = States(snapshot, now, {})
    return {
        key: try_out(snapshot, key, now, states).state
        for key in snapshot.workloads
        if snapshot.is_schedulable(key)
    }


def differences(
    snapshot: Snapshot, now: int, decisions: dict[str, Decision] | None = None
) -> dict[str, dict[str, Any]]:
    found = {}
    for key, ours in sorted((decisions or would_decide(snapshot, now)).items()):
        workload, theirs = snapshot.workloads[key], snapshot.standing(key)
        dialect = snapshot.dialects[workload.dialect]
        if dialect.capacity is None and ours.state == "scheduled":
            message = "the hub has not started it, and distq would admit it"
        elif (ours.clusters, ours.replicas) != (theirs.clusters, theirs.replicas):
            message = f"the hub has {_where(theirs)}, and distq would have {_where(ours)}"
        else:
            continue
        caveat = dialect.caveat(workload)
        found[key] = {
            "hub": {"clusters": list(theirs.clusters), "replicas": dict(theirs.replicas)},
            "mayBeEstimation": caveat is not None,
            "message": f"{message} ({caveat})" if caveat else message,
        }
    return found


def _where(decision: Decision) -> str:
    counts = decision.replicas
    return (
        ", ".join(f"{n}={counts[n]}" if counts.get(n) else n for n in decision.clusters) or "none"
    )

"""What a workload waits for, in a word. States and reasons are too many to add up at a glance."""

from __future__ import annotations

from typing import Literal, get_args

from distq.admission.messages import NEVER_FITS
from distq.admission.states import UNDELIVERED
from distq.cache.snapshot import Snapshot
from distq.model.decision import Decision

Cause = Literal[
    "paused",
    "limit",
    "room",
    "worker",
    "gang",
    "scheduler",
    "unmatched",
    "never",
    "misconfigured",
    "error",
]
CAUSES: tuple[Cause, ...] = get_args(Cause)

_BY_REASON: dict[str, Cause] = {
    "Paused": "paused",
    "QueueStopped": "paused",
    "NoRoom": "room",
    "NoFreeWorker": "worker",
    "NeverFits": "never",
    "ExceedsQuota": "never",
    "Error": "error",
    "Dead": "error",
}
_BY_STATE: dict[str, Cause] = {
    "throttled": "limit",
    "waiting": "gang",
    "misconfigured": "misconfigured",
}


def cause_of(snapshot: Snapshot, key: str, state: Decision) -> Cause | None:
    """None for a workload that has what it asked for."""
    if state.state == "scheduled":
        return "error" if state.reason == UNDELIVERED else None
    if state.state == "throttled" and NEVER_FITS in state.message:
        return "never"
    if cause := _BY_REASON.get(state.reason) or _BY_STATE.get(state.state):
        return cause
    workload = snapshot.workloads[key]
    if workload.paused or state.state == "pending":
        return "paused" if workload.paused or snapshot.paused else "scheduler"
    waits = filter(None, map(snapshot.ledger.waiters.waits.get, (key, workload.gang or key)))
    return "room" if any(wait.cluster_kinds for wait in waits) else "unmatched"

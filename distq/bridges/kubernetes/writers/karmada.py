"""A binding's spec.clusters, its annotation and its status."""

from __future__ import annotations

import json
from contextlib import suppress

from distq.admission.states import States
from distq.bridges.kubernetes.protocol import Object
from distq.bridges.kubernetes.writers.context import (
    SyncContext,
    Write,
    condition,
    reason_and_message,
)
from distq.cache.snapshot import Snapshot
from distq.model.decision import Decision
from distq.model.times import format_time, parse_time
from distq.profiles.karmada.history import APPLIED_ANNOTATION, History


def prepare(context: SyncContext, snapshot: Snapshot, states: States) -> Write | None:
    state = states.of(context.key)
    if state.state == "pending" or snapshot.workloads[context.key].paused:
        return None
    return lambda: _write(context, state)


def _write(context: SyncContext, state: Decision) -> None:
    body, scheduled = context.body, state.state == "scheduled"
    if scheduled or state.reason == "NoClusterFit":
        body = _write_spec(context, state)
    old = body.get("status", {})
    status = context.with_conditions(
        old, condition("Scheduled", scheduled, *reason_and_message(state))
    )
    if scheduled:
        history = History.of(state)
        status["schedulerObservedGeneration"] = body["metadata"]["generation"]
        if history.affinity:
            status["schedulerObservingAffinityName"] = history.affinity
        # Not for every cycle: the write would come back as a change, and cause the next.
        last, asked = old.get("lastScheduledTime"), body["spec"].get("rescheduleTriggeredAt")
        if body is not context.body or not last or (asked and parse_time(asked) > parse_time(last)):
            status["lastScheduledTime"] = format_time(history.scheduled_at or context.now)
    context.set_status(body, status)


def _write_spec(context: SyncContext, state: Decision) -> Object:
    body, changes = context.body, dict[str, Object]()
    spec, annotations = body["spec"], body["metadata"].get("annotations", {})
    if {t["name"]: t.get("replicas", 0) for t in spec.get("clusters", ())} != state.replicas:
        targets = [
            {"name": name} | ({"replicas": n} if n else {}) for name, n in state.replicas.items()
        ]
        changes["spec"] = {"clusters": targets or None}
    applied = None
    with suppress(ValueError):
        applied = json.loads(annotations.get(APPLIED_ANNOTATION, ""))
    if applied != spec["placement"]:
        text = json.dumps(spec["placement"], separators=(",", ":"))
        changes["metadata"] = {"annotations": {APPLIED_ANNOTATION: text}}
    return context.patch(body, changes) if changes else body

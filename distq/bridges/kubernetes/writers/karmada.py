"""A binding's spec.clusters, its annotation and its status."""

from __future__ import annotations

import json
from contextlib import suppress

from distq.bridges.kubernetes.protocol import Object
from distq.bridges.kubernetes.writers.parcel import Parcel, Write, condition, reason_and_message
from distq.dialects.karmada.history import APPLIED_ANNOTATION, History
from distq.hub.snapshot import Snapshot
from distq.hub.states import States
from distq.model.decision import Decision
from distq.model.times import format_time, parse_time


def prepare(parcel: Parcel, snapshot: Snapshot, states: States) -> Write | None:
    state = states.of(parcel.key)
    if state.state == "pending" or snapshot.workloads[parcel.key].paused:
        return None
    return lambda: _write(parcel, state)


def _write(parcel: Parcel, state: Decision) -> None:
    body, scheduled = parcel.body, state.state == "scheduled"
    if scheduled or state.reason == "NoClusterFit":
        body = _write_spec(parcel, state)
    old = body.get("status", {})
    status = parcel.with_conditions(
        old, condition("Scheduled", scheduled, *reason_and_message(state))
    )
    if scheduled:
        history = History.of(state)
        status["schedulerObservedGeneration"] = body["metadata"]["generation"]
        if history.affinity:
            status["schedulerObservingAffinityName"] = history.affinity
        # Not for every cycle: the write would come back as a change, and cause the next.
        last, asked = old.get("lastScheduledTime"), body["spec"].get("rescheduleTriggeredAt")
        if body is not parcel.body or not last or (asked and parse_time(asked) > parse_time(last)):
            status["lastScheduledTime"] = format_time(history.scheduled_at or parcel.now)
    parcel.set_status(body, status)


def _write_spec(parcel: Parcel, state: Decision) -> Object:
    body, changes = parcel.body, dict[str, Object]()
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
    return parcel.patch(body, changes) if changes else body

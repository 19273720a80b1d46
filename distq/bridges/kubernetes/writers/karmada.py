"""A binding's spec.clusters, its annotation, its status and its Events."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from distq.admission.states import States
from distq.bridges.kubernetes.protocol import ApiError, Object
from distq.bridges.kubernetes.writers.context import (
    SyncContext,
    Write,
    condition,
    reason_and_message,
)
from distq.bridges.kubernetes.writers.events import record, reference
from distq.cache.snapshot import Snapshot
from distq.model.decision import Decision
from distq.model.settings import Settings
from distq.model.times import format_time, parse_time
from distq.profiles.karmada.api import ResourceBinding
from distq.profiles.karmada.history import APPLIED_ANNOTATION, History, adopt
from distq.profiles.karmada.profile import Karmada

log = logging.getLogger("distq")

_SUCCESS = "Binding has been scheduled successfully."
_TRY_AGAIN_MS = 10_000


def prepare(context: SyncContext, snapshot: Snapshot, states: States) -> Write | None:
    state, binding = states.of(context.key), snapshot.workloads[context.key]
    if state.state == "pending" or not snapshot.is_schedulable(context.key):
        return None
    assert isinstance(binding, ResourceBinding)
    is_final = state.state == "scheduled" or state.reason == "NoClusterFit"
    changes = _changes(context.body, binding, state, snapshot.settings) if is_final else {}
    if not changes:
        return lambda: _write_status(context, context.body, state)
    for warning in snapshot.profiles[binding.profile].ignored(binding):
        log.warning("%s: %s", context.key, warning)
    revoke = _revoking(context, snapshot, binding, state)

    def write() -> None:
        try:
            body, outcome = context.patch(context.body, changes), state
        except ApiError as error:
            if not error.is_refusal:
                raise
            body, outcome = context.body, revoke(error)
        _write_status(context, body, outcome)

    return write


def _changes(body: Object, binding: ResourceBinding, state: Decision, settings: Settings) -> Object:
    spec, changes = binding.spec, dict[str, Object]()
    targets: list[Object] = [
        {"name": name} | ({"replicas": n} if n else {}) for name, n in state.replicas.items()
    ]
    is_recorded = spec.is_one_set and len(spec.components) > 1
    if is_recorded and "MultiplePodTemplatesScheduling" in settings.karmada_features:
        components = [{"name": each.name, "replicas": each.replicas} for each in spec.components]
        targets = [target | {"components": components} for target in targets]
    if {target.name: target.replicas for target in spec.clusters} != state.replicas:
        changes["spec"] = {"clusters": targets or None}
    applied = None
    with suppress(ValueError):
        applied = json.loads(binding.annotations.get(APPLIED_ANNOTATION, ""))
    if applied != body["spec"]["placement"]:
        text = json.dumps(body["spec"]["placement"], separators=(",", ":"))
        changes["metadata"] = {"annotations": {APPLIED_ANNOTATION: text}}
    return changes


def _revoking(
    context: SyncContext, snapshot: Snapshot, binding: ResourceBinding, state: Decision
) -> Callable[[ApiError], Decision]:
    """What to do if the hub refuses the decision: go back to the one that it has."""
    profile, theirs = snapshot.profiles[binding.profile], adopt(binding)
    assert isinstance(profile, Karmada)
    held, priority = binding.demand(theirs), snapshot.priority(context.key)
    selection = snapshot.throttles.selecting(binding, snapshot.settings.throttler_name)
    charges = snapshot.charges_for(context.key, theirs, held, selection.accounts)
    reserved, _ = profile.moves(binding, theirs, state)

    def revoke(error: ApiError) -> Decision:
        reason = "QuotaExceeded" if error.reason == "QuotaExceeded" else "SchedulerError"
        words = {
            "message": f"the hub refuses it: {error.message}",
            "upstream_message": error.message,
        }
        left = replace(theirs, state="unschedulable", reason=reason, held=held, **words)
        if not context.revoke(left, priority, _TRY_AGAIN_MS, charges, reserved):
            raise error
        return left

    return revoke


def _write_status(context: SyncContext, body: Object, state: Decision) -> None:
    old, scheduled = body.get("status", {}), state.state == "scheduled"
    reason, message = ("Success", _SUCCESS) if scheduled else reason_and_message(state)
    status = context.with_conditions(old, condition("Scheduled", scheduled, reason, message))
    is_news = body is not context.body or status["conditions"] != old.get("conditions")
    if scheduled:
        history = History.of(state)
        status["schedulerObservedGeneration"] = body["metadata"]["generation"]
        if history.affinity:
            status["schedulerObservingAffinityName"] = history.affinity
        # Not for every cycle: the write would come back as a change, and cause the next.
        last, asked = old.get("lastScheduledTime"), body["spec"].get("rescheduleTriggeredAt")
        if body is not context.body or not last or (asked and parse_time(asked) > parse_time(last)):
            status["lastScheduledTime"] = format_time(history.scheduled_at or context.now)
            is_news = True
    if body is not context.body:
        _record(context, state, message)  # The decision is made, even if the next write conflicts.
    context.set_status(body, status)
    if is_news and body is context.body:
        _record(context, state, message)


def _record(context: SyncContext, state: Decision, message: str) -> None:
    """On the binding and on its template."""
    reason, kind = "ScheduleBindingFailed", "Warning"
    if state.state == "scheduled":
        result = ", ".join(f"{name}:{count}" for name, count in state.replicas.items())
        colon = ":" if context.body["kind"] == ResourceBinding.kind else ""
        reason, kind = "ScheduleBindingSucceed", "Normal"
        message += f" Result{colon} {{{result}}}"
    template = context.body["spec"]["resource"]
    for about in (context.body, template | {"metadata": template}):
        record(context, reference(about), reason, message, type=kind)

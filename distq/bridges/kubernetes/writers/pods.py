"""Lift an admitted pod's scheduling gate, or say in an Event why it waits."""

from __future__ import annotations

import logging

from distq.admission.states import States
from distq.bridges.kubernetes.intake import GATE, has_gate
from distq.bridges.kubernetes.protocol import ApiError
from distq.bridges.kubernetes.requests import CountInFlight
from distq.bridges.kubernetes.writers import evictions
from distq.bridges.kubernetes.writers.context import SyncContext, Write, condition
from distq.bridges.kubernetes.writers.events import record_once
from distq.cache.candidates import eviction_under_way
from distq.cache.snapshot import Snapshot
from distq.model.decision import Decision
from distq.store.partition import new_nonce

log = logging.getLogger("distq")

_TRIES = 4
_TRY_AGAIN_MS = 300_000
_NOT_LIFTED = "GateNotLifted"
_ROUTINE = ("active", "insufficient", "Preempting", "StrictFIFO", "QueueStopped")


def prepare(context: SyncContext, snapshot: Snapshot, states: States) -> Write | None:
    if (mark := eviction_under_way(snapshot, context.key)) is not None:
        return evictions.prepare(context, snapshot, mark)
    if not has_gate(context.body) or not snapshot.is_schedulable(context.key):
        return None
    state, priority = states.of(context.key), snapshot.priority(context.key)
    if state.state == "scheduled":
        return lambda: _lift(context, priority)
    return None if state.state == "pending" else lambda: _say_why(context, state)


def _lift(context: SyncContext, priority: int) -> None:
    others = [gate for gate in context.body["spec"]["schedulingGates"] if gate["name"] != GATE]
    if context.space.send(CountInFlight(context.key, change=1)).data.get("is_lost"):
        return
    try:
        context.patch(context.body, {"spec": {"schedulingGates": others or None}})
    except ApiError as error:
        if not 400 <= error.status < 500:
            raise  # The write may yet land, so it stays in flight.
        in_flight = context.space.send(CountInFlight(context.key, change=-1)).data["in_flight"]
        if not error.is_refusal or context.item.attempts < _TRIES:
            raise
        if in_flight:
            _outdate_earlier_attempts(context, error)
        _revoke(context, priority, error)
    else:
        context.space.send(CountInFlight(context.key))


def _outdate_earlier_attempts(context: SyncContext, error: ApiError) -> None:
    """Each named a version of the pod. Once this write has changed it, none can land."""
    message = f"{error} (attempt {new_nonce()[:6]})"  # A write that changes nothing is no write.
    refused = condition("distq/Admitted", False, _NOT_LIFTED, message)
    pod = context.read_whole()  # A pod's status is written together with its annotations.
    context.set_status(pod, context.with_conditions(pod.get("status", {}), refused))


def _revoke(context: SyncContext, priority: int, error: ApiError) -> None:
    decision = Decision("unschedulable", _NOT_LIFTED, str(error), since=context.now)
    if not context.revoke(decision, priority, _TRY_AGAIN_MS, {}, {}):
        raise error
    log.warning("%s: its gate cannot be lifted, so its quota is freed: %s", context.key, error)
    _say_why(context, decision)


def _say_why(context: SyncContext, state: Decision) -> None:
    alarming = state.state != "waiting" and state.reason not in _ROUTINE
    reason = "Throttled" if state.state == "throttled" else state.reason
    is_late = state.reason == "Timeout"
    record_once(context, reason, state.message, alarming=alarming or is_late, once_for=state.reason)

"""Lift an admitted pod's scheduling gate, or say in an Event why it waits."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from functools import partial

import msgspec

from distq.admission.states import States
from distq.bridges.kubernetes.intake import GATE, QUEUE_IGNORED, has_gate
from distq.bridges.kubernetes.protocol import ApiError, Object
from distq.bridges.kubernetes.requests import CountInFlight
from distq.bridges.kubernetes.writers import evictions
from distq.bridges.kubernetes.writers.context import SyncContext, Write, condition
from distq.bridges.kubernetes.writers.events import record, record_once, reference
from distq.cache.candidates import eviction_under_way
from distq.cache.snapshot import Snapshot
from distq.model.decision import Decision
from distq.model.pod_set import MAIN
from distq.model.taint import Toleration
from distq.model.workload import FLAVORS_ANNOTATION
from distq.store.partition import new_nonce

log = logging.getLogger("distq")

_TRIES = 4
_TRY_AGAIN_MS = 300_000
_NOT_LIFTED = "GateNotLifted"
_NOT_GATED = "it was created without distq's gate, so its queue is charged but could not hold it"
_ROUTINE = ("active", "insufficient", "Preempting", "StrictFIFO", "QueueStopped")


def prepare(context: SyncContext, snapshot: Snapshot, states: States) -> Write | None:
    if (mark := eviction_under_way(snapshot, context.key)) is not None:
        return evictions.prepare(context, snapshot, mark)
    body, pod = context.body, snapshot.workloads[context.key]
    if not has_gate(body):
        if body.get("skippedGate") and pod.has_share and pod.counts(snapshot.settings):
            return lambda: record_once(context, "NotGated", _NOT_GATED, alarming=True)
        return None
    others = [gate for gate in body["spec"]["schedulingGates"] if gate["name"] != GATE]
    spec: Object = {"schedulingGates": others or None}
    if body.get("mayStart"):
        return lambda: context.patch(body, {"spec": spec})
    if not snapshot.is_schedulable(context.key):
        return None
    state, priority = states.of(context.key), snapshot.priority(context.key)
    if state.state == "scheduled":
        spec |= onto_flavors(snapshot, state.flavors.get(MAIN, {}), body["spec"])
        recorded = {"metadata": {"annotations": flavors_record(state)}} if state.flavors else {}
        return lambda: _lift(context, priority, {"spec": spec} | recorded)
    return None if state.state == "pending" else lambda: _say_why(context, state)


def flavors_record(decision: Decision) -> dict[str, str]:
    text = msgspec.json.encode(decision.flavors).decode()
    return {FLAVORS_ANNOTATION: text} if decision.flavors else {}


def onto_flavors(snapshot: Snapshot, flavors: Mapping[str, str], spec: Object) -> Object:
    """The fields of a Pod's spec that must change for it to run on these flavors' nodes."""
    needs, changes = snapshot.shares.node_needs(flavors.values()), Object()
    selector, tolerations = spec.get("nodeSelector", {}), spec.get("tolerations", [])
    if not needs.node_selector.items() <= selector.items():
        changes["nodeSelector"] = selector | needs.node_selector
    present = msgspec.convert(tolerations, list[Toleration])
    if more := [each for each in needs.tolerations if each not in present]:
        changes["tolerations"] = tolerations + msgspec.to_builtins(more)
    return changes


def _lift(context: SyncContext, priority: int, changes: Object) -> None:
    def lift() -> None:
        if context.body.get("leftToKueue"):
            about = reference(context.body)
            record(context, about, "QueueIgnored", QUEUE_IGNORED, type="Warning")
        context.patch(context.body, changes)

    outdate = partial(_outdate_earlier_attempts, context)
    if refused := let_go(context, priority, _NOT_LIFTED, lift, outdate):
        _say_why(context, refused)


def let_go(
    context: SyncContext,
    priority: int,
    reason: str,
    write: Write,
    outdate: Callable[[ApiError], None],
) -> Decision | None:
    """Make the write that starts a workload. If the server keeps refusing, free its quota.

    Returns the decision that then stands, which has this ``reason``. ``outdate`` changes the
    object, so that no earlier attempt can land.
    """
    if context.space.send(CountInFlight(context.key, change=1)).data.get("is_lost"):
        return None
    try:
        write()
    except ApiError as error:
        if not 400 <= error.status < 500:
            raise  # The write may yet land, so it stays in flight.
        in_flight = context.space.send(CountInFlight(context.key, change=-1)).data["in_flight"]
        if not error.is_refusal or context.item.attempts < _TRIES:
            raise
        if in_flight:
            outdate(error)
        decision = Decision("unschedulable", reason, str(error), since=context.now)
        if not context.revoke(decision, priority, _TRY_AGAIN_MS, {}, {}):
            raise
        log.warning("%s cannot be let go, so its quota is freed: %s", context.key, error)
        return decision
    context.space.send(CountInFlight(context.key))
    return None


def _outdate_earlier_attempts(context: SyncContext, error: ApiError) -> None:
    """Each named a version of the pod. Once this write has changed it, none can land."""
    message = f"{error} (attempt {new_nonce()[:6]})"  # A write that changes nothing is no write.
    refused = condition("distq/Admitted", False, _NOT_LIFTED, message)
    pod = context.read_whole()  # A pod's status is written together with its annotations.
    context.set_status(pod, context.with_conditions(pod.get("status", {}), refused))


def is_alarming(state: Decision) -> bool:
    return state.reason == "Timeout" or (state.state != "waiting" and state.reason not in _ROUTINE)


def _say_why(context: SyncContext, state: Decision) -> None:
    reason = "Throttled" if state.state == "throttled" else state.reason
    record_once(context, reason, state.message, alarming=is_alarming(state), once_for=state.reason)

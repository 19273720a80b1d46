"""Lift an admitted pod's scheduling gate, or say in an Event why it waits."""

from __future__ import annotations

import hashlib
import logging

from distq.bridges.kubernetes.intake import GATE, has_gate
from distq.bridges.kubernetes.protocol import ApiError
from distq.bridges.kubernetes.scripts import DOUBT, REVOKE
from distq.bridges.kubernetes.writers.parcel import Parcel, Write, condition
from distq.hub.snapshot import Snapshot
from distq.hub.states import States
from distq.model.decision import Decision
from distq.model.times import format_time
from distq.store.codec import pack_decision
from distq.store.scripts import new_nonce

log = logging.getLogger("distq")

_REJECTIONS = (400, 403, 422)
_TRIES = 4
_TRY_AGAIN_MS = 300_000
_NOT_LIFTED = "GateNotLifted"


def prepare(parcel: Parcel, snapshot: Snapshot, states: States) -> Write | None:
    if not has_gate(parcel.body) or not snapshot.is_schedulable(parcel.key):
        return None
    state, priority = states.of(parcel.key), snapshot.priority(parcel.key)
    if state.state == "scheduled":
        return lambda: _lift(parcel, priority)
    return None if state.state == "pending" else lambda: _say_why(parcel, state)


def _lift(parcel: Parcel, priority: int) -> None:
    others = [gate for gate in parcel.body["spec"]["schedulingGates"] if gate["name"] != GATE]
    parcel.space.send(DOUBT(key=parcel.key, change=1))
    try:
        parcel.patch(parcel.body, {"spec": {"schedulingGates": others or None}})
    except ApiError as error:
        if not 400 <= error.status < 500:
            raise  # It may yet land, so the doubt stays.
        doubts = parcel.space.send(DOUBT(key=parcel.key, change=-1)).data["open"]
        if error.status not in _REJECTIONS or parcel.item.attempts < _TRIES:
            raise
        if doubts:
            _outdate_earlier_attempts(parcel, error)
        _revoke(parcel, priority, error)
    else:
        parcel.space.send(DOUBT(key=parcel.key))


def _outdate_earlier_attempts(parcel: Parcel, error: ApiError) -> None:
    """Each named a version of the pod. Once this write has changed it, none can land."""
    message = f"{error} (attempt {new_nonce()[:6]})"  # A write that changes nothing is no write.
    refused = condition("distq/Admitted", False, _NOT_LIFTED, message)
    parcel.set_status(parcel.body, parcel.with_conditions(parcel.body.get("status", {}), refused))


def _revoke(parcel: Parcel, priority: int, error: ApiError) -> None:
    decision = Decision("unschedulable", _NOT_LIFTED, str(error), since=parcel.now)
    call = REVOKE(
        [pack_decision(decision)],
        nonce=new_nonce(),
        key=parcel.key,
        version=parcel.version,
        token=parcel.item._token,
        priority=priority,
        timeout=_TRY_AGAIN_MS,
    )
    if not parcel.space.send(call).data["revoked"]:
        raise error
    log.warning("%s: its gate cannot be lifted, so its quota is freed: %s", parcel.key, error)
    _say_why(parcel, decision)


def _say_why(parcel: Parcel, state: Decision) -> None:
    """One Event for each reason: its name makes a second one fail."""
    pod, time = parcel.body["metadata"], format_time(parcel.now)
    suffix = hashlib.sha256(f"{pod['uid']}/{state.reason}".encode()).hexdigest()[:16]
    about = {field: pod[field] for field in ("name", "namespace", "uid")}
    alarming = state.state != "waiting" and state.reason not in ("active", "insufficient")
    event = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {
            "name": f"{pod['name'][:200].rstrip('.-')}.{suffix}",
            "namespace": pod["namespace"],
        },
        "involvedObject": {"apiVersion": "v1", "kind": "Pod", **about},
        "type": "Warning" if alarming or state.reason == "Timeout" else "Normal",
        "reason": "Throttled" if state.state == "throttled" else state.reason,
        "message": state.message[:1000],
        "source": {"component": "distq"},
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    }
    try:
        parcel.create(event)
    except ApiError as error:
        if error.status != 409:
            raise

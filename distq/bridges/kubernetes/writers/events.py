"""Events about what distq has decided."""

from __future__ import annotations

import hashlib

from distq.bridges.kubernetes.protocol import ApiError, Object
from distq.bridges.kubernetes.writers.context import SyncContext
from distq.model.times import format_time
from distq.store.partition import new_nonce

LONGEST_MESSAGE = 1000


def reference(body: Object) -> Object:
    named = {f: body["metadata"][f] for f in ("name", "namespace", "uid") if f in body["metadata"]}
    return {"apiVersion": body["apiVersion"], "kind": body["kind"], **named}


def record(
    context: SyncContext, about: Object, reason: str, message: str, **fields: object
) -> None:
    """``about`` is a reference, and ``fields`` are more of the Event's own."""
    context.record(_event(context, about, reason, message, new_nonce()) | fields)


def record_once(
    context: SyncContext, reason: str, message: str, *, alarming: bool, once_for: str = ""
) -> None:
    """There is one for each reason, or else for each ``once_for``: its name makes a second fail."""
    event = _event(context, reference(context.body), reason, message, once_for or reason)
    try:
        context.create(event | {"type": "Warning" if alarming else "Normal"})
    except ApiError as error:
        if error.status != 409:
            raise


def _event(context: SyncContext, about: Object, reason: str, message: str, salt: str) -> Object:
    suffix = hashlib.sha256(f"{about.get('uid')}/{salt}".encode()).hexdigest()[:16]
    name, time = about.get("name", "")[:200].rstrip(".-"), format_time(context.now)
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": f"{name}.{suffix}", "namespace": about.get("namespace") or "default"},
        "involvedObject": about,
        "type": "Normal",
        "reason": reason,
        "message": message[:LONGEST_MESSAGE],
        "source": {"component": "distq"},
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    }

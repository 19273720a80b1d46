"""Events about a pod."""

from __future__ import annotations

import hashlib

from distq.bridges.kubernetes.protocol import ApiError
from distq.bridges.kubernetes.writers.context import SyncContext
from distq.model.times import format_time


def record_event(
    context: SyncContext, reason: str, message: str, *, alarming: bool, once_for: str = ""
) -> None:
    """There is one for each reason, or else for each ``once_for``: its name makes a second fail."""
    pod, time = context.body["metadata"], format_time(context.now)
    suffix = hashlib.sha256(f"{pod['uid']}/{once_for or reason}".encode()).hexdigest()[:16]
    about = {field: pod[field] for field in ("name", "namespace", "uid")}
    event = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {
            "name": f"{pod['name'][:200].rstrip('.-')}.{suffix}",
            "namespace": pod["namespace"],
        },
        "involvedObject": {"apiVersion": "v1", "kind": "Pod", **about},
        "type": "Warning" if alarming else "Normal",
        "reason": reason,
        "message": message[:1000],
        "source": {"component": "distq"},
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    }
    try:
        context.create(event)
    except ApiError as error:
        if error.status != 409:
            raise

"""A waiting gang's Events and, if asked, its PodGroup's phase."""

from __future__ import annotations

from distq.admission.states import States
from distq.bridges.kubernetes.writers.context import SyncContext, Write
from distq.cache.gangs import look_at_gang
from distq.cache.snapshot import Snapshot
from distq.model.gang import CoschedulingPodGroup, PodGroup

# The later phases, such as Running, belong to the PodGroup's own controller.
_OURS = ("", "Pending", "PreScheduling", "Scheduling", "Scheduled", "Timeout")


def prepare(context: SyncContext, snapshot: Snapshot, states: States) -> Write | None:
    group, gang = snapshot.gangs[context.key], look_at_gang(snapshot, context.key)
    timeout = group.spec.schedule_timeout_seconds
    left = 1000 * timeout - states.waited(gang.key) if timeout and gang.pending else None
    godel = not isinstance(group, CoschedulingPodGroup)
    if gang.started:
        phase = "Scheduled" if godel else "Scheduling"
    elif godel and gang.pending and left is not None and left <= 0:
        phase = "Timeout"
    else:
        phase = "PreScheduling" if godel and not gang.missing else "Pending"

    def write() -> None:
        if not gang.started:
            context.requeue_after(gang.pending, 0)  # Members' Events say what the gang waits for.
            if left is not None and left > 0:
                context.requeue_after([gang.key], left)
        status = context.body.get("status", {})
        is_asked = context.options.pod_group_phase and type(group) in (
            PodGroup,
            CoschedulingPodGroup,
        )
        if is_asked and status.get("phase", "") in _OURS:
            context.set_status(context.body, status | {"phase": phase})

    return write

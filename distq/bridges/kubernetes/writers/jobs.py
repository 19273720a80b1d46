"""Let an admitted job go, suspend one that must stop, and say on the job why it waits.

A job holds room for as long as it has the annotation ``ADMITTED``. One write adds that and ends
the suspension. Another takes it off, but only once the job is suspended and its Pods have gone.
"""

from __future__ import annotations

import logging
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from distq.admission.sharing.messages import being_evicted
from distq.admission.states import States
from distq.bridges.kubernetes.jobs import ADMITTED, RAN, STATUS, Admission, admission_of
from distq.bridges.kubernetes.protocol import ApiError
from distq.bridges.kubernetes.writers import evictions
from distq.bridges.kubernetes.writers.context import SyncContext, Write, reason_and_message
from distq.bridges.kubernetes.writers.events import LONGEST_MESSAGE, record, reference
from distq.bridges.kubernetes.writers.pods import flavors_record, is_alarming, let_go, onto_flavors
from distq.cache.candidates import eviction_under_way
from distq.cache.snapshot import Snapshot
from distq.model.decision import Decision
from distq.model.share import QUEUE_LABEL
from distq.profiles.pods.job_kinds import ALL_AT_ONCE, JOB_KINDS, LONGEST_RUN
from distq.profiles.pods.whole_jobs import OUT_OF_TIME, WholeJob
from distq.store.partition import new_nonce

log = logging.getLogger("distq")

Edits = dict[str, Any]
"""Values by JSON pointer. None removes."""

_WHY_STOPPED = {
    "NotAdmitted": "it is suspended until its queue admits it",
    "Resized": "it has more Pods than it was admitted with, and waits to be admitted again",
    OUT_OF_TIME: f"it has run for as long as {LONGEST_RUN} allows",
}
_NOT_STARTED = "NotStarted"


def prepare(context: SyncContext, snapshot: Snapshot, states: States) -> Write | None:
    job = snapshot.workloads[context.key]
    assert isinstance(job, WholeJob)
    kind = JOB_KINDS[job.kind]
    context = replace(
        context, body=context.body | {"apiVersion": kind.api_version, "kind": kind.kind}
    )
    if job.running and job.suspended:
        return None if job.has_pods else partial(_give_back, context, job)
    if (mark := eviction_under_way(snapshot, context.key)) is not None:
        return partial(_preempt, context, job, f"it {being_evicted(mark)}")
    state = states.of(context.key)
    if snapshot.is_schedulable(context.key) and state.state == "scheduled":
        edits, undo = _as_admitted(context, snapshot, job, snapshot.decisions[context.key])
        # Pods that were made before the admission would lack what is written to the templates.
        if not edits or (job.suspended and not job.has_pods):
            for name, text in flavors_record(snapshot.decisions[context.key]).items():
                edits[_annotation(name)], undo[_annotation(name)] = text, None
            return partial(_start, context, job, edits, undo, snapshot.priority(context.key))
    if job.must_stop:
        why = job.must_stop, _WHY_STOPPED[job.must_stop]
        return partial(_say, context, *why, {kind.suspend: True})
    if job.running or state.state == "scheduled" or state.reason in ("", "Queued"):
        return None
    return partial(_say_why, context, state)


def _as_admitted(
    context: SyncContext, snapshot: Snapshot, job: WholeJob, decision: Decision
) -> tuple[Edits, Edits]:
    """What the decision changes in the job, and what is there now."""
    edits, undo = Edits(), Edits()
    for part, stored in zip(job.parts, context.body["parts"], strict=True):
        added = onto_flavors(snapshot, decision.flavors.get(part.name, {}), stored["spec"])
        for field, value in added.items() if part.path else ():
            path = f"{part.path}/spec/{field}"
            edits[path], undo[path] = value, stored["spec"].get(field) or type(value)()
    if job.sizes and (count := job.replica_count(decision)) < job.sizes[-1]:
        is_all = job.annotations.get(ALL_AT_ONCE, "").lower() == "true"
        for path in ("/spec/parallelism", "/spec/completions")[: 1 + is_all]:
            edits[path], undo[path] = count, context.body["counts"][path]
    return edits, undo


def _admission(context: SyncContext, job: WholeJob, edits: Edits, undo: Edits) -> Edits:
    sizes = [edits.get("/spec/parallelism", part.size) for part in job.parts]
    admission = Admission(job.metadata.uid, job.labels[QUEUE_LABEL], context.now, sizes, undo)
    return {_annotation(ADMITTED): msgspec.json.encode(admission).decode()}


def _start(context: SyncContext, job: WholeJob, edits: Edits, undo: Edits, priority: int) -> None:
    message = f"the queue {job.labels[QUEUE_LABEL]} has admitted it"
    if count := edits.get("/spec/parallelism"):
        message += f", with {count} of its {job.sizes[-1]} Pods at a time"
    edits = edits | _admission(context, job, edits, undo) | {JOB_KINDS[job.kind].suspend: False}

    def outdate(error: ApiError) -> None:
        _edit(context, {_annotation(STATUS): f"{_NOT_STARTED}: attempt {new_nonce()[:6]}"})

    start = partial(_say, context, "Admitted", message, edits)
    if refused := let_go(context, priority, _NOT_STARTED, start, outdate):
        record(context, reference(context.body), refused.reason, refused.message, type="Warning")


def _preempt(context: SyncContext, job: WholeJob, message: str) -> None:
    edits: Edits = {JOB_KINDS[job.kind].suspend: True}
    if not job.running:
        # The write that lets it go may be on its way. This one outdates it, and the room then
        # comes back as any job's does.
        edits |= _admission(context, job, {}, {})
    evictions.attempt(context, job.key, partial(_say, context, "Preempted", message, edits))


def _give_back(context: SyncContext, job: WholeJob) -> None:
    if (admission := admission_of(context.body)) is None:
        return
    undo = dict(admission.undo)
    if job.parts[0].size != admission.sizes[0]:  # Its owner has chosen another size since.
        undo = {path: value for path, value in undo.items() if path not in context.body["counts"]}
    ran = job.ran_seconds + max(context.now - admission.at, 0) // 1000
    _edit(context, undo | {_annotation(ADMITTED): None, _annotation(RAN): str(ran)})


def _say_why(context: SyncContext, state: Decision) -> None:
    reason, message = reason_and_message(state)
    if state.state == "throttled":  # Unlike the figures, the reason stays true while it waits.
        message = f"it waits for quota ({state.reason}): see `distq explain {context.key}`"
    if _status(reason, message) != context.body.get("said"):
        _edit(context, {_annotation(STATUS): _status(reason, message)})
        kind = "Warning" if is_alarming(state) else "Normal"
        record(context, reference(context.body), reason, state.message, type=kind)


def _say(context: SyncContext, reason: str, message: str, edits: Edits) -> None:
    """Make the edits, and give the reason for them on the job and in an Event."""
    _edit(context, edits | {_annotation(STATUS): _status(reason, message)})
    record(context, reference(context.body), reason, message)


def _status(reason: str, message: str) -> str:
    return f"{reason}: {message}"[:LONGEST_MESSAGE]


def _annotation(name: str) -> str:
    return f"/metadata/annotations/{name.replace('/', '~1')}"


def _edit(context: SyncContext, edits: Edits) -> None:
    body = context.body
    if body.get("hasStartTime") and any(path.startswith("/spec/template/") for path in edits):
        # The API server lets a Job's template change only while the Job has no start time.
        body = context.edit(body, {"/status/startTime": None}, "/status")
    absent = context.body["absent"]
    parents: Edits = {p: {} for p in absent if any(path.startswith(p) for path in edits)}
    context.edit(body, parents | edits)

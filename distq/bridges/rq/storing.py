"""Store checked jobs, for ``submit`` and ``distq.Queue`` alike."""

from __future__ import annotations

import json
import logging
import secrets
from collections.abc import Sequence
from datetime import datetime, timedelta
from graphlib import CycleError, TopologicalSorter
from typing import Any

import rq.exceptions
from msgspec.structs import replace as with_fields
from rq.exceptions import NoSuchJobError
from rq.job import Job, JobStatus

from distq.bridges.rq import hooks
from distq.bridges.rq.drafting import Submission, rate_limit_label
from distq.bridges.rq.job import HeldJob
from distq.bridges.rq.links import link_to, wrap_callbacks
from distq.bridges.rq.names import HELD_ORIGIN, own_prefix, text
from distq.bridges.rq.requests import Booking, NewJob, Submit
from distq.bridges.rq.vetting import as_input_errors, vet_fields, vet_names, vet_values
from distq.clock import epoch_millis
from distq.errors import BacklogFull, InputError
from distq.redis.keyspace import Keyspace
from distq.redis.request import Blob, chunks
from distq.store.names import remembered
from distq.tasks.changing import TASKS_PER_CALL, has_plugins
from distq.tasks.implied import imply_throttle, lacks_implied_throttle
from distq.tasks.refusals import raise_if_refused

log = logging.getLogger("distq")

HAS_GATE = hasattr(Job, "has_rate_limit")

_BOOKED_FOR_MS, _BOOKED_FOR_EACH_MS = 60_000, 10
_DuplicateJobError = getattr(rq.exceptions, "DuplicateJobError", InputError)  # Not in an older RQ.
_REFUSALS = {
    "duplicate": "a job with the id {id} exists already",
    "elsewhere": "the job id {id} is in use in another namespace or partition, or by RQ alone",
}


def store(
    space: Keyspace,
    submissions: Sequence[Submission],
    pipeline: Any,
    *,
    replace: bool,
    booking: Booking | None = None,
) -> list[Job]:
    """Return a job for each. Of an id that is in use, the new job takes over if ``replace``, or
    if the old one has ended. If the old one runs, it does so at the end of that run.
    ``booking`` is given if a rehearsal has made one.
    """
    pending = _in_order(_firsts(submissions))
    new_jobs = [_new_job(space, submission) for submission in pending]
    request = Submit(own_prefix(), [], replace, not HAS_GATE, has_plugins(), booking=booking)
    kept, lacking = set[str](), _lacking_rate_limits(space, pending)
    is_one_step = pipeline is None and len(pending) <= TASKS_PER_CALL
    if lacking:
        _check(space, request, pending, [])
    for count in lacking:  # RQ's RateLimit becomes a throttle with a limit for each key.
        imply_throttle(space, f"rq-rate-limit-{count}", per=rate_limit_label(count), count=count)
    if not is_one_step:  # What would raise must raise now.
        request.booking = new_booking(len(new_jobs))
        kept = _check(space, request, pending, new_jobs)
    if is_one_step:
        statuses = _vet_and_send(space, request, pending, new_jobs)
    elif pipeline is None:
        statuses = _send(space, request, new_jobs)
    else:
        _cancel_booking(space, request, [new for new in new_jobs if new.key in kept])
        _send_in(pipeline, space, request, [new for new in new_jobs if new.key not in kept])
        statuses = ["kept" if s.workload.key in kept else _likely_status(s) for s in pending]
    jobs = {
        s.job.id: _stored(space, s, status) for s, status in zip(pending, statuses, strict=True)
    }
    return [jobs[submission.job.id] for submission in submissions]


def _firsts(submissions: Sequence[Submission]) -> dict[str, Submission]:
    firsts: dict[str, Submission] = {}
    for each in submissions:
        first = firsts.setdefault(each.job.id, each)
        if first is not each and (each.unique or each.workload.key != first.workload.key):
            raise _refusal("duplicate" if each.unique else "elsewhere", each.workload.key)
        if each.max_delay:
            firsts[each.job.id] = each  # A debounced job has the latest arguments.
    return firsts


def _in_order(submissions: dict[str, Submission]) -> list[Submission]:
    """The most urgent first, but none before a job that it depends on."""
    ordered = sorted(submissions.values(), key=lambda s: -s.workload.spec.priority)
    graph = {s.job.id: submissions.keys() & s.job._dependency_ids for s in ordered}
    if not any(graph.values()):
        return ordered
    try:
        return [submissions[job_id] for job_id in TopologicalSorter(graph).static_order()]
    except CycleError as error:
        raise InputError(f"the job {error.args[1][0]} depends on itself") from None


def new_booking(count: int) -> Booking:
    return Booking(secrets.token_hex(8), _BOOKED_FOR_MS + _BOOKED_FOR_EACH_MS * count)


def rehearse(
    space: Keyspace, submissions: Sequence[Submission], booking: Booking | None = None
) -> None:
    """Raise what ``store`` would for a ``distq.Queue``, and write nothing but that booking."""
    new_jobs = [_new_job(space, each) for each in _in_order(_firsts(submissions))]
    # A RateLimit brings its own throttle, which may not be stored yet.
    own = {each.workload.key for each in submissions if each.concurrency}
    request = Submit(own_prefix(), [], True, not HAS_GATE, booking=booking)
    _check(space, request, submissions, [new for new in new_jobs if new.key not in own])


def _vet_and_send(
    space: Keyspace, request: Submit, pending: Sequence[Submission], new_jobs: list[NewJob]
) -> list[str]:
    """The jobs are vetted by the names that this process remembers, which the script confirms."""
    names = known = (memory := remembered(space)).names
    try:
        vet_names(space.client, names, pending)
    except InputError:
        names = memory.refresh(space)
        if names is known:
            raise
        vet_names(space.client, names, pending)
    if not new_jobs:
        return []
    reply = space.send(with_fields(request, jobs=new_jobs, names=names.version)).data
    if "names" not in reply:
        return _statuses(space, reply, new_jobs)
    vet_names(space.client, memory.learn(reply["names"], reply["counts"]), pending)
    return _send(space, request, new_jobs)


def _check(
    space: Keyspace, request: Submit, pending: Sequence[Submission], new_jobs: list[NewJob]
) -> set[str]:
    """Raise if any job would be refused. Return the keys of those whose ids stay with others."""
    required, version, has_caps = space.client.hmget(
        space.key("meta"), ["require_throttle", "names", "has_caps"]
    )
    vet_names(space.client, names := remembered(space).refresh(space, text(version)), pending)
    are_all_unsure = text(required) == "1" or has_caps
    unsure = [
        with_fields(new, fields=[])
        for new in new_jobs
        if are_all_unsure or new.is_named or names.has_rate(new.spec.get("requests", ()))
    ]
    statuses: list[str] = []
    try:
        for chunk in chunks(unsure, TASKS_PER_CALL):
            statuses += _send(space, with_fields(request, is_dry_run=True), list(chunk))
    except (BacklogFull, InputError, _DuplicateJobError):
        _cancel_booking(space, request, unsure[: len(statuses)])
        raise
    return {new.key for new, status in zip(unsure, statuses, strict=True) if status == "kept"}


def _cancel_booking(space: Keyspace, request: Submit, new_jobs: list[NewJob]) -> None:
    bare = [with_fields(new, fields=[]) for new in new_jobs if request.booking]
    _send(space, with_fields(request, is_dry_run=True, cancels_booking=True), bare)


def _send(space: Keyspace, request: Submit, new_jobs: list[NewJob]) -> list[str]:
    statuses: list[str] = []
    for chunk in chunks(new_jobs, TASKS_PER_CALL):
        statuses += _statuses(space, space.send(with_fields(request, jobs=chunk)).data, chunk)
    return statuses


def _statuses(space: Keyspace, reply: dict[str, Any], new_jobs: Sequence[NewJob]) -> list[str]:
    key = new_jobs[reply.get("position", 0)].key
    if reply.get("refused") in _REFUSALS:
        raise _refusal(reply["refused"], key)
    raise_if_refused(reply, key)
    if reply.get("lacks_worker") and not (memory := remembered(space)).has_missed_worker:
        memory.has_missed_worker = True
        log.warning(
            "a job in %r needs `distq worker` to start, and none has run lately", space.name
        )
    return list(reply["statuses"])


def _send_in(pipeline: Any, space: Keyspace, request: Submit, new_jobs: list[NewJob]) -> None:
    if pipeline.watching and not pipeline.explicit_transaction:
        pipeline.multi()
    for chunk in chunks(new_jobs, TASKS_PER_CALL):
        space.send_in(pipeline, with_fields(request, jobs=chunk, is_unanswered=True))


def _refusal(why: str, key: str) -> Exception:
    kind = _DuplicateJobError if why == "duplicate" else InputError
    return kind(_REFUSALS[why].format(key=key, id=key.rpartition("/")[2]))


def _likely_status(submission: Submission) -> str:
    """As of now. The script looks again when the pipeline runs."""
    job = submission.job
    if submission.at is not None:
        return "scheduled"
    met = (None, b"finished", b"failed" if job.allow_dependency_failures else None)
    parents = (job.connection.hget(job.key_for(i), "status") for i in job._dependency_ids)
    return "deferred" if any(status not in met for status in parents) else "created"


def _new_job(space: Keyspace, submission: Submission) -> NewJob:
    job, workload, at = submission.job, submission.workload, submission.at
    vet_values(job, at)
    if submission.max_delay and (submission.unique or not submission.is_named):
        raise InputError("debounce needs a job_id, and does not go with unique=True")
    with as_input_errors():
        if submission.fields is None:
            submission.fields = job.own_fields() if isinstance(job, HeldJob) else job.to_dict()
        vet_fields(submission.fields)
        due = epoch_millis(at) if isinstance(at, datetime) else None
    # RQ reads a field that is missing as an empty one, and a backlog's records add up.
    fields = {
        name: value
        for name, value in submission.fields.items()
        if value != "" and not name.startswith("rate_limit_")
    }
    link = link_to(space, workload.key)
    own = {"queue": workload.spec.queue, "serializer": submission.serializer}
    link |= {name: value for name, value in own.items() if value}
    wrap_callbacks(fields, link, submission.earlier_link)
    fields |= {"status": "created", "origin": workload.spec.queue or HELD_ORIGIN}
    fields[hooks.FIELD] = json.dumps(link, separators=",:")  # type: ignore[arg-type]
    return NewJob(
        workload.key,
        workload.task_spec(),
        fields["created_at"],
        [Blob(part) for field in fields.items() for part in field],
        fields.get("enqueued_at"),
        due,
        at // timedelta(milliseconds=1) if isinstance(at, timedelta) else None,
        has_dependencies=bool(job._dependency_ids) and not submission.ignores_dependencies,
        has_ttl=bool(job.ttl),
        is_named=submission.is_named,
        unique=submission.unique,
        again=submission.again,
        changes=submission.changes,
        max_delay=submission.max_delay,
        work=name if isinstance(name := job._func_name, str) else None,  # Nothing is unpickled.
    )


def _stored(space: Keyspace, submission: Submission, status: str) -> Job:
    job, key = submission.job, submission.workload.key
    if status == "kept":
        try:
            job = HeldJob.fetch(job.id, space.client, job.serializer)
            submission.fields, status = job.to_dict(), job.get_status(refresh=False)
        except NoSuchJobError:  # It has gone just now.
            return store(space, [submission], None, replace=False)[0]
    job._status = JobStatus(status or "created")
    if isinstance(job, HeldJob):
        job.note_stored(space, key, (submission.fields or {}) | {"status": job._status})
    return job


def _lacking_rate_limits(space: Keyspace, submissions: Sequence[Submission]) -> list[int]:
    counts = {each.concurrency for each in submissions if each.concurrency}
    return [count for count in counts if lacks_implied_throttle(space, f"rq-rate-limit-{count}")]

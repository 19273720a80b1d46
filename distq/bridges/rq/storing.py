"""Store checked jobs, for ``submit`` and ``distq.Queue`` alike."""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import datetime, timedelta
from graphlib import CycleError, TopologicalSorter
from typing import Any

import rq.exceptions
from rq.exceptions import NoSuchJobError
from rq.job import Job, JobStatus

from distq.bridges.rq import hooks
from distq.bridges.rq.drafting import Submission, rate_limit_label
from distq.bridges.rq.job import HeldJob
from distq.bridges.rq.names import ENDED, NAMESPACE_FIELD, job_key, own_prefix, text
from distq.bridges.rq.records import new_job
from distq.bridges.rq.requests import ANY_THAT_IS_NOT_RUNNING, NewJob, Submit
from distq.bridges.rq.workers import Workers
from distq.clock import epoch_millis
from distq.errors import DistqError, InputError
from distq.manifests.parsing import parse_objects
from distq.manifests.shorthand import throttle
from distq.redis.keyspace import Keyspace
from distq.redis.request import Blob, chunks
from distq.store.apply import write
from distq.store.codec import pack_manifest
from distq.store.fetch import fetch_common, snapshot_of
from distq.store.partition import OBJECTS_PER_CALL, new_nonce
from distq.store.policies import policies_for

HAS_GATE = hasattr(Job, "has_rate_limit")

_MOST_ROUNDS = 10
_DuplicateJobError = getattr(rq.exceptions, "DuplicateJobError", InputError)  # Not in an older RQ.


def store(
    space: Keyspace, submissions: Sequence[Submission], pipeline: Any, *, replace: bool
) -> list[Job]:
    """Returns a job for each. Of an id that is in use, the new job takes over if ``replace``, or
    if the old one has ended. It never does while the old one runs.
    """
    jobs: dict[str, Job] = {}
    pending = _in_order(_firsts(submissions))
    if pipeline is not None or len(pending) > 1:  # What would raise half-way must raise now.
        named = [s for s in pending if s.is_named]
        jobs |= _settle_ids(space, named, replace)
        pending = [s for s in pending if s.job.id not in jobs]
    _add_rate_limits(space, pending)
    for _ in range(_MOST_ROUNDS):
        if pipeline is not None:
            taken = _send_in(pipeline, space, pending)
        else:
            taken = _send(space, pending)
        jobs |= {s.job.id: s.job for s in pending}
        live = _settle_ids(space, taken, replace)
        jobs |= live
        if not (pending := [s for s in taken if s.job.id not in live]):
            return [jobs[submission.job.id] for submission in submissions]
    raise DistqError(f"the job id {pending[0].job.id} keeps being used by others: try again")


def _firsts(submissions: Sequence[Submission]) -> dict[str, Submission]:
    firsts: dict[str, Submission] = {}
    for submission in submissions:
        if (first := firsts.setdefault(submission.job.id, submission)) is not submission:
            _check_same(submission, first.workload.key)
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


def _send(space: Keyspace, submissions: Sequence[Submission]) -> list[Submission]:
    """Returns those whose ids are taken."""
    taken: list[Submission] = []
    checked = False
    for chunk in chunks(submissions, OBJECTS_PER_CALL):
        while (reply := space.send(_request(chunk, checked)).data).get("unchecked"):
            _refuse_unthrottled(space, submissions)
            checked = True
        refused, deferred = set(reply["taken"]), set(reply["deferred"])
        for position, submission in enumerate(chunk):
            if position in refused:
                taken.append(submission)
            else:
                _note_stored(space, submission, is_deferred=position in deferred)
    return taken


def _send_in(pipeline: Any, space: Keyspace, submissions: Sequence[Submission]) -> list[Submission]:
    """Nobody will read the replies, so all is checked beforehand."""
    if text(space.client.hget(space.key("meta"), "require_throttle")) == "1":
        _refuse_unthrottled(space, submissions)
    if pipeline.watching and not pipeline.explicit_transaction:
        pipeline.multi()
    for chunk in chunks(submissions, OBJECTS_PER_CALL):
        space.send_in(pipeline, _request(chunk, checked=True))
    for submission in submissions:
        _note_stored(space, submission, is_deferred=_has_to_wait(submission.job))
    return []


def _has_to_wait(job: Job) -> bool:
    """As of now. The script looks again when the pipeline runs."""
    met = (None, b"finished", b"failed" if job.allow_dependency_failures else None)
    return any(
        job.connection.hget(job.key_for(i), "status") not in met for i in job._dependency_ids
    )


def _request(submissions: Sequence[Submission], checked: bool) -> Submit:
    return Submit(new_nonce(), list(map(_new_job, submissions)), checked)


def _new_job(submission: Submission) -> NewJob:
    job, workload, at = submission.job, submission.workload, submission.at
    packed = pack_manifest(submission.manifest)
    new = new_job(workload, packed, own_prefix(), submission.at_front, HAS_GATE)
    if submission.fields is None:
        submission.fields = job.own_fields() if isinstance(job, HeldJob) else job.to_dict()
    # RQ reads a field that is missing as an empty one, and a backlog's records add up.
    fields = {
        name: value
        for name, value in submission.fields.items()
        if value != "" and not name.startswith("rate_limit_")
    }
    if workload.namespace != "default":
        fields[NAMESPACE_FIELD] = workload.namespace
    new.fields = [Blob(part) for field in fields.items() for part in field]
    new.at = epoch_millis(at) if isinstance(at, datetime) else None
    new.after = at // timedelta(milliseconds=1) if isinstance(at, timedelta) else None
    new.has_dependencies = bool(job._dependency_ids) and not submission.ignores_dependencies
    new.serializer, new.named = submission.serializer, submission.is_named
    new.again, new.replaces = submission.again, submission.replaces
    return new


def _note_stored(space: Keyspace, submission: Submission, *, is_deferred: bool) -> None:
    job = submission.job
    job._status = JobStatus.DEFERRED if is_deferred else JobStatus.CREATED
    if submission.at is not None:
        job._status = JobStatus.SCHEDULED
    if isinstance(job, HeldJob):
        fields = (submission.fields or {}) | {"status": job._status}
        job.note_stored(space, submission.workload.key, fields)


def _add_rate_limits(space: Keyspace, submissions: Sequence[Submission]) -> None:
    """RQ's ``RateLimit`` becomes a throttle with a limit for each key."""
    for count in {s.concurrency for s in submissions if s.concurrency}:
        name, label = f"rq-rate-limit-{count}", rate_limit_label(count)
        if not space.client.hexists(space.key("versions"), f"ClusterThrottle/{name}"):
            own = snapshot_of(fetch_common(space)).settings.throttler_name
            limit = throttle(name, per=label, count=count, namespace=None, throttler_name=own)
            write(space, parse_objects([limit]))


def _refuse_unthrottled(space: Keyspace, submissions: Sequence[Submission]) -> None:
    policies = policies_for(space, [submission.workload for submission in submissions])
    for workload in (submission.workload for submission in submissions):
        if not policies.throttles.selecting(workload, policies.settings.throttler_name).accounts:
            raise InputError(f"no throttle selects {workload.key}, and this partition requires one")


def _settle_ids(space: Keyspace, named: Sequence[Submission], replace: bool) -> dict[str, Job]:
    """Say on each what it replaces. Returns the jobs that keep their ids instead."""
    with space.client.pipeline(transaction=False) as pipeline:
        for submission in named:
            fields = ["status", "created_at", "origin", hooks.FIELD, NAMESPACE_FIELD]
            pipeline.hmget(submission.job.key, fields)
            pipeline.hget(space.key("jobs"), submission.workload.key)
        replies = pipeline.execute()
    workers, live = Workers(space.client, own_prefix()), {}
    for submission, row, known in zip(named, replies[::2], replies[1::2], strict=True):
        status, created_at, origin, link, namespace = map(text, row)
        job, is_over = submission.job, not status or status in ENDED
        if replace and status and submission.unique:
            raise _DuplicateJobError(f"a job with the id {job.id} exists already")
        if not (is_over or replace):
            _check_same(submission, _key_of(space, job.id, link, namespace, known))
            if (other := _fetch(space, submission)) is not None:
                live[job.id] = other
            continue
        queue = json.loads(known or "{}").get("on", origin)
        if (status or known) and _runs(workers, job.id, status, queue):
            raise InputError(f"a job with the id {job.id} is still running: wait for its end")
        submission.replaces = ANY_THAT_IS_NOT_RUNNING if replace else f"{status} {created_at}"
    return live


def _key_of(space: Keyspace, job_id: str, link: str, namespace: str, known: bytes | None) -> str:
    """The key that the job of this id has in this partition, or ""."""
    if link:
        fields = json.loads(link)
        return fields["key"] if fields.get("ended") == space.key("ended").decode() else ""
    return job_key(namespace, job_id) if known else ""


def _fetch(space: Keyspace, submission: Submission) -> Job | None:
    try:
        job = HeldJob.fetch(submission.job.id, space.client, submission.job.serializer)
    except NoSuchJobError:
        return None
    assert isinstance(job, HeldJob)
    job.note_stored(space, submission.workload.key, job.to_dict())
    return job


def _runs(workers: Workers, job_id: str, status: str, queue: str) -> bool:
    if status == "started":
        return True
    if status not in ("", "canceled", "queued"):
        return False
    running = workers.running(job_id, queue, is_deleted=not status)
    return running is not None or workers.is_being_taken(job_id, queue)


def _check_same(submission: Submission, other_key: str) -> None:
    if submission.unique:
        raise _DuplicateJobError(f"a job with the id {submission.job.id} exists already")
    if other_key != submission.workload.key:
        where = "in another namespace or partition, or by RQ alone"
        raise InputError(f"the job id {submission.job.id} is in use {where}")

"""Hold RQ jobs until their throttles and a pool have room."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import redis
from rq.exceptions import DuplicateJobError, NoSuchJobError
from rq.job import Job

from distq.bridges.registry import open_partition
from distq.bridges.rq.drafting import Function, Gang, Submission, draft
from distq.bridges.rq.hooks import read_link
from distq.bridges.rq.job import HeldJob
from distq.bridges.rq.reconciling import ENDED
from distq.bridges.rq.requests import JobRecord, NewJob, Submit
from distq.errors import DistqError, InputError
from distq.manifests.shorthand import Selecting
from distq.redis.keyspace import Keyspace
from distq.redis.request import Blob, ExternalKey, chunks
from distq.store.codec import pack_manifest
from distq.store.partition import DEFAULT_PARTITION, OBJECTS_PER_CALL, new_nonce
from distq.store.policies import policies_for

_MOST_ROUNDS = 10


def submit(
    client: redis.Redis,
    func: Function,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    requests: Mapping[str, str | float] | None = None,
    labels: Mapping[str, str] | None = None,
    namespace: str = "default",
    priority: int = 0,
    pool_selector: Selecting = None,
    tolerations: Sequence[Mapping[str, Any] | str] = (),
    gang: Gang | None = None,
    job_id: str | None = None,
    partition: str = DEFAULT_PARTITION,
    **options: Any,
) -> Job:
    """Create an RQ job, whose status is "created" until a ``distq worker`` releases it to a pool.

    ``options`` are those of ``Queue.enqueue``, and ``serializer``. Bad input raises InputError.
    While a job with this ``job_id`` has not ended, that one is returned, and nothing changes.
    """
    job: dict[str, Any] = {
        "func": func,
        "args": args,
        "kwargs": kwargs,
        "job_id": job_id,
        "gang": gang,
    }
    job |= {"requests": requests, "labels": labels, "namespace": namespace, "priority": priority}
    job |= {"pool_selector": pool_selector, "tolerations": tolerations}
    return submit_many(client, [job], partition=partition, **options)[0]


def submit_many(
    client: redis.Redis,
    jobs: Iterable[Mapping[str, Any]],
    *,
    partition: str = DEFAULT_PARTITION,
    **shared: Any,
) -> list[Job]:
    """Submit each dict of ``submit``'s arguments, laid over ``shared``. If one is bad, none is."""
    if isinstance(client, redis.RedisCluster):
        raise InputError("RQ does not run on Redis Cluster")
    space, submissions, named = open_partition(client, partition), [], []
    for job in jobs:
        arguments = {**shared, **job} if isinstance(job, Mapping) else {}
        if "func" not in arguments:
            raise InputError("submit_many takes dicts of submit's arguments, each with a func")
        submissions.append(draft(space, **arguments))
        if arguments.get("job_id") is not None:
            named.append(submissions[-1])
    _refuse_clashes(space, named)

    results: dict[str, Job] = {}
    firsts: dict[str, Submission] = {}
    for submission in submissions:
        firsts.setdefault(submission.job.id, submission)
    pending = sorted(firsts.values(), key=lambda s: -s.workload.spec.priority)
    for _ in range(_MOST_ROUNDS):
        results |= {s.job.id: s.job for s in pending}
        taken, pending = _store(space, pending), []
        for submission in taken:
            if (live := _live_job(space, submission)) is None:
                pending.append(submission)
            else:
                results[live.id] = live
        if not pending:
            return [results[submission.job.id] for submission in submissions]
    raise DistqError(f"the job id {pending[0].job.id} keeps being used by others: try again")


def _refuse_clashes(space: Keyspace, named: Sequence[Submission]) -> None:
    """Raise before anything is stored for what would otherwise raise half-way."""
    if len(named) < 2:
        return
    keys: dict[str, str] = {}
    with space.client.pipeline(transaction=False) as pipeline:
        for submission in named:
            pipeline.exists(submission.job.key)
        for submission, exists in zip(named, pipeline.execute(), strict=True):
            if submission.job.id in keys:
                _check_same(submission, keys[submission.job.id])
            elif exists:
                _live_job(space, submission, clear=False)
            keys[submission.job.id] = submission.workload.key


def _store(space: Keyspace, submissions: Sequence[Submission]) -> list[Submission]:
    """Returns those whose ids are taken."""
    taken: list[Submission] = []
    checked = False
    for chunk in chunks(submissions, OBJECTS_PER_CALL):
        jobs = list(map(_new_job, chunk))
        while (reply := space.send(Submit(new_nonce(), jobs, checked)).data).get("unchecked"):
            _refuse_unthrottled(space, submissions)
            checked = True
        taken += (chunk[position] for position in reply["taken"])
    return taken


def _new_job(submission: Submission) -> NewJob:
    workload = submission.workload
    job = NewJob(
        workload.key,
        workload.spec.priority,
        JobRecord(workload.metadata.uid, workload.gang, bool(submission.at_front)),
        manifest=Blob(pack_manifest(submission.manifest)),
        job_key=ExternalKey(submission.job.key),
        fields=[Blob(part) for field in submission.fields.items() for part in field],
        ttl=submission.job.ttl or None,
        labels=workload.labels,
    )
    if workload.spec.gang is not None:
        metadata = {"name": workload.spec.gang.name, "namespace": workload.namespace}
        gang = {"apiVersion": "distq/v1", "kind": "Gang", "metadata": metadata}
        job.gang_manifest = Blob(pack_manifest(gang))
    return job


def _refuse_unthrottled(space: Keyspace, submissions: Sequence[Submission]) -> None:
    policies = policies_for(space, [submission.workload for submission in submissions])
    for workload in (submission.workload for submission in submissions):
        if not policies.throttles.selecting(workload, policies.settings.throttler_name).accounts:
            raise InputError(f"no throttle selects {workload.key}, and this partition requires one")


def _live_job(space: Keyspace, submission: Submission, *, clear: bool = True) -> Job | None:
    """The job that has this id, unless it has ended. Then its record makes way."""
    job = submission.job
    with space.client.pipeline() as pipeline:
        try:
            pipeline.watch(job.key)
            other = HeldJob.fetch(job.id, space.client, job.serializer)
            if other.get_status(refresh=False) not in ENDED:
                link = read_link(other)
                _check_same(
                    submission,
                    link["key"] if link.get("ended") == space.key("ended").decode() else "",
                )
                return other
            if clear:
                _clear(other, pipeline)
        except (NoSuchJobError, redis.WatchError):
            pass  # It has changed, and the next round will see how.
    return None


def _clear(job: Job, pipeline: Any) -> None:
    link = read_link(job)
    pipeline.multi()
    job.delete(pipeline=pipeline)
    if link:
        how = "ok" if job.get_status(refresh=False) == "finished" else "failed"
        pipeline.rpush(link["ended"], f"{link['key']} {link['uid']} {how}")
    pipeline.execute()


def _check_same(submission: Submission, other_key: str) -> None:
    if submission.unique:
        raise DuplicateJobError(f"a job with the id {submission.job.id} exists already")
    if other_key != submission.workload.key:
        where = "in another namespace or partition, or by RQ alone"
        raise InputError(f"the job id {submission.job.id} is in use {where}")

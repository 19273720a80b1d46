"""Hold RQ jobs until their throttles and a pool have room."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import redis
from rq import Repeat
from rq.job import Job

from distq.bridges.registry import open_partition
from distq.bridges.rq.drafting import Function, Gang, draft
from distq.bridges.rq.storing import store
from distq.errors import InputError
from distq.manifests.shorthand import Selecting
from distq.model.labels import Labels
from distq.store.partition import DEFAULT_PARTITION


def submit(
    client: redis.Redis,
    func: Function,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    requests: Mapping[str, str | float] | None = None,
    labels: Labels | None = None,
    namespace: str = "default",
    priority: int = 0,
    pool_selector: Selecting = None,
    tolerations: Sequence[Mapping[str, Any] | str] = (),
    gang: Gang | None = None,
    job_id: str | None = None,
    depends_on: Any = None,
    at: datetime | timedelta | None = None,
    repeat: Repeat | None = None,
    share: str | None = None,
    preemptible: bool = False,
    partition: str = DEFAULT_PARTITION,
    **options: Any,
) -> Job:
    """Create an RQ job. Its status is "queued" if it can start, and until then "created".

    ``options`` are those of ``Queue.enqueue``, and ``serializer``. Bad input raises InputError.
    With ``depends_on`` or ``at``, it is "deferred" or "scheduled" first, and takes no room.
    It is charged to its ``share``. Only if it is ``preemptible`` may it be stopped and run anew.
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
    job |= {"depends_on": depends_on, "at": at, "repeat": repeat}
    job |= {"share": share, "preemptible": preemptible}
    return submit_many(client, [job], partition=partition, **options)[0]


def submit_many(
    client: redis.Redis,
    jobs: Iterable[Mapping[str, Any]],
    *,
    partition: str = DEFAULT_PARTITION,
    pipeline: Any = None,
    **shared: Any,
) -> list[Job]:
    """Submit each dict of ``submit``'s arguments, laid over ``shared``: all of them, or none."""
    if isinstance(client, redis.RedisCluster):
        raise InputError("RQ does not run on Redis Cluster")
    space, submissions = open_partition(client, partition), []
    for job in jobs:
        arguments = {**shared, **job} if isinstance(job, Mapping) else {}
        if "func" not in arguments:
            raise InputError("submit_many takes dicts of submit's arguments, each with a func")
        if arguments.pop("pipeline", None) is not None:
            raise InputError("submit_many takes one pipeline for all the jobs")
        submissions.append(draft(client, **arguments))
    return store(space, submissions, pipeline, replace=False)

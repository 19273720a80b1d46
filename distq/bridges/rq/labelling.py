"""The labels that a new job gets from where it is submitted."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from rq import get_current_job
from rq.job import Job

from distq.bridges.interface import Running
from distq.bridges.registry import open_partition
from distq.bridges.rq import hooks
from distq.bridges.rq.names import own_prefix
from distq.model.share import heritable
from distq.redis.twins import blocking_twin
from distq.tasks.reading import task_manifests

_KEPT_AS = "_distq_running"


def running_job(client: Any) -> Running | None:
    """The job that this code runs in, if any. It is read once for each run."""
    if (parent := hooks.parent.get() or get_current_job()) is not None:
        if _KEPT_AS not in vars(parent):
            vars(parent)[_KEPT_AS] = _stored(parent.connection, parent.key)
        running: Running | None = vars(parent)[_KEPT_AS]
        return running
    # RQ knows no current job in a job's own threads and processes, but a horse has this variable.
    job_id = os.environ.get("RQ_JOB_ID")
    return _stored(blocking_twin(client), f"{own_prefix()}:job:{job_id}") if job_id else None


def inherited(client: Any) -> Mapping[str, str]:
    return running.labels if (running := running_job(client)) else {}


def bequeath(job: Job, labels: Mapping[str, str]) -> None:
    """For a job that runs at once, and has no task."""
    vars(job)[_KEPT_AS] = Running("", "", heritable(labels))


def _stored(client: Any, record: str | bytes) -> Running | None:
    link = json.loads(client.hget(record, hooks.FIELD) or "{}")
    if "partition" not in link:
        return None
    partition, key = unquote(link["partition"]), link["key"]
    found = task_manifests(open_partition(client, partition), [key])
    return Running(
        partition, key, heritable(found[key]["metadata"].get("labels") or {} if found else {})
    )

"""Compare jobs with RQ's own records, for the ends that no callback reports."""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from rq import Queue
from rq.command import send_command
from rq.exceptions import InvalidJobOperation, NoSuchJobError
from rq.executions import WORKER_EXECUTIONS_KEY_TEMPLATE, ExecutionRegistry
from rq.job import Job, JobStatus
from rq.job_lifecycle import record_job_failure
from rq.registry import StartedJobRegistry
from rq.serializers import resolve_serializer
from rq.timeouts import TimerDeathPenalty
from rq.utils import as_text
from rq.worker_registration import get_keys

from distq import heartbeat
from distq.bridges.rq.hooks import FIELD
from distq.bridges.rq.requests import Finding

log = logging.getLogger("distq")

ENDED = (JobStatus.FINISHED, JobStatus.FAILED, JobStatus.STOPPED, JobStatus.CANCELED)
_LOST_FOR_MS = 90_000  # As long as RQ gives a silent worker.
_QUEUE_SEARCHED = 1000


class DueJob(NamedTuple):
    key: str
    uid: str
    stopping: bool
    lost_at: int

    @property
    def id(self) -> str:
        return self.key.rpartition("/")[2]


class _Unread:
    """Stands in for a serializer that this process lacks. RQ keeps what it cannot read."""

    @staticmethod
    def dumps(value: Any) -> bytes:
        raise TypeError("the job's serializer is not available here")

    loads = dumps


class Reconciler:
    """RQ as it is during one call of ``reconcile``."""

    def __init__(self, client: Any, now: int) -> None:
        self._client, self._now = client, now
        self._queued: dict[str, set[str] | None] = {}
        self._cleaned: set[str] = set()

    def findings(self, jobs: Sequence[DueJob]) -> list[Finding]:
        with self._client.pipeline(transaction=False) as pipeline:
            for due in jobs:
                pipeline.hmget(Job.key_for(due.id), ["status", "origin", "worker_name"])
            records = [[as_text(field or "") for field in row] for row in pipeline.execute()]
        return [self._find(due, *record) for due, record in zip(jobs, records, strict=True)]

    def _find(self, due: DueJob, status: str, queue: str, worker: str) -> Finding:
        heartbeat.beat()
        try:
            if due.stopping and status and status not in ENDED:
                status = self._stop(due, status, worker)
            return self._judge(due, status, queue)
        except (NoSuchJobError, InvalidJobOperation):  # It has just changed.
            return "active"

    def _judge(self, due: DueJob, status: str, queue: str) -> Finding:
        # Cancelling or deleting a running job does not stop it, so it keeps its room until it ends.
        match status:
            case JobStatus.FINISHED:
                return "ok"
            case JobStatus.FAILED | JobStatus.STOPPED:
                return "failed"
            case JobStatus.CANCELED:
                Queue(queue, self._client).remove(due.id)  # An old Job object misses its queue.
                executions = ExecutionRegistry(due.id, self._client).get_execution_ids()
                return "active" if executions else "failed"
            case "":
                return "active" if self._a_deleted_job_runs else "failed"
            case JobStatus.CREATED:
                return "held"
            case JobStatus.STARTED:
                self._expire_executions(due, queue)
            case JobStatus.QUEUED if not self._may_be_queued(due, queue):
                return self._lost(due)
        return "active"

    def _stop(self, due: DueJob, status: str, worker: str) -> str:
        if status == JobStatus.STARTED:
            send_command(self._client, worker, "stop-job", job_id=due.id)
            return status
        Job.fetch(due.id, self._client, _Unread).cancel()
        return JobStatus.CANCELED

    def _expire_executions(self, due: DueJob, queue: str) -> None:
        """Have RQ retry or fail the jobs of dead workers now, and not at its next maintenance."""
        if queue not in self._cleaned:
            self._cleaned.add(queue)
            options: dict[str, Any] = {
                "connection": self._client,
                "death_penalty_class": TimerDeathPenalty,
            }
            if StartedJobRegistry(queue, **options).get_expired_job_ids():
                StartedJobRegistry(queue, serializer=self._serializer(due), **options).cleanup()

    def _serializer(self, due: DueJob) -> Any:
        link = json.loads(self._client.hget(Job.key_for(due.id), FIELD) or "{}")
        with suppress(Exception):
            return resolve_serializer(link.get("serializer"))
        return _Unread

    def _may_be_queued(self, due: DueJob, queue: str) -> bool:
        if queue not in self._queued:
            ids = Queue(queue, self._client).get_job_ids(0, _QUEUE_SEARCHED)
            self._queued[queue] = set(ids) if len(ids) < _QUEUE_SEARCHED else None
        listed = self._queued[queue]
        return listed is None or due.id in listed

    def _lost(self, due: DueJob) -> Finding:
        """Its worker died between taking it and starting it, or somebody took it off its queue."""
        if not due.lost_at or self._now - due.lost_at < _LOST_FOR_MS:
            return "lost"
        job = Job.fetch(due.id, self._client, self._serializer(due))
        with self._client.pipeline() as pipeline:
            record_job_failure(job, "It left its queue, but no worker started it.", pipeline)
            pipeline.execute()
        return "failed"

    @cached_property
    def _a_deleted_job_runs(self) -> bool:
        """Deleting a job erases its execution, which leaves its worker busy with nothing.

        A worker is like that for a moment after every job, hence the second look.
        """
        if first := self._busy_with_nothing():
            time.sleep(0.05)
        return bool(first and first & self._busy_with_nothing())

    def _busy_with_nothing(self) -> set[tuple[str, bytes]]:
        workers = list(get_keys(connection=self._client))
        with self._client.pipeline() as pipeline:
            for key in workers:
                pipeline.hmget(key, ["state", "last_heartbeat"])
                pipeline.scard(WORKER_EXECUTIONS_KEY_TEMPLATE.format(key.split(":worker:", 1)[1]))
            replies = pipeline.execute()
        rows = zip(workers, replies[::2], replies[1::2], strict=True)
        return {
            (key, beat) for key, (state, beat), running in rows if state == b"busy" and not running
        }

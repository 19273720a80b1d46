"""Compare jobs with RQ, for all that no callback reports."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import cached_property

from distq import heartbeat
from distq.bridges.rq.abandoning import encode_error, follow_up_for
from distq.bridges.rq.names import job_id_of, text
from distq.bridges.rq.pools import is_stranded
from distq.bridges.rq.requests import (
    Abandon,
    Cancel,
    DueJob,
    EndJob,
    Finding,
    HoldPreempted,
    KeepHeld,
    KeepReleased,
    Recall,
    RefuseEviction,
    Stop,
    Suspend,
)
from distq.bridges.rq.workers import Worker, Workers
from distq.store.informer import Informer

log = logging.getLogger("distq")

_OFF_ITS_QUEUE_FOR_MS = 90_000  # As long as RQ gives a silent worker.
_DISCONNECTED_FOR_MS = 60_000  # Two heartbeats, for a worker that has only lost that connection.
_QUEUE_SEARCHED = 1000
_CHECK_ONE_QUEUED_JOB_EVERY_MS, _CHECK_A_QUEUED_JOB_AFTER_MS = 5, 1000

_STOPS_WITHIN_MS, _UNSTOPPABLE_LEFT_ALONE_MS = 5000, 3_600_000

_UNSTOPPABLE = "its RQ worker does not stop it, as a SimpleWorker cannot"
_WORKER_IS_GONE = "AbandonedJobError: its worker is gone."
_NEVER_STARTED = "It left its queue, but no worker started it."


class Reconciler:
    """One application's RQ, as it is during one round."""

    def __init__(self, informer: Informer, prefix: str) -> None:
        self._informer, self._client, self._prefix = informer, informer.space.client, prefix
        self._workers = Workers(self._client, prefix)
        self._queues: dict[str, tuple[int, set[str]]] = {}

    def findings(self, jobs: Sequence[DueJob]) -> list[Finding]:
        self._workers.read({job.worker for job in jobs if job.status == "started"})
        return [self._find(job) for job in jobs]

    def _find(self, job: DueJob) -> Finding:
        heartbeat.beat()
        if job.is_prefix_guessed and not job.status:
            log.warning("RQ has no record of %s under the prefix %r", job.key, job.prefix)
        if job.queue is not None:
            return self._of_released(job, job.queue)
        if job.is_admitted and job.status in ("queued", "started", "scheduled"):
            return KeepHeld(job.key, job.uid)  # A failover has undone its release, which is redone.
        if job.status != "created":
            return _end(job)
        if job.is_stopping:
            return self._cancel(job)
        return KeepHeld(job.key, job.uid) if job.preempted_for is None else _hold_preempted(job)

    def _of_released(self, job: DueJob, queue: str) -> Finding:
        """Its room goes with its run, which may outlast anything that the record says."""
        job_id, workers = job_id_of(job.key), self._workers
        if executions := workers.executions(job_id, queue):
            if any(executions.values()) or self._has_orphan(job):
                return self._of_running(job, [workers.named(job.worker)], list(executions))
            return self._give_up(job, list(executions))
        is_victim = job.preempted_for is not None and not job.is_stopping
        if is_victim and (job.status == "stopped" or (job.status == "scheduled" and job.in_gang)):
            return _hold_preempted(job)
        if job.status in ("failed", "stopped"):
            is_orphan = self._has_orphan(job) and not workers.named(job.worker).birth
            return _keep_running(job) if is_orphan else _end(job)
        if job.status in ("finished", "rate_limited", "deferred"):
            return _end(job)
        if job.status == "scheduled":
            if job.is_stopping:
                return self._cancel(job)
            # A gang's member could not be admitted again alone.
            return KeepReleased(job.key, job.uid) if job.in_gang else Suspend(job.key, job.uid)
        length, listed = self._queue(queue)
        is_waiting = job.status in ("queued", "created")
        if is_waiting and (length > _QUEUE_SEARCHED or job_id in listed):
            return self._of_queued(job, length)
        if (running := workers.running(job_id, queue, is_deleted=not job.status)) is not None:
            return self._of_running(job, running, [])
        if job.status in ("", "canceled") and not workers.is_being_taken(job_id, queue):
            return _end(job)
        # Its worker died between taking it and starting it, or somebody took it off its queue.
        if job.last_sign == job.status and job.lost_for >= _OFF_ITS_QUEUE_FOR_MS:
            return self._give_up(job, [])
        return KeepReleased(job.key, job.uid, last_sign=job.status)

    def _of_queued(self, job: DueJob, length: int) -> Finding:
        if job.is_stopping:
            return self._cancel(job)
        if job.preempted_for is not None and job.status == "queued":
            return _hold_preempted(job)
        informer = self._current
        with informer.lock:
            if is_stranded(informer.snapshot, job, informer.now):
                return Recall(job.key, job.uid, informer.snapshot.priority(job.key))
        after = max(length * _CHECK_ONE_QUEUED_JOB_EVERY_MS, _CHECK_A_QUEUED_JOB_AFTER_MS)
        return KeepReleased(job.key, job.uid, after)

    def _of_running(self, job: DueJob, workers: list[Worker], executions: list[str]) -> Finding:
        is_victim = job.preempted_for is not None and not job.is_unstoppable
        if is_victim and (job.preempted_for or 0) >= _STOPS_WITHIN_MS:
            return RefuseEviction(job.key, job.uid, _UNSTOPPABLE, _UNSTOPPABLE_LEFT_ALONE_MS)
        # A SimpleWorker sends no heartbeat during a job, so only its connection shows its death.
        if not workers or any(w.is_connected is not False or not w.birth for w in workers):
            should_stop = (job.is_stopping or is_victim) and _has_forked(job)
            return _keep_running(job, self._stop(job, workers) if should_stop else None)
        last_sign = max(worker.heartbeat for worker in workers)
        if job.last_sign == last_sign and job.lost_for >= _DISCONNECTED_FOR_MS:
            return self._give_up(job, executions)
        return KeepReleased(job.key, job.uid, last_sign=last_sign)

    def _stop(self, job: DueJob, workers: list[Worker]) -> Stop:
        """An idle worker may still list a job whose end it could not record, but has no horse."""
        candidates = {self._workers.named(job.worker), *workers}
        names = {worker.name for worker in candidates if worker.is_busy or not worker.birth}
        return Stop(sorted(names), job.status, job.started_at)

    def _has_orphan(self, job: DueJob) -> bool:
        """Whether a work horse runs on, which it can until its own time-out."""
        seen_for = job.lost_for / 1000 if job.last_sign == _sign_of_start(job) else 0
        is_in_time = job.timeout is None or job.timeout < 0 or seen_for < job.timeout
        return is_in_time and self._workers.may_have_a_horse(job.worker, job.started_at)

    def _give_up(self, job: DueJob, executions: list[str]) -> Finding:
        if job.status not in ("started", "queued", "created"):
            return _end(job)
        has_started = job.status == "started" or bool(executions)
        return Abandon(
            job.key,
            job.uid,
            job.status,
            encode_error(_WORKER_IS_GONE if has_started else _NEVER_STARTED),
            executions,
            may_retry=has_started and not job.is_stopping,
            follow_up=follow_up_for(self._client, job),
        )

    def _cancel(self, job: DueJob) -> Finding:
        return Cancel(job.key, job.uid, job.status, self._is_memory_full)

    def _queue(self, name: str) -> tuple[int, set[str]]:
        if name not in self._queues:
            key = f"{self._prefix}:queue:{name}"
            with self._client.pipeline(transaction=False) as pipeline:
                length, ids = pipeline.llen(key).lrange(key, 0, _QUEUE_SEARCHED - 1).execute()
            self._queues[name] = length, set(map(text, ids))
        return self._queues[name]

    @cached_property
    def _is_memory_full(self) -> bool:
        return self._informer.space.is_memory_full()

    @cached_property
    def _current(self) -> Informer:
        with self._informer.lock:
            self._informer.sync()
        return self._informer


def _keep_running(job: DueJob, stop: Stop | None = None) -> Finding:
    """Redis notes when this sign first came, which times the run without the worker's clock."""
    return KeepReleased(job.key, job.uid, last_sign=_sign_of_start(job), stop=stop)


def _has_forked(job: DueJob) -> bool:
    """The work horse sets the status. If somebody has overwritten that, a round has to pass."""
    was_seen = job.last_sign == _sign_of_start(job)
    return job.status == "started" or (job.status != "queued" and was_seen)


def _sign_of_start(job: DueJob) -> str:
    return f"started {job.started_at}"


def _hold_preempted(job: DueJob) -> Finding:
    return HoldPreempted(job.key, job.uid, job.status)


def _end(job: DueJob) -> Finding:
    return EndJob(job.key, job.uid, failed=job.status != "finished")

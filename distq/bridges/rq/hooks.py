"""What RQ's workers run for distq's jobs. Stored jobs name these functions, so the names must stay.

Each forked work horse imports this anew, so it needs only what RQ has loaded already.
"""

from __future__ import annotations

import json
import logging
from typing import Any

from rq import Queue, get_current_job
from rq.exceptions import AbandonedJobError, NoSuchJobError
from rq.job import Job, JobStatus
from rq.utils import import_attribute

log = logging.getLogger("distq")

FIELD = "distq"
"""The link, in RQ's hash of the job. It has the job's ``key`` and ``uid``, the lists ``ended`` and
``marker`` to report to, the user's own callbacks, and perhaps its ``serializer``, ``queue``,
``devices``, ``gate`` and ``preempted``.
"""

_AT_ONCE = 0.001


def assigned() -> dict[str, list[str]]:
    """Inside a job: its own devices by resource, such as {"nvidia.com/gpu": ["1"]}.

    It is empty if the job's pool lists no devices, and outside a job.
    """
    job = get_current_job()
    return dict(read_link(job).get("devices", {})) if job else {}


def on_success(job: Job, connection: Any, result: Any) -> None:
    # The user's goes first: if it raises, the job has failed, and may be retried.
    link = read_link(job)
    _call(link, "on_success", job, connection, result)
    if job.repeats_left:
        # With no interval, RQ would put it straight on its queue.
        job.repeat_intervals = [n or _AT_ONCE for n in job.repeat_intervals or [0]]  # type: ignore[misc]
    _report(job, link, None if job.repeats_left else "ok")


def on_failure(job: Job, connection: Any, *exc_info: Any) -> None:
    link = read_link(job)
    try:
        _call(link, "on_failure", job, connection, *exc_info)
    finally:
        # When another worker gives it up, its work horse may still be running.
        if not job.should_retry and exc_info[0] is not AbandonedJobError:
            _report(job, link, "failed")


def on_stopped(job: Job, connection: Any) -> None:
    link = read_link(job)
    if link.get("preempted"):
        return _hand_back(job, link)
    try:
        _call(link, "on_stopped", job, connection)
    finally:
        _report(job, link, "failed")


def _hand_back(job: Job, link: dict[str, Any]) -> None:
    """RQ goes on to record the stop as a failure, and to start the job's dependents. It offers no
    way to prevent that, so this copy of the job is changed: it reports to distq instead, in the
    transaction that ends the run.
    """
    status = job.get_status(refresh=False)  # It may have ended, or been cancelled, meanwhile.

    def set_status(self: Job, stopped: JobStatus, pipeline: Any) -> None:
        if status == JobStatus.STARTED:
            pipeline.hset(self.key, "status", JobStatus.CREATED.value)
            _notify(pipeline, link, f"{link['key']} {link['uid']} preempted")

    changes: dict[str, Any] = {"set_status": set_status, "_handle_failure": lambda *_, **__: None}
    if status not in (JobStatus.FINISHED, JobStatus.FAILED):
        changes["dependents_key"] = job.key_for(f"{job.id}:no-dependents")
    job.__class__ = type(type(job).__name__, (type(job),), changes)


def follow_up(job_id: str) -> None:
    """distq has retried or failed a dead worker's job. Do the part that needs the application."""
    own = get_current_job()
    assert own is not None
    try:
        job = type(own).fetch(job_id, own.connection, own.serializer)
    except NoSuchJobError:
        return
    try:
        error = AbandonedJobError()
        _call(read_link(job), "on_failure", job, job.connection, type(error), error, None)
    finally:
        if job.get_status(refresh=False) == JobStatus.FAILED:
            Queue(job.origin, job.connection, serializer=job.serializer).enqueue_dependents(job)
            if getattr(job, "webhooks", None):
                job.send_webhooks(JobStatus.FAILED, exc_string="Its worker is gone.")


def read_link(job: Job) -> dict[str, Any]:
    link: dict[str, Any] = json.loads(job.connection.hget(job.key, FIELD) or "{}")
    return link


def report_end(connection: Any, link: dict[str, Any], how: str) -> None:
    with connection.pipeline() as pipeline:
        _notify(pipeline, link, f"{link['key']} {link['uid']} {how}")
        pipeline.execute()


def _notify(pipeline: Any, link: dict[str, Any], notice: str) -> None:
    pipeline.rpush(link["ended"], notice).rpush(link["marker"], 1).ltrim(link["marker"], 0, 0)


def _report(job: Job, link: dict[str, Any], how: str | None) -> None:
    """``how`` is None if the job is to run again."""
    if "uid" not in link:
        return
    partition = link["ended"].removesuffix("ended")
    try:
        with job.connection.pipeline() as pipeline:
            pipeline.hexists(f"{partition}jobs", link["key"])
            pipeline.exists(job.dependents_key)
            if "gate" in link:
                pipeline.hset(job.key, "rate_limit_key", link["gate"])
                pipeline.hset(job.key, "rate_limit_concurrency", "-1")
            end = f"{link['uid']} {how}" if how else "repeats"
            _notify(pipeline, link, f"{link['key']} {end}")
            was_counted, has_dependents, *_ = pipeline.execute()
            if has_dependents:
                _notify(pipeline, link, "dependents")
            if not was_counted:
                log.warning("%s ran outside its quota: use distq's requeue", link["key"])
                pipeline.hincrby(f"{partition}meta", "rq_outside")
            pipeline.execute()
    except Exception as error:  # It must not fail the job. The bridge will notice the end anyway.
        log.warning("could not report the end of %s: %s", link["key"], error)


def _call(link: dict[str, Any], callback: str, *arguments: Any) -> None:
    if name := link.get(callback):
        import_attribute(name)(*arguments)

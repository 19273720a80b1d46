"""What RQ's workers run for distq's jobs. Stored jobs name these functions, so the names must stay.

Each forked work horse imports this anew, so it needs only what RQ has loaded already.
"""

from __future__ import annotations

import inspect
import json
import logging
import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC
from functools import partial
from typing import Any
from urllib.parse import unquote

from redis import ResponseError
from rq import Queue, get_current_job
from rq.exceptions import AbandonedJobError, NoSuchJobError
from rq.job import Job, JobStatus
from rq.utils import as_text, import_attribute, utcformat

from distq import clock
from distq.errors import BackOff, DistqError
from distq.text import error_line

log = logging.getLogger("distq")

FIELD = "distq"
"""The field of the *link*, in RQ's hash of the job. The link has the job's ``key`` and its encoded
``partition``, how to call the script for a ``report``, the user's own callbacks, and perhaps its
``queue``, ``serializer`` and ``devices``, and whether it is ``preempted``.
"""

CALLBACKS = {
    "on_success": "success_callback_name",
    "on_failure": "failure_callback_name",
    "on_stopped": "stopped_callback_name",
}
"""Each function here that takes the place of a user's callback, with its field in RQ's hash."""

Link = dict[str, Any]

parent: ContextVar[Job | None] = ContextVar("parent", default=None)
"""The job whose code is running, where RQ would not say so."""

_AT_ONCE = 0.001
_DEPENDENTS_PER_CALL = 64


def assigned() -> dict[str, list[str]]:
    job = get_current_job()
    return dict(_link_of_run(job).get("devices", {})) if job else {}


def settle(cost: dict[str, int]) -> None:
    """For the job that this code runs in, if any. The amounts are in thousandths."""
    job = parent.get() or get_current_job()
    if job is None and "RQ_JOB_ID" in os.environ:
        raise DistqError("RQ knows of no job in this thread: call distq.settle in the job's own")
    if job is None or "report" not in (link := _link_of_run(job)):
        return
    request = {"op": "settle_job", "prefix": _prefix(job), "key": link["key"], "cost": cost}

    def send(is_vetted: bool) -> dict[str, Any]:
        return dict(_send(job.connection, link, request | {"is_vetted": is_vetted}))

    from distq.tasks.settling import settle_by

    settle_by(send, link["key"], cost)


def on_success(job: Job, connection: Any, result: Any) -> None:
    # The user's goes first: if it raises, the job has failed, and may be retried.
    link = _link_at_end(job)
    _call(link, "on_success", job, connection, result)
    if job.repeats_left:
        job.repeat_intervals = _none_at_once(job.repeat_intervals)
        _look_once_recorded(job, link, [job.id, *job.dependent_ids])
    else:
        _report_end(job, link, "finished")


def on_failure(job: Job, connection: Any, *exc_info: Any) -> None:
    link = _link_at_end(job)
    if isinstance(exc_info[1], BackOff) and _back_off(job, link, exc_info[1]):
        return
    try:
        _call(link, "on_failure", job, connection, *exc_info)
    finally:
        if exc_info[0] is AbandonedJobError:
            pass  # Another worker has given it up, and its work horse may still be running.
        elif job.should_retry:
            if _report(job, link, op="report_retry", key=link.get("key"), **_timed(job)).get(
                "is_held"
            ):
                job.retry_intervals = _none_at_once(job.retry_intervals)
            _look_once_recorded(job, link, [job.id])
        else:
            _report_end(job, link, "failed", error=error_line(exc_info[1]))


def on_stopped(job: Job, connection: Any) -> None:
    link = _link_at_end(job)
    if link.get("preempted"):
        return _hand_back(job, link, job.get_status(refresh=False))
    try:
        _call(link, "on_stopped", job, connection)
    finally:
        _report_end(job, link, "failed")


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


def read_link(job: Job) -> Link:
    link: Link = json.loads(job.connection.hget(job.key, FIELD) or "{}")
    return link


def _link_of_run(job: Job) -> Link:
    """If Redis loses a running job, or its worker is taken for lost, a new job may get its id."""
    link, created_at = job.connection.hmget(job.key, [FIELD, "created_at"])
    if link and created_at and as_text(created_at) != utcformat(job.created_at):
        return {"is_replaced": True}
    return dict(json.loads(link or "{}"))


def _link_at_end(job: Job) -> Link:
    """RQ would write a replaced job's end into the new job's record, and that might never run."""
    link = _link_of_run(job)
    if link.get("is_replaced"):
        log.warning("a new job has the id %s, so the end of this run is not recorded", job.id)
        job.repeats_left = None
        _change_copy(job, ("set_status", "cleanup", "_handle_success"), keeps_dependents=True)
    return link


def _report_end(job: Job, link: Link, outcome: str, **more: str) -> None:
    """Free the job's room, and admit whoever is next."""
    request = {"op": "report_end", "key": link.get("key"), "outcome": outcome, **_about_worker()}
    reply = _report(job, link, **request, **_timed(job), **more)
    dependents = job.dependent_ids if reply.get("has_dependents") else []
    if ids := dependents + [job.id] * bool(reply.get("has_next_run")):
        _look_once_recorded(job, link, ids)


def _timed(job: Job) -> dict[str, int]:
    """Both ends of the run are by its worker's clock, so it does not matter if that is wrong."""
    if job.started_at is None or clock.for_partitions:
        return {}
    ran = time.time() - job.started_at.replace(tzinfo=UTC).timestamp()
    return {"ran": max(round(1000 * ran), 0)}


def _about_worker() -> dict[str, Any]:
    """RQ stores neither a worker's dequeue strategy nor its burst mode, and gives a callback no way
    to reach its worker. But the worker's loop is further up the stack, also in a forked horse.
    """
    frame = inspect.currentframe()
    while frame and not (frame.f_code.co_name == "work" and "burst" in frame.f_code.co_varnames):
        frame = frame.f_back
    worker = frame and frame.f_locals.get("self")
    if frame is None or not (queues := getattr(worker, "_ordered_queues", None)):
        return {}
    about: dict[str, Any] = {"queues": [queue.name for queue in queues]} if queues[1:] else {}
    return about | (
        {"burst_worker": getattr(worker, "name", "")} if frame.f_locals["burst"] else {}
    )


def _none_at_once(intervals: list[int] | None) -> list[Any]:
    """With no interval, RQ would put the job straight on its queue."""
    return [seconds or _AT_ONCE for seconds in intervals or [0]]


def _back_off(job: Job, link: Link, reason: BackOff) -> bool:
    """Return whether the job is held again, and so has not failed."""
    request = {"key": link.get("key"), "length": math.ceil(1000 * reason.seconds)}
    if reason.throttle:
        request["throttle"] = reason.throttle
    reply = _report(job, link, op="back_off_job", **request)
    if reply.get("is_alone") and not reason.has_closed:
        log.warning("%s is under no such throttle or rate, so only it backs off", link["key"])
    if reply.get("is_held"):
        _hand_back(job, link, JobStatus.STARTED)
    return bool(reply.get("is_held"))


def _hand_back(job: Job, link: Link, status: JobStatus) -> None:
    """RQ goes on to record a failure, and to start the job's dependents. It offers no way to
    prevent that, so this copy of the job is changed to record that it is held again.

    Unless its ``status`` is started, it has ended or been cancelled meanwhile.
    """

    def set_status(self: Job, stopped: JobStatus, pipeline: Any) -> None:
        if status == JobStatus.STARTED:
            pipeline.hset(self.key, "status", JobStatus.CREATED.value)

    has_ended = status in (JobStatus.FINISHED, JobStatus.FAILED)
    _change_copy(job, (), keeps_dependents=not has_ended, set_status=set_status)
    _look_once_recorded(job, link, [job.id])


def _change_copy(
    job: Job, skipped: tuple[str, ...], *, keeps_dependents: bool, **changes: Any
) -> None:
    """Have RQ record no failure of this run and no retry, nor call the ``skipped`` methods."""
    skipped += ("_handle_failure", "send_webhooks")
    changes |= dict.fromkeys(skipped, lambda *_, **__: None) | {"should_retry": False}
    if keeps_dependents:
        changes["dependents_key"] = job.key_for(f"{job.id}:no-dependents")
    job.__class__ = type(type(job).__name__, (type(job),), changes)


def _look_once_recorded(job: Job, link: Link, ids: list[str]) -> None:
    """Have distq look at these jobs as soon as RQ has recorded this one's end.

    RQ has no callback for that moment. But it passes the transaction to one of these methods.
    """
    watched = list[Any]()

    def look_after(execute: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        replies = execute(*arguments, **options)
        for at in range(0, len(ids), _DEPENDENTS_PER_CALL):
            some = ids[at : at + _DEPENDENTS_PER_CALL]
            _report(job, link, op="look", ids=some, has_ended_parent=True)
        return replies

    def watch(method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if (pipeline := options.get("pipeline")) is not None and not watched:
            watched.append(pipeline)
            pipeline.execute = partial(look_after, pipeline.execute)
        return method(*arguments, **options)

    for name in ("set_status", "save", "cleanup"):
        setattr(job, name, partial(watch, getattr(job, name)))


def _report(job: Job, link: Link, **request: Any) -> dict[str, Any]:
    """A failure here must not fail the job. The task's lease would bring the same news."""
    request["prefix"] = _prefix(job)
    try:
        return dict(_send(job.connection, link, request)) if "report" in link else {}
    except Exception as error:
        log.warning("could not report on %s: %s", link["key"], error)
        return {}


def _prefix(job: Job) -> str:
    return job.redis_job_namespace_prefix.removesuffix(":job:")


def _send(connection: Any, link: Link, request: dict[str, Any]) -> Any:
    """The link names the script, as importing and linking it would take longer than most jobs."""
    sha, key, entry, version = link["report"]
    envelope = {"request": request, "format": version}
    if clock.for_partitions:
        envelope["now"] = clock.epoch_millis(clock.for_partitions.now())
    arguments = 1, key, entry, json.dumps(envelope)
    for start in (("FCALL", f"distq_{sha}_moves"), ("EVALSHA", sha)):
        with suppress(ResponseError):
            return json.loads(connection.execute_command(*start, *arguments)[0])

    import msgspec

    from distq.bridges.registry import open_partition
    from distq.bridges.rq.requests import FROM_HOOKS

    typed = msgspec.convert(request, FROM_HOOKS)
    return open_partition(connection, unquote(link["partition"])).send(typed).data


def _call(link: Link, callback: str, *arguments: Any) -> None:
    if name := link.get(callback):
        token = parent.set(arguments[0])
        try:
            import_attribute(name)(*arguments)
        finally:
            parent.reset(token)

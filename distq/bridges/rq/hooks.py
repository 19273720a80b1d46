"""RQ's callbacks for distq's jobs. Stored jobs name these functions, so the names must stay.

Each forked work horse imports this anew, so it needs only what RQ has loaded already.
"""

from __future__ import annotations

import json
import logging
from typing import Any

from rq.job import Job
from rq.utils import import_attribute

log = logging.getLogger("distq")

FIELD = "distq"
"""In RQ's hash of the job: where to report its end, and the user's own callbacks."""


def on_success(job: Job, connection: Any, result: Any) -> None:
    # The user's goes first: if it raises, the job has failed, and may be retried.
    link = read_link(job)
    _call(link, "on_success", job, connection, result)
    report_end(connection, link, "ok")


def on_failure(job: Job, connection: Any, *exc_info: Any) -> None:
    link = read_link(job)
    try:
        _call(link, "on_failure", job, connection, *exc_info)
    finally:
        if not job.should_retry:
            report_end(connection, link, "failed")


def on_stopped(job: Job, connection: Any) -> None:
    link = read_link(job)
    try:
        _call(link, "on_stopped", job, connection)
    finally:
        report_end(connection, link, "failed")


def read_link(job: Job) -> dict[str, Any]:
    link: dict[str, Any] = json.loads(job.connection.hget(job.key, FIELD) or "{}")
    return link


def report_end(connection: Any, link: dict[str, Any], how: str) -> None:
    if not link:
        return
    try:
        with connection.pipeline() as pipeline:
            pipeline.rpush(link["ended"], f"{link['key']} {link['uid']} {how}")
            pipeline.rpush(link["marker"], 1).ltrim(link["marker"], 0, 0).execute()
    except Exception as error:  # It must not fail the job. The bridge will notice the end anyway.
        log.warning("could not report the end of %s: %s", link["key"], error)


def _call(link: dict[str, Any], callback: str, *arguments: Any) -> None:
    if name := link.get(callback):
        import_attribute(name)(*arguments)

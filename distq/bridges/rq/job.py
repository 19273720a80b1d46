"""The RQ job that ``submit`` returns."""

from __future__ import annotations

from typing import Any

from rq import Queue
from rq.job import Job, JobStatus
from rq.utils import as_text

from distq.bridges.rq.hooks import read_link, report_end

HELD_ORIGIN = "distq"
"""Stands where the queue's name will, until the job is released."""


class HeldJob(Job):
    """RQ expects a job to know its queue, but this object was made before one was chosen."""

    def cancel(self, *arguments: Any, **options: Any) -> Any:
        was_held = self._catch_up() == JobStatus.CREATED
        result = super().cancel(*arguments, **options)
        if was_held and self._catch_up() == JobStatus.CANCELED:
            if self.origin == HELD_ORIGIN:
                report_end(self.connection, read_link(self), "failed")
            else:  # It was released in between.
                Queue(self.origin, connection=self.connection).remove(self.id)
        return result

    def delete(self, *arguments: Any, **options: Any) -> None:
        self._catch_up()
        super().delete(*arguments, **options)

    def requeue(self, at_front: bool = False) -> Job:
        self._catch_up()
        return super().requeue(at_front)

    def _catch_up(self) -> str | None:
        """Learn the job's queue, and return its status."""
        origin, status = self.connection.hmget(self.key, ["origin", "status"])
        self.origin = as_text(origin) if origin else self.origin
        return as_text(status) if status else None

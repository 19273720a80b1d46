"""What a partition's workers have left to do."""

from __future__ import annotations

import time
from typing import NamedTuple

from distq.redis.keyspace import Keyspace
from distq.store.apply import OnProgress
from distq.store.requests import ReadBacklog

_LOOK_EVERY = 0.02


class Backlog(NamedTuple):
    ready: int
    leased: int
    backoff: int
    due: int
    """Timers that have yet to fire, and what a bridge has reported but not yet taken in."""
    undelivered: int
    stale: bool
    """A bridge cannot see all that it should, so there may be work that nobody knows of."""
    unprocessed: bool
    """The requeuer is behind the log, or the allocations are yet to be recounted."""
    leader: bool
    paused: bool
    objects: int
    timekeeper: bool = False
    """Whether a caller fires the timers of tasks."""

    @property
    def settled(self) -> bool:
        queued = self.ready or self.leased or self.backoff
        return not (queued or self.due or self.undelivered or self.stale or self.unprocessed)


def read_backlog(space: Keyspace) -> Backlog:
    return Backlog(**space.send(ReadBacklog()).data)


def wait_until_settled(
    space: Keyspace, timeout: float | None, on_progress: OnProgress | None = None
) -> Backlog:
    """Returns the last backlog seen, which is not settled if the time ran out."""
    give_up = time.monotonic() + (float("inf") if timeout is None else timeout)
    most = 0
    while not (backlog := read_backlog(space)).settled and time.monotonic() < give_up:
        left = backlog.ready + backlog.leased + backlog.backoff + backlog.undelivered
        most = max(most, left)
        if on_progress is not None:
            on_progress("Waiting", most - left, most)
        time.sleep(_LOOK_EVERY)
    return backlog

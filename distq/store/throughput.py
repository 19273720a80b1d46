"""How much was scheduled in the last hour, and how long it had waited."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

from distq.redis.keyspace import Keyspace
from distq.store.requests import NoteThroughput, ReadThroughput

KEPT_MS = 3_600_000
"""As ``throughput.lua`` has it."""

_NOTE_EVERY = 1.0


class Period(NamedTuple):
    start: int
    scheduled: int
    waited: int
    """By all of them together."""
    longest: int


class Throughput:
    """A worker's part. It is sent apart from the commits, so that those cost no more."""

    def __init__(self, space: Keyspace) -> None:
        self._space, self._sent_at = space, 0.0
        self._unsent = NoteThroughput(0, 0, 0)

    def add(self, waits: Sequence[int]) -> None:
        unsent = self._unsent
        unsent.count += len(waits)
        unsent.waited += sum(waits)
        unsent.longest = max([unsent.longest, *waits])

    def send_if_due(self) -> None:
        if self._unsent.count and time.monotonic() - self._sent_at >= _NOTE_EVERY:
            request, self._unsent = self._unsent, NoteThroughput(0, 0, 0)
            self._sent_at = time.monotonic()
            self._space.send(request)


def read_throughput(space: Keyspace) -> list[Period]:
    reply = space.send(ReadThroughput()).data
    periods = (Period(*map(int, text.split())) for text in reply["periods"])
    return [period for period in periods if period.start > reply["now"] - KEPT_MS]

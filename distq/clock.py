"""Time as distq counts it, in whole milliseconds, and a clock that tests can move."""

from __future__ import annotations

import math
import threading
import time
import weakref
from datetime import datetime, timedelta
from typing import Protocol

Duration = float | timedelta

# Deadlines cross JSON in Lua, which keeps 14 digits. A century leaves room for that.
_LONGEST_MS = 100 * 365 * 24 * 3600 * 1000


def seconds(duration: Duration, what: str = "a duration") -> float:
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(value, int | float):
        raise TypeError(f"{what} must be seconds or a timedelta, not {duration!r}")
    if math.isnan(value):
        raise ValueError(f"{what} must be a number, not NaN")
    return value


def millis(duration: Duration, what: str = "a duration") -> int:
    """Round up, so that nothing fires early. A negative duration is none at all."""
    exact = min(max(seconds(duration, what) * 1000, 0), _LONGEST_MS)
    return math.ceil(round(exact, 6))


def positive_millis(duration: Duration, what: str) -> int:
    value = millis(duration, what)
    if value == 0:
        raise ValueError(f"{what} must be more than zero, not {duration!r}")
    return value


def epoch_millis(moment: datetime | float | None) -> int:
    """Milliseconds since 1970 for a moment, or for the present."""
    if moment is None:
        moment = time.time()
    elif isinstance(moment, datetime):
        moment = moment.timestamp()
    return round(moment * 1_000_000) // 1000


class Clock(Protocol):
    """Any source of time that may stand in for Redis's own."""

    def now(self) -> float:
        """Seconds since 1970."""


class Watcher(Protocol):
    def clock_moved(self) -> None: ...


class ManualClock:
    """A clock that moves only when told to. It starts at ``start``, or at the present."""

    def __init__(self, start: datetime | float | None = None) -> None:
        self._micros = epoch_millis(start) * 1000
        self._lock = threading.Lock()
        self._watchers: weakref.WeakSet[Watcher] = weakref.WeakSet()

    def now(self) -> float:
        """Seconds since 1970."""
        return self._micros / 1_000_000

    def advance(self, seconds: Duration) -> None:
        """Move forward. Held items are renewed, and a leader in this process wakes up."""
        step = seconds if isinstance(seconds, timedelta) else timedelta(seconds=seconds)
        if step < timedelta():
            raise ValueError(f"a clock cannot go back, but was given {seconds!r}")
        with self._lock:
            self._micros += step // timedelta(microseconds=1)
            watchers = list(self._watchers)
        for watcher in watchers:
            watcher.clock_moved()


def watch(clock: Clock | None, watcher: Watcher) -> None:
    """Tell ``watcher`` of a manual clock's jumps, which its real-time sleep would miss."""
    if isinstance(clock, ManualClock):
        with clock._lock:
            clock._watchers.add(watcher)


for_partitions: ManualClock | None = None
"""Set by ``distq.testing.using``."""

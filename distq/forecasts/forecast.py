"""When waiting tasks will start and end, by the spread among several simulated futures."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import ceil, inf, sqrt
from statistics import median
from typing import NamedTuple

from distq.forecasts import reading
from distq.forecasts.experience import pace_of
from distq.forecasts.future import HORIZON_DAYS, MOST_STEPS, Future
from distq.forecasts.present import Present
from distq.forecasts.reading import LiveTask, NoForecast
from distq.model.selector import Selector
from distq.redis.keyspace import Keyspace
from distq.store.codec import queue_of

_STEPS_IN_ALL, _FEWEST_FUTURES, _MOST_FUTURES = 16_000, 2, 24
_LARGEST_BATCH = 100_000
_MARGIN, _MARGIN_MS = 0.15, 250
"""What no simulation knows: workers slow down, and the flow of new work changes."""
_TOO_LITTLE = "too little work like it, or like the work ahead of it, has ended yet"


class Estimate(NamedTuple):
    """Times in ms since 1970."""

    earliest: float
    likeliest: float
    latest: float


class Forecast(NamedTuple):
    now: int
    waiting: int
    starts: Estimate
    """When the last of the tasks starts."""
    ends: Estimate | None
    """When they have all ended, if their run times are known."""


def for_task(space: Keyspace, key: str, place: int | None, *, is_timed: bool) -> Forecast:
    """``place`` is the one that it has in its line, for a task that needs a cycle."""
    for task in reading.read_tasks(space, [key]):
        own = Selector(task.labels)
        present = Present(space, key, own, lambda sample: sample.key == key, is_timed=is_timed)
        return _simulated(present, []) if present.wanted else _by_pace(present, task, place)
    raise NoForecast("it no longer waits")


def for_backlog(space: Keyspace, selector: Selector) -> Forecast:
    present = Present(space, None, selector, lambda sample: selector.matches(sample.task.labels))
    if not present.wanted:
        raise NoForecast("none of it waits, or all that does has a gang, a share or several pools")
    forecast = _simulated(present, [t for t in present.running if selector.matches(t.labels)])
    if forecast.ends is None:
        raise NoForecast(_TOO_LITTLE)
    return forecast


def _simulated(present: Present, own_running: Sequence[LiveTask]) -> Forecast:
    for account in (account for line in present.wanted for account in line.route.accounts):
        if present.is_pause(account):
            raise NoForecast("it is paused")
        if account.startswith("Queue/") and account not in present.router.workers:
            raise NoForecast(f"no worker serves the queue {queue_of(account)}")
    starts, ends = zip(*_futures(present, own_running), strict=True)
    if max(starts) == inf:
        never = f"it does not start within {HORIZON_DAYS} days, under the present limits"
        raise NoForecast(_TOO_LITTLE if min(starts) < inf else never)
    waiting, now = sum(line.wanted for line in present.wanted), present.now
    whole = _estimate(ends, now) if max(ends) < inf else None
    return Forecast(now, waiting, _estimate(starts, now), whole)


def _futures(present: Present, own_running: Sequence[LiveTask]) -> Iterator[tuple[float, float]]:
    """Yield when the wanted tasks have all started, and all ended."""
    own = [line.wanted for line in present.wanted]
    deepest = max(own)
    ahead = sum(min(line.stored.length, deepest) for line in present.lines)
    size, own_size = ceil(2 * ahead / MOST_STEPS), ceil(4 * sum(own) / MOST_STEPS)
    number = steps = 0
    while number < (_MOST_FUTURES if steps < _STEPS_IN_ALL else _FEWEST_FUTURES):
        future = alone = Future(present, number, size, present.lines, own_running)
        if size > 1 or future.is_cut_short:  # A short line is lost in batches.
            alone = Future(present, number, own_size, present.wanted, own_running)
        if future.is_cut_short and alone.starts < inf:
            if size > _LARGEST_BATCH:
                raise NoForecast("more work keeps arriving ahead of it than can start")
            rest = (alone.starts - present.now) / max(future.reached - present.now, 1)
            size *= min(max(ceil(2 * rest), 4), 1000)
            continue
        yield max(future.starts, alone.starts), max(future.ends, alone.ends)
        number, steps = number + 1, steps + future.steps


def _by_pace(present: Present, task: LiveTask, place: int | None) -> Forecast:
    """A cycle is not simulated, so the task's line is taken to move as it has of late."""
    like = [r for r in present.records if r.waited_for == task.cause[0] and r.ran is not None]
    if place is None or not task.by_cycle:
        raise NoForecast("it is not in a line")
    if len(like := like[:100]) < 5:
        raise NoForecast(_TOO_LITTLE)
    wait, doubt = place * pace_of(like), 1 + 1.5 / sqrt(place) + 1.5 / sqrt(len(like))
    times = (present.now + each for each in (wait / doubt**2, wait, wait * doubt))
    return Forecast(present.now, 1, Estimate(*times), None)


def _estimate(times: Sequence[float], now: int) -> Estimate:
    waits = sorted(max(time - now, 0) for time in times)
    outliers = len(waits) // 20
    earliest = max(waits[outliers] * (1 - _MARGIN) - _MARGIN_MS, 0)
    latest = waits[-1 - outliers] * (1 + _MARGIN) + _MARGIN_MS
    return Estimate(*(now + wait for wait in (earliest, median(waits), latest)))

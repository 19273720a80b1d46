"""When work will start and end, for explanations and for a tenant's backlog."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import msgspec

from distq.bridges.registry import open_partition
from distq.forecasts import forecast as forecasts
from distq.forecasts.forecast import Estimate, Forecast
from distq.forecasts.reading import NoForecast
from distq.manifests.shorthand import Selecting
from distq.model.selector import Selector
from distq.redis.keyspace import Client, Keyspace
from distq.store.partition import DEFAULT_PARTITION
from distq.visibility.answers import Answer
from distq.visibility.selection import some_selector

_TASKS = ("Job/", "Permit/")

Outlook = Forecast | str
"""A forecast, or why there is none."""


class Backlog(Answer, kw_only=True):
    waiting: int | None = None
    """About how many tasks the forecast is for."""
    ends_in_seconds: float | None = None
    ends_in_range: tuple[float, float] | None = None
    no_forecast: str | None = None


def forecast(
    client: Client, selector: Selecting, *, partition: str = DEFAULT_PARTITION
) -> dict[str, Any]:
    """Say when the work with these labels that waits or runs now will all have ended.

    Returns waiting, endsInSeconds and endsInRange, or else None for those, and why in noForecast.
    For one job's start, see ``explain``.
    """
    outlook = backlog_outlook(open_partition(client, partition), some_selector(selector))
    return dict(msgspec.to_builtins(as_backlog(outlook)))


def backlog_outlook(space: Keyspace, selector: Selector) -> Outlook:
    return _outlook(lambda: forecasts.for_backlog(space, selector))


def as_backlog(outlook: Outlook, now: int | None = None) -> Backlog:
    """``now`` is given for a forecast that was made earlier."""
    if isinstance(outlook, str):
        return Backlog(no_forecast=outlook)
    assert outlook.ends is not None
    likeliest, bounds = _in_seconds(outlook.ends, now or outlook.now)
    return Backlog(waiting=outlook.waiting, ends_in_seconds=likeliest, ends_in_range=bounds)


def task_outlook(space: Keyspace, fields: dict[str, Any]) -> Outlook:
    """``fields`` is the explanation of a workload that waits."""
    key, waiting = fields["key"], fields["waiting"]
    holders = (holder for each in waiting["throttles"] for holder in each["holders"])
    if not key.startswith(_TASKS):
        return "only jobs, Celery tasks and permits have run times on record"
    if not all(holder.startswith(_TASKS) for holder in holders):
        return "Pods or placements hold its room, and they have no run times on record"
    place = waiting["line"] and waiting["line"]["place"]
    held = [each for each in waiting["throttles"] if each["holders"]]
    is_timed = bool(waiting["throttles"]) and not held
    return _outlook(lambda: forecasts.for_task(space, key, place, is_timed=is_timed))


def with_forecast(
    fields: dict[str, Any], outlook: Outlook, now: int | None = None
) -> dict[str, Any]:
    likeliest, bounds, why = None, None, outlook if isinstance(outlook, str) else None
    if isinstance(outlook, Forecast):
        likeliest, bounds = _in_seconds(outlook.starts, now or outlook.now)
    more = {
        "startsInSeconds": likeliest,
        "startsInRange": bounds and list(bounds),
        "noForecast": why,
    }
    return fields | {"waiting": fields["waiting"] | more}


def _outlook(make: Callable[[], Forecast]) -> Outlook:
    try:
        return make()
    except NoForecast as why:
        return str(why)


def _in_seconds(estimate: Estimate, now: int) -> tuple[float, tuple[float, float]]:
    earliest, likeliest, latest = (round(max(time - now, 0) / 1000, 3) for time in estimate)
    return likeliest, (earliest, latest)

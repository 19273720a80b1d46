"""Limits that recur by weekday and time of day. A window is open whenever the clocks of its time
zone show a time within it, so it is an hour longer or shorter if they change meanwhile.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator
from datetime import UTC, datetime, time, timedelta, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from distq.model.quantity import PODS, UNIT, Amounts, Quantity, amounts_of
from distq.model.rate import Rate, parse_rates, parse_starts, rates_text, starts_text
from distq.model.resource import Count, Shape, read_scalar

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_TIME = re.compile(r"(\d\d?):([0-5]\d)(?::([0-5]\d))?", re.ASCII)
_DAY = timedelta(days=1)
_MOST_WINDOWS = 100


class WindowSpec(Shape, frozen=True, forbid_unknown_fields=True):
    days: str | tuple[str, ...] = "Mon-Sun"
    start: str = msgspec.field(default="00:00", name="from")
    end: str = msgspec.field(default="24:00", name="to")
    time_zone: str = "UTC"
    requests: dict[str, Quantity] = {}
    count: Count | None = None
    rate: str | tuple[str, ...] | None = None
    rates: dict[str, str | tuple[str, ...]] = {}


class Window(NamedTuple):
    days: frozenset[int]
    """The days on which the window begins. Monday is 0."""
    start: timedelta
    length: timedelta
    zone: tzinfo
    limits: Amounts
    rates: tuple[Rate, ...]
    text: str

    def is_open(self, at: int) -> bool:
        clock = datetime.fromtimestamp(at // 1000, self.zone).replace(tzinfo=None) - self.start
        return clock.weekday() in self.days and clock - _midnight(clock) < self.length

    def edges(self, first: int, last: int) -> Iterator[int]:
        """Every time from ``first`` to ``last`` at which it may open or close, and a few more."""
        day = _midnight(datetime.fromtimestamp(first // 1000, self.zone)) - _DAY
        for _ in range((last - first) // 86_400_000 + 4):
            if day.weekday() in self.days:
                yield from self._instants(day + self.start)
                yield from self._instants(day + self.start + self.length)
            day += _DAY

    def _instants(self, clock: datetime) -> Iterator[int]:
        """When the clocks show this time. If they skip or repeat it, also when they change."""
        readings = (clock.replace(tzinfo=self.zone, fold=fold) for fold in (0, 1))
        early, late = sorted(int(reading.timestamp()) for reading in readings)
        yield 1000 * early
        if early != late:
            yield 1000 * late
            offset, seconds = self._offset(late), range(early, late + 1)
            yield (
                1000 * seconds[bisect_left(seconds, True, key=lambda s: self._offset(s) == offset)]
            )

    def _offset(self, second: int) -> timedelta | None:
        return datetime.fromtimestamp(second, self.zone).utcoffset()


def parse_windows(text: str) -> tuple[Window, ...]:
    """From a list in JSON. Raises ValueError."""
    try:
        specs = msgspec.json.decode(text, type=tuple[WindowSpec, ...], dec_hook=read_scalar)
    except msgspec.ValidationError as error:
        raise ValueError(str(error).replace("`", "").replace("$", "")) from None
    except msgspec.DecodeError as error:
        raise ValueError(f"expected a list in JSON: {error}") from None
    if len(specs) > _MOST_WINDOWS:
        raise ValueError(f"there may be at most {_MOST_WINDOWS} windows")
    return tuple(map(_window, specs))


def _window(spec: WindowSpec) -> Window:
    if PODS in spec.requests:
        raise ValueError(f"{PODS!r} is not a resource: give a count")
    limits = amounts_of(spec.requests) | ({} if spec.count is None else {PODS: spec.count * UNIT})
    rates = () if spec.rate is None else parse_starts(str(starts_text(spec.rate)))
    rates += parse_rates(rates_text(spec.rates)) if spec.rates else ()
    if not (limits or rates):
        raise ValueError("a window needs requests, a count or a rate")
    days = spec.days if isinstance(spec.days, str) else ",".join(spec.days)
    start, end = _time_of_day(spec.start), _time_of_day(spec.end)
    if start == _DAY:
        raise ValueError("a window cannot begin at 24:00: give 00:00 and the next day")
    text = f"{days} {spec.start}-{spec.end} {spec.time_zone}"
    length = (end - start) % _DAY or _DAY
    return Window(_weekdays(days), start, length, _zone(spec.time_zone), limits, rates, text)


def _weekdays(text: str) -> frozenset[int]:
    days: set[int] = set()
    for part in text.split(","):
        first, dash, last = part.partition("-")
        start, end = _weekday(first), _weekday(last if dash else first)
        days.update((start + step) % 7 for step in range((end - start) % 7 + 1))
    return frozenset(days)


def _weekday(text: str) -> int:
    name = text.strip().lower()
    for number, day in enumerate(_DAYS):
        if len(name) >= 3 and day.startswith(name):
            return number
    raise ValueError(f"{text!r:.60} is not a weekday: give days such as Mon-Fri or Sat,Sun")


def _time_of_day(text: str) -> timedelta:
    if match := _TIME.fullmatch(text.strip()):
        hours, minutes, seconds = map(int, match.groups("0"))
        if (since_midnight := timedelta(hours=hours, minutes=minutes, seconds=seconds)) <= _DAY:
            return since_midnight
    raise ValueError(f"{text!r:.60} is not a time of day, from 00:00 to 24:00")


def _zone(name: str) -> tzinfo:
    try:
        if name == "localtime":  # Each replica would read its own.
            raise ValueError
        return UTC if name == "UTC" else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{name!r:.60} is not a time zone, such as Europe/Berlin") from None


def _midnight(clock: datetime) -> datetime:
    return datetime.combine(clock.date(), time())

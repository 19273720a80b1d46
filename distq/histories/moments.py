"""The ways in which a question about the past may name a time."""

from __future__ import annotations

import re
import time
from datetime import UTC, date, datetime, timedelta

from distq import clock
from distq.errors import InputError

Moment = datetime | date | timedelta | float | str

_AGE = re.compile(r"(\d{1,9}(?:\.\d+)?)([smhdw])", re.ASCII)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def now() -> int:
    return clock.epoch_millis(clock.for_partitions.now() if clock.for_partitions else time.time())


def moment_of(given: Moment | None) -> int | None:
    """Return ms since 1970. A date begins in UTC, as the totals' days do."""
    try:
        match given:
            case None:
                return None
            case str() if age := _AGE.fullmatch(given.strip()):
                return moment_of(timedelta(seconds=float(age[1]) * _SECONDS[age[2]]))
            case str() if ":" in given:
                return moment_of(datetime.fromisoformat(given.strip()))
            case str():
                return moment_of(date.fromisoformat(given.strip()))
            case timedelta():
                return max(now() - abs(given) // timedelta(milliseconds=1), 0)
            case datetime() | int() | float():
                return max(clock.epoch_millis(given), 0)
            case date():
                return moment_of(datetime(given.year, given.month, given.day, tzinfo=UTC))
    except (ValueError, OverflowError):
        pass
    raise InputError(
        f"{given!r:.60} is not a time: give one such as 2027-01-31 or 2027-01-31T09:00Z, "
        "or an age such as 30d"
    )

"""A limit on how often work is admitted."""

from __future__ import annotations

import re
from typing import NamedTuple

RATE = "@rate"
"""Among amounts, this counts admissions in thousandths. No resource can have such a name."""

_UNITS = {
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1000),
    **dict.fromkeys(("m", "min", "minute", "minutes"), 60_000),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3_600_000),
    **dict.fromkeys(("d", "day", "days"), 86_400_000),
}
_SYNTAX = re.compile(r"\s*(\d{1,18})\s*/\s*(\d{1,9})?\s*([a-z]+)\s*", re.ASCII)

# Each admission is remembered for one interval.
_MOST_ADMISSIONS = 1_000_000
_LONGEST_DAYS = 366


class Rate(NamedTuple):
    admissions: int
    interval: int
    """In milliseconds."""

    def __str__(self) -> str:
        unit = next(unit for unit in "dhms" if self.interval % _UNITS[unit] == 0)
        count = self.interval // _UNITS[unit]
        return f"{self.admissions}/{count if count > 1 else ''}{unit}"


def parse_rate(text: object) -> Rate:
    match = _SYNTAX.fullmatch(text) if isinstance(text, str) else None
    if match is None or match[3] not in _UNITS:
        raise ValueError(
            f"{text!r:.60} is not a rate: give a whole number for each s, m, h or d, "
            "such as 100/m or 10/30s"
        )
    rate = Rate(int(match[1]), int(match[2] or 1) * _UNITS[match[3]])
    if not 0 < rate.interval <= _LONGEST_DAYS * _UNITS["d"]:
        raise ValueError(f"the interval of {text!r} must be from 1 second to {_LONGEST_DAYS} days")
    if rate.admissions > _MOST_ADMISSIONS:
        raise ValueError(f"{text!r} allows over {_MOST_ADMISSIONS:,}: use a shorter interval")
    return rate

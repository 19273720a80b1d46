"""RFC 3339 times, read as strictly as Go reads them."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta

_SYNTAX = re.compile(
    r"(\d{4})-(\d\d)-(\d\d)T(\d\d?):(\d\d):(\d\d)(?:[.,](\d+))?(?:Z|([+-])([01]\d|2[0-4]):([0-5]\d))",
    re.ASCII,
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Time(int):
    """Milliseconds since 1970."""

    __slots__ = ()


def parse_time(text: object, *, round_up: bool = False) -> Time:
    problem = f"{text!r} is not a time, such as 2026-01-31T09:00:00Z"
    match = _SYNTAX.fullmatch(text) if isinstance(text, str) else None
    if match is None:
        raise ValueError(problem)
    year, month, day, hour, minute, second = map(int, match.groups()[:6])
    fraction, sign, zone_hours, zone_minutes = match.groups("0")[6:]
    try:
        local = datetime(year, month, day, hour, minute, second, tzinfo=UTC)
    except ValueError:
        raise ValueError(problem) from None
    zone = (int(zone_hours) * 60 + int(zone_minutes)) * (-60_000 if sign == "-" else 60_000)
    millis = int(fraction[:3].ljust(3, "0")) + (round_up and bool(fraction[3:9].strip("0")))
    return Time((local - _EPOCH) // timedelta(milliseconds=1) - zone + millis)


def time_if_any(text: object) -> Time | None:
    """For a field that only breaks ties, so that no manifest is refused for it."""
    try:
        return parse_time(text) if text else None
    except ValueError:
        return None


def format_time(millis: int) -> str:
    """To the second, as Kubernetes writes times."""
    return (_EPOCH + timedelta(seconds=millis // 1000)).isoformat().replace("+00:00", "Z")

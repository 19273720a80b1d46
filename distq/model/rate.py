"""A limit on how much may be spent in any interval: of starts, or of a resource such as tokens."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from distq.model.quantity import PODS, UNIT, amounts_of, format_amount, parse_quantity

RATE = "@rate"
"""Among amounts, this counts starts in thousandths. No resource can have such a name."""

MOST = 10**12 * UNIT
"""Of any rate or cost. A few of these add up exactly in Lua's numbers."""

_PERIODS = {
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1000),
    **dict.fromkeys(("m", "min", "minute", "minutes"), 60_000),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3_600_000),
    **dict.fromkeys(("d", "day", "days"), 86_400_000),
}
_SYNTAX = re.compile(r"\s*(\d[\w.]{0,30})\s*/\s*(\d{1,9})?\s*([a-z]+)\s*", re.ASCII)
_LONGEST_DAYS = 366
_MOST_RATES, _MOST_SHARES = 16, 32


class Rate(NamedTuple):
    resource: str
    interval: int
    """In milliseconds."""
    most: int

    def __str__(self) -> str:
        period = next(period for period in "dhms" if self.interval % _PERIODS[period] == 0)
        count, amount = self.interval // _PERIODS[period], format_amount(self.resource, self.most)
        unit = "" if self.resource == RATE else f" {self.resource}"
        return f"{amount}{unit}/{count if count > 1 else ''}{period}"


def parse_starts(text: str) -> tuple[Rate, ...]:
    """Read ``500/m, 10000/d``. Raises ValueError."""
    return _distinct(_parse(RATE, part) for part in text.split(","))


def parse_rates(text: str) -> tuple[Rate, ...]:
    """Read ``tokens=200k/m, tokens=5M/d``. Raises ValueError."""
    rates = []
    for name, equals, rate in (part.partition("=") for part in text.split(",")):
        if not equals:
            raise ValueError(f"{name.strip()!r:.60} is not of the form tokens=200000/m")
        if name.strip() == PODS:
            raise ValueError(f"{PODS!r} is not a resource: starts go in the rate")
        (resource,) = amounts_of({name.strip(): parse_quantity(0)})
        rates.append(_parse(resource, rate))
    return _distinct(rates)


def starts_text(rate: object) -> object:
    """Return a rate, or a list of them, as ``parse_starts`` reads it."""
    return ", ".join(map(str, rate)) if isinstance(rate, list | tuple) else rate


def rates_text(rates: object) -> str:
    """Return a dict of rates, or of lists of them, as ``parse_rates`` reads it."""
    if not isinstance(rates, Mapping):
        raise ValueError(
            f'rates must be a dict, such as {{"tokens": "200000/m"}}, not {rates!r:.60}'
        )
    each = ((name, str(starts_text(rate)).split(",")) for name, rate in rates.items())
    return ", ".join(f"{name}={part.strip()}" for name, parts in each for part in parts)


def parse_shares(text: str) -> dict[str, float]:
    """Read each team's part of a throttle's rates from JSON. Raises ValueError."""
    try:
        parts = msgspec.json.decode(text, type=dict[str, float])
    except msgspec.DecodeError:
        raise ValueError('expected a fraction for each value, such as {"search": 0.7}') from None
    if not 0 < len(parts) <= _MOST_SHARES:
        raise ValueError(f"there must be from 1 to {_MOST_SHARES} shares")
    if min(parts.values()) < 0 or sum(parts.values()) > 1 + 1e-9:
        raise ValueError("the shares are fractions, and must add up to 1 at most")
    return parts


def _parse(resource: str, text: str) -> Rate:
    match = _SYNTAX.fullmatch(text)
    if match is None or match[3] not in _PERIODS or (resource == RATE and not match[1].isdecimal()):
        raise ValueError(
            f"{text.strip()!r:.60} is not a rate: give a whole number for each s, m, h or d, "
            "such as 100/m or 10/30s"
        )
    rate = Rate(resource, int(match[2] or 1) * _PERIODS[match[3]], parse_quantity(match[1]).millis)
    if not 0 < rate.interval <= _LONGEST_DAYS * _PERIODS["d"]:
        raise ValueError(f"the interval of {text!r} must be from 1 second to {_LONGEST_DAYS} days")
    if rate.most > MOST:
        raise ValueError(f"{text!r} allows over {MOST // UNIT:,}: use a shorter interval")
    return rate


def _distinct(rates: Iterable[Rate]) -> tuple[Rate, ...]:
    ordered = tuple(sorted(rates))
    if len({rate[:2] for rate in ordered}) < len(ordered):
        raise ValueError("two rates have the same resource and interval. A number takes no commas")
    if len(ordered) > _MOST_RATES:
        raise ValueError(f"there may be at most {_MOST_RATES} rates")
    return ordered

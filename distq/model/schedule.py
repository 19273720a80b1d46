"""An account's limits through time."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from distq.model.quantity import Amounts
from distq.model.rate import Rate


class Step(NamedTuple):
    start: int
    limits: Amounts
    rates: tuple[Rate, ...] = ()


class Schedule(NamedTuple):
    steps: Sequence[Step]
    """In order of time. The first is from 1970."""
    span: tuple[int, int] | None = None
    """Windows recur for ever, so they are worked out only from one time until another."""
    meters: tuple[tuple[str, int], ...] = ()
    """The resource and the interval of each rate that it ever has."""

    def at(self, now: int) -> Step:
        steps = self.steps
        return steps[0] if len(steps) == 1 else steps[self._position(now) - 1]

    def next_change(self, now: int) -> int | None:
        position = self._position(now)
        return self.steps[position].start if position < len(self.steps) else None

    def _position(self, now: int) -> int:
        return bisect_right(self.steps, now, 1, key=attrgetter("start"))


def laid_over(start: int, layers: Sequence[Step]) -> Step:
    """The first layer to name a limit wins, and likewise for the rates of each resource."""
    limits = {name: limit for layer in reversed(layers) for name, limit in layer.limits.items()}
    rates: list[Rate] = []
    for layer in layers:
        named = {rate.resource for rate in rates}
        rates += [rate for rate in layer.rates if rate.resource not in named]
    return Step(start, limits, tuple(sorted(rates)))


def strictest(start: int, steps: Sequence[Step]) -> Step:
    """A step that admits nothing which any of these would refuse."""
    limits: Amounts = {}
    for step in steps:
        limits |= {name: min(limit, limits.get(name, limit)) for name, limit in step.limits.items()}
    lowest = {rate[:2]: rate for rate in sorted((r for s in steps for r in s.rates), reverse=True)}
    return Step(start, limits, tuple(sorted(lowest.values())))

"""A throttle's limit on what is held at once, with kube-throttler's verdicts."""

from __future__ import annotations

from copy import copy
from math import inf
from typing import Literal, get_args

from distq.limits.limit import Limit
from distq.model.quantity import Amounts, add_amounts

Verdict = Literal[
    "pod-requests-exceeds-threshold",
    "active",
    "insufficient",
    "backing-off",
    "rate-limited",
    "not-throttled",
]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
"""From worst to best."""


class ConcurrencyLimit(Limit):
    __slots__ = ("_margin", "limits", "used")

    def __init__(self, limits: Amounts, used: Amounts, throttled_on_equal: bool) -> None:
        self.limits, self.used, self._margin = limits, used, int(throttled_on_equal)

    def room(self, resource: str) -> float:
        if (limit := self.limits.get(resource)) is None:
            return inf
        return limit - self._margin - self.used.get(resource, 0)

    def room_when_empty(self, resource: str) -> float:
        return self.room(resource) + self.used.get(resource, 0)

    def without(self, kept: Amounts) -> ConcurrencyLimit:
        """The limit as it is for those who must leave this much to a nominee."""
        rest = copy(self)
        rest.used = dict(self.used)
        add_amounts(rest.used, kept)
        return rest

    def verdict(self, request: Amounts, held: Amounts) -> tuple[Verdict, str | None]:
        """The worst verdict on any resource, and that resource. ``held`` is the requester's."""
        if not (short := self.short(request)):
            return "not-throttled", None
        refusals = [(self._refusal(r, held.get(r, 0) + request[r]), r) for r in short]
        return min(refusals, key=lambda refusal: (VERDICTS.index(refusal[0]), refusal[1]))

    def _refusal(self, resource: str, total: int) -> Verdict:
        if total > self.limits[resource]:
            return "pod-requests-exceeds-threshold"
        return "active" if self.used.get(resource, 0) >= self.limits[resource] else "insufficient"

"""A throttle's rates, their shares and its back-off. ``lua/lib/rate.lua`` has the twin."""

from __future__ import annotations

from math import ceil, inf
from typing import Literal, NamedTuple

from distq.limits.accounts import owner_of
from distq.limits.concurrency import ConcurrencyLimit, Verdict
from distq.limits.ledger import Ledger
from distq.limits.meters import Meter
from distq.model.quantity import PODS, Amounts
from distq.model.rate import RATE, Rate

RESUMES_FOR_MS = 60_000
_MOST_SLACK_MS = 100


class Reading(NamedTuple):
    """One rate on one account, at one moment."""

    rate: Rate
    meter: Meter
    pending: int
    """What is reserved for tasks that have yet to start, or is about to be committed."""
    now: int

    @property
    def used(self) -> int:
        return self.meter.spent_after(self.now - self.rate.interval) + self.pending

    @property
    def debt(self) -> int:
        """What was spent beyond the rate, and is being made up for in later intervals."""
        return self.meter.spent_after(self.now)

    def falls_to(self, amount: float) -> int:
        """When no more than ``amount`` is used, if what is pending starts at once."""
        if amount < self.pending:
            return self.now + self.rate.interval
        time = self.meter.latest_beyond(amount - self.pending)
        return self.now if time is None else max(time + self.rate.interval, self.now)


class Closure(NamedTuple):
    """Nothing may start until a time, whatever its size."""

    cause: Literal["backing-off", "resuming", "borrowing"]
    until: int


class RateLimit(ConcurrencyLimit):
    """Each resource has the figures of whichever of its limits has the least room."""

    __slots__ = ("_ceilings", "binding", "closure", "readings")

    def __init__(
        self,
        rest: ConcurrencyLimit,
        rates: tuple[Rate, ...],
        part: float | None,
        ledger: Ledger,
        account: str,
        now: int,
    ) -> None:
        """An account that has a ``part`` is one team's share of its throttle's rates."""
        super().__init__(dict(rest.limits), dict(rest.used), bool(rest._margin))
        self.readings = [_read(ledger, account, rate, now) for rate in rates]
        self.binding: dict[str, Reading] = {}
        self._ceilings = {name: rest.room_when_empty(name) for name in rest.limits}
        self.closure: Closure | None = None
        if part is not None:
            self._close("borrowing", _may_borrow_at(ledger, account, self.readings, part), now)
            return
        for reading in self.readings:
            name, most, used = reading.rate.resource, reading.rate.most, reading.used
            self._ceilings[name] = min(self._ceilings.get(name, inf), most)
            if most - used < self.room(name):
                self.limits[name], self.used[name], self.binding[name] = most, used, reading
        closed_until = max(ledger.meters.of(a).closed_until for a in (account, owner_of(account)))
        self._close("backing-off", closed_until, now)
        if closed_until and not self.closure:
            self._close("resuming", _resumes_at(ledger, account, self.readings, closed_until), now)

    def _close(
        self, cause: Literal["backing-off", "resuming", "borrowing"], at: int, now: int
    ) -> None:
        self.closure = Closure(cause, at) if at > now else None

    def room(self, resource: str) -> float:
        if self.closure and resource == PODS:
            return 0
        return super().room(resource) + self._margin * (resource in self.binding)

    def room_when_empty(self, resource: str) -> float:
        return self._ceilings.get(resource, inf)

    def waits_for_time(self, resource: str) -> bool:
        return resource in self.binding or (resource == PODS and self.closure is not None)

    @property
    def frees_at(self) -> int | None:
        if self.closure:
            return self.closure.until
        firsts = ((r.meter.first_after(r.now - r.rate.interval), r.rate) for r in self.readings)
        return min((time + rate.interval for time, rate in firsts if time), default=None)

    def allows_at(self, request: Amounts, now: int) -> int | None:
        """When the rates have room for the request, or None if they never have."""
        at = self.closure.until if self.closure else now
        for reading in self.readings if self.binding else ():
            if wanted := request.get(reading.rate.resource, 0):
                if wanted > reading.rate.most:
                    return None
                at = max(at, reading.falls_to(reading.rate.most - wanted))
        return at

    def _refusal(self, resource: str, total: int) -> Verdict:
        if total > self._ceilings.get(resource, inf) + self._margin * (
            resource not in self.binding
        ):
            return "pod-requests-exceeds-threshold"
        if resource == PODS and self.closure and self.closure.cause == "backing-off":
            return "backing-off"
        return (
            "rate-limited" if self.waits_for_time(resource) else super()._refusal(resource, total)
        )


def _read(ledger: Ledger, account: str, rate: Rate, now: int) -> Reading:
    name = RATE if rate.resource == RATE else f"{RATE} {rate.resource}"
    reserved = ledger.reserved.get(account, {}).get(name, 0)
    assumed = ledger.meters.assumed.get(account, {}).get(rate.resource, 0)
    return Reading(rate, ledger.meters.of(account).meter(rate), reserved + assumed, now)


def _paced_until(ledger: Ledger, account: str, rate: Rate, now: int, at_least: int = 0) -> int:
    at = ledger.meters.of(account).meter(rate).paced_until
    if assumed := ledger.meters.assumed.get(account, {}).get(rate.resource):
        slack = min(rate.interval / 100, _MOST_SLACK_MS)
        at = max(at, now - slack, at_least) + rate.interval * assumed / max(rate.most, 1)
    return ceil(at)


def _resumes_at(ledger: Ledger, account: str, readings: list[Reading], closed_until: int) -> int:
    shortest = min((reading.rate.interval for reading in readings), default=0)
    paced = (
        _paced_until(ledger, account, reading.rate, reading.now, closed_until)
        for reading in readings
        if reading.rate.interval == shortest
    )
    return min(max(paced, default=0), closed_until + min(shortest, RESUMES_FOR_MS))


def _may_borrow_at(ledger: Ledger, account: str, readings: list[Reading], part: float) -> int:
    times = [0]
    for reading in readings:
        if reading.used >= (own := ceil(part * reading.rate.most)):
            paced = _paced_until(ledger, owner_of(account), reading.rate, reading.now)
            times.append(min(paced, reading.falls_to(own - 1)) if own else paced)
    return max(times)

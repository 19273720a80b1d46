"""Whether there is room for what is asked, as far as the snapshot can tell."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from distq.clock import millis
from distq.hub.lines import rank_of
from distq.hub.snapshot import Snapshot
from distq.model.quantity import Amounts, Charges, add_amounts, format_amount
from distq.plugins.throttle import VERDICTS, Verdict, judge


class Check(NamedTuple):
    """What one throttle says to one workload or gang."""

    throttle: str
    verdict: Verdict
    resource: str | None
    used: Amounts
    limits: Amounts
    asked: Amounts
    kept_for: str | None = None
    """The waiter whose room it must leave, and how much that is."""
    kept: Amounts = {}

    @property
    def refuses(self) -> bool:
        return self.verdict != "not-throttled"

    def figure(self, amounts: Amounts) -> str:
        return format_amount(self.resource or "", amounts.get(self.resource or "", 0))

    def describe(self) -> str:
        limit = f"{self.figure(self.limits)} {self.resource}"
        if self.verdict == "pod-requests-exceeds-threshold":
            return f"{self.throttle} allows {limit} in all, so it can never fit"
        text = f"{self.throttle} has {self.figure(self.used)} of {limit} in use"
        if self.resource in self.kept:
            text += f" and keeps {self.figure(self.kept)} for {self.kept_for}"
        return f"{text}, and it asks for {self.figure(self.asked)}"


def check_throttles(
    snapshot: Snapshot, key: str, rank: str, ask: Charges, throttles: Iterable[str], now: int
) -> list[Check]:
    checks = []
    for throttle in throttles:
        check = _check(snapshot, key, throttle, ask.get(throttle, {}), now)
        contested = check.asked and throttle in snapshot.ledger.lines
        if contested and (keeper := _keeper(snapshot, throttle, key, rank, now)):
            check = _leaving_room(snapshot, check, *keeper)
        checks.append(check)
    return checks


def check_waiter(snapshot: Snapshot, key: str, now: int) -> list[Check]:
    """Judge a waiter by what it asked for when it last tried."""
    wait = snapshot.ledger.claim(key).wait
    return (
        check_throttles(snapshot, key, wait.rank, wait.ask, sorted(wait.ask), now) if wait else []
    )


def rank(snapshot: Snapshot, key: str, priority: int) -> str:
    return rank_of(priority, snapshot.ledger.claim(key).wait)


def refusals(checks: Iterable[Check]) -> list[Check]:
    """The throttles that say no, worst first."""
    return sorted((c for c in checks if c.refuses), key=lambda c: VERDICTS.index(c.verdict))


def crowded(snapshot: Snapshot, ask: Charges) -> list[str]:
    """The clusters that lack room for it."""
    capacities = ((account, snapshot.capacity(account)) for account in ask)
    return [account for account, c in capacities if c and not c.fits(account, ask[account])]


def _check(snapshot: Snapshot, key: str, throttle: str, asked: Amounts, now: int) -> Check:
    limits, used = snapshot.throttles.limits(throttle, now), snapshot.ledger.used.get(throttle, {})
    held = snapshot.ledger.held(key).get(throttle, {})
    verdict, resource = judge(limits, used, asked, held, snapshot.settings.throttled_on_equal)
    return Check(throttle, verdict, resource, dict(used), limits, asked)


def _leaving_room(snapshot: Snapshot, check: Check, keeper: str, kept: Amounts) -> Check:
    check = check._replace(kept_for=keeper, kept=kept)
    if check.refuses:
        return check
    add_amounts(taken := dict(check.used), kept)
    _, resource = judge(check.limits, taken, check.asked, {}, snapshot.settings.throttled_on_equal)
    return check._replace(verdict="insufficient", resource=resource) if resource else check


def _keeper(
    snapshot: Snapshot, throttle: str, key: str, rank: str, now: int
) -> tuple[str, Amounts] | None:
    """The best waiter ahead of ``rank`` that this throttle has starved, and what it needs."""
    since = now - millis(snapshot.settings.keep_room_after)
    for its_rank, waiter in snapshot.ledger.starving(throttle, since):
        wait = snapshot.ledger.claim(waiter).wait
        if its_rank >= rank or wait is None:
            break
        blocked = (
            waiter != key and _check(snapshot, waiter, throttle, wait.ask[throttle], now).refuses
        )
        if blocked and could_ever_fit(snapshot, waiter, wait.ask, now):
            return waiter, wait.ask[throttle]
    return None


def could_ever_fit(snapshot: Snapshot, key: str, ask: Charges, now: int) -> bool:
    """Whether it would fit if nothing else held anything."""
    for throttle, asked in ask.items():
        held, limits = (
            snapshot.ledger.held(key).get(throttle, {}),
            snapshot.throttles.limits(throttle, now),
        )
        if judge(limits, held, asked, held, snapshot.settings.throttled_on_equal)[1]:
            return False
    return True

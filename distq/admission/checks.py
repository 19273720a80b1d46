"""Whether there is room for what is asked, as far as the snapshot can tell."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from distq.cache.snapshot import Snapshot
from distq.clock import millis
from distq.model.quantity import Amounts, Charges, add_amounts, format_amount
from distq.quota.throttles import VERDICTS, Verdict, verdict_on
from distq.quota.wait_queues import rank_of


class ThrottleCheck(NamedTuple):
    """What one throttle says to one workload or gang."""

    throttle: str
    verdict: Verdict
    resource: str | None
    used: Amounts
    limits: Amounts
    requested: Amounts
    nominee: str | None = None
    """The waiter whose room it must leave, and how much that is."""
    nominated: Amounts = {}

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
        if self.resource in self.nominated:
            text += f" and keeps {self.figure(self.nominated)} for {self.nominee}"
        return f"{text}, and it asks for {self.figure(self.requested)}"


def check_throttles(
    snapshot: Snapshot, key: str, rank: str, requested: Charges, throttles: Iterable[str], now: int
) -> list[ThrottleCheck]:
    checks = []
    for throttle in throttles:
        check = _check(snapshot, key, throttle, requested.get(throttle, {}), now)
        contested = check.requested and throttle in snapshot.ledger.wait_queues
        if contested and (nominee := _nominee(snapshot, throttle, key, rank, now)):
            check = _with_nomination(snapshot, check, *nominee)
        checks.append(check)
    return checks


def check_waiter(snapshot: Snapshot, key: str, now: int) -> list[ThrottleCheck]:
    """Judge a waiter by what it asked for when it last tried."""
    wait = snapshot.ledger.allocation(key).wait
    return (
        check_throttles(snapshot, key, wait.rank, wait.requested, sorted(wait.requested), now)
        if wait
        else []
    )


def rank(snapshot: Snapshot, key: str, priority: int) -> str:
    return rank_of(priority, snapshot.ledger.allocation(key).wait)


def refusals(checks: Iterable[ThrottleCheck]) -> list[ThrottleCheck]:
    """The throttles that say no, worst first."""
    return sorted((c for c in checks if c.refuses), key=lambda c: VERDICTS.index(c.verdict))


def insufficient(snapshot: Snapshot, requested: Charges) -> list[str]:
    """The clusters that lack room for it."""
    capacities = ((account, snapshot.capacity(account)) for account in requested)
    return [account for account, c in capacities if c and not c.fits(account, requested[account])]


def _check(
    snapshot: Snapshot, key: str, throttle: str, requested: Amounts, now: int
) -> ThrottleCheck:
    limits, used = snapshot.throttles.limits(throttle, now), snapshot.ledger.used.get(throttle, {})
    held = snapshot.ledger.held(key).get(throttle, {})
    verdict, resource = verdict_on(
        limits, used, requested, held, snapshot.settings.throttled_on_equal
    )
    return ThrottleCheck(throttle, verdict, resource, dict(used), limits, requested)


def _with_nomination(
    snapshot: Snapshot, check: ThrottleCheck, nominee: str, nominated: Amounts
) -> ThrottleCheck:
    check = check._replace(nominee=nominee, nominated=nominated)
    if check.refuses:
        return check
    add_amounts(taken := dict(check.used), nominated)
    _, resource = verdict_on(
        check.limits, taken, check.requested, {}, snapshot.settings.throttled_on_equal
    )
    return check._replace(verdict="insufficient", resource=resource) if resource else check


def _nominee(
    snapshot: Snapshot, throttle: str, key: str, rank: str, now: int
) -> tuple[str, Amounts] | None:
    """The best waiter ahead of ``rank`` that this throttle has starved, and what it needs."""
    since = now - millis(snapshot.settings.keep_room_after)
    for its_rank, waiter in snapshot.ledger.long_waiters(throttle, since):
        wait = snapshot.ledger.allocation(waiter).wait
        if its_rank >= rank or wait is None:
            break
        blocked = (
            waiter != key
            and _check(snapshot, waiter, throttle, wait.requested[throttle], now).refuses
        )
        if blocked and could_ever_fit(snapshot, waiter, wait.requested, now):
            return waiter, wait.requested[throttle]
    return None


def could_ever_fit(snapshot: Snapshot, key: str, requested: Charges, now: int) -> bool:
    """Whether it would fit if nothing else held anything."""
    for throttle, amounts in requested.items():
        held, limits = (
            snapshot.ledger.held(key).get(throttle, {}),
            snapshot.throttles.limits(throttle, now),
        )
        if verdict_on(limits, held, amounts, held, snapshot.settings.throttled_on_equal)[1]:
            return False
    return True

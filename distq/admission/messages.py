"""A throttle's refusal, in words."""

from __future__ import annotations

from distq.admission.checks import ThrottleCheck
from distq.cache.snapshot import Snapshot
from distq.limits.accounts import owner_of, value_of
from distq.model.quantity import PODS
from distq.model.rate import RATE
from distq.model.times import format_time


def account_name(snapshot: Snapshot, account: str) -> str:
    """Such as "Throttle/default/each for customer=acme"."""
    key, value = owner_of(account), value_of(account)
    throttle = snapshot.throttles.by_key.get(key)
    if value is None or throttle is None:
        return account
    return f"{key} for {throttle.options.per}={value}"


def rate_allows_at(snapshot: Snapshot, check: ThrottleCheck, now: int) -> int | None:
    """When a rate that refuses a request will have room, if nobody else takes that."""
    wanted = check.requested.get(RATE, 0) + check.nominated.get(RATE, 0)
    at = snapshot.rate_allows_at(check.account, {RATE: wanted}, now) if wanted else None
    return at if at is not None and at > now else None


def describe(snapshot: Snapshot, check: ThrottleCheck, now: int, counted_as: str) -> str:
    name, never = account_name(snapshot, check.account), "pod-requests-exceeds-threshold"
    step = snapshot.throttles.schedule(check.account, now).at(now)
    limit = (
        f"{check.figure(check.limits)} {counted_as if check.resource == PODS else check.resource}"
    )
    kept = ""
    if check.resource in check.nominated:
        kept = f" and keeps {check.figure(check.nominated)} for {check.nominee}"
    if check.verdict == never:
        allowed = f"a rate of {step.rate}" if check.resource == RATE else f"{limit} in all"
        return f"{name} allows {allowed}, so it {_outlook(snapshot, check.account, now)}"
    if check.resource == RATE:
        at = rate_allows_at(snapshot, check, now)
        text = f"{name} has admitted {check.figure(check.used)} of its {step.rate}{kept}"
        return f"{text}, and next has room at {format_time(at + 999)}" if at else text
    text = f"{name} has {check.figure(check.used)} of {limit} in use{kept}"
    return f"{text}, and it asks for {check.figure(check.requested)}"


def _outlook(snapshot: Snapshot, account: str, now: int) -> str:
    at = snapshot.throttles.window_changes_at(account, now)
    return f"cannot fit before {format_time(at)}" if at else "can never fit"

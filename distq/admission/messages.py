"""A throttle's refusal, in words."""

from __future__ import annotations

from distq.admission.checks import ThrottleCheck
from distq.cache.snapshot import Snapshot
from distq.limits.accounts import owner_of, value_of
from distq.model.quantity import PODS, add_amounts
from distq.model.times import format_time

NEVER_FITS = "can never fit"
CLOSURES = {
    "backing-off": "is backing off until",
    "resuming": "is resuming at an even pace after a back-off, and next has room at",
    "borrowing": "has used its share of the rate, and may next borrow at",
}


def account_name(snapshot: Snapshot, account: str) -> str:
    """Such as "Throttle/default/each for customer=acme"."""
    key, value = owner_of(account), value_of(account)
    throttle = snapshot.throttles.by_key.get(key)
    if value is None or throttle is None:
        return account
    return f"{key} for {throttle.options.per or throttle.options.share_by}={value}"


def pause_text(snapshot: Snapshot, account: str) -> str:
    pause = snapshot.throttles.by_key[account]
    selectors = " or ".join(term.pod_selector.text() for term in pause.terms)
    since = format_time(pause.options.paused_since or 0)
    return f"work with {selectors} has been paused since {since}"


def rate_allows_at(snapshot: Snapshot, check: ThrottleCheck, now: int) -> int | None:
    """When a rate that refuses a request will have room, if nobody else takes that."""
    add_amounts(wanted := dict(check.requested), check.nominated)
    at = snapshot.rate_allows_at(check.account, wanted, now)
    return at if at is not None and at > now else None


def describe(snapshot: Snapshot, check: ThrottleCheck, now: int, counted_as: str) -> str:
    name, never = account_name(snapshot, check.account), "pod-requests-exceeds-threshold"
    limit = (
        f"{check.figure(check.limits)} {counted_as if check.resource == PODS else check.resource}"
    )
    kept = ""
    if check.resource in check.nominated:
        kept = f" and keeps {check.figure(check.nominated)} for {check.nominee}"
    if check.verdict == never:
        allowed = f"a rate of {check.rate}" if check.rate else f"{limit} in all"
        return f"{name} allows {allowed}, so it {_outlook(snapshot, check.account, now)}"
    if check.closure:
        return f"{name} {CLOSURES[check.closure.cause]} {format_time(check.closure.until + 999)}"
    if check.rate:
        at = rate_allows_at(snapshot, check, now)
        text = f"{name} has admitted {check.figure(check.used)} of its {check.rate}{kept}"
        return f"{text}, and next has room at {format_time(at + 999)}" if at else text
    text = f"{name} has {check.figure(check.used)} of {limit} in use{kept}"
    return f"{text}, and it asks for {check.figure(check.requested)}"


def _outlook(snapshot: Snapshot, account: str, now: int) -> str:
    at = snapshot.throttles.window_changes_at(account, now)
    return f"cannot fit before {format_time(at)}" if at else NEVER_FITS

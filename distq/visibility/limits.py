"""How full each throttle is: its usage, its values, its rate and its windows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from distq.cache.snapshot import Snapshot
from distq.limits.accounts import is_per_value, owner_of, value_of
from distq.model.quantity import UNIT, Amounts, format_amounts
from distq.model.rate import RATE
from distq.model.times import format_time

Fields = dict[str, Any]


class Fullness(NamedTuple):
    share: float
    resource: str | None
    """The one that is fullest, which may be the rate. None if there is no limit."""
    used: int = 0
    limit: int = 0


def fullness(snapshot: Snapshot, account: str, now: int) -> Fullness:
    throttle = snapshot.throttle_limit(account, now)
    limits, used = throttle.limits, throttle.used
    each = (
        Fullness(used.get(name, 0) / limit if limit else 1, name, used.get(name, 0), limit)
        for name, limit in limits.items()
    )
    return max(each, default=Fullness(0, None))


def throttles_in_force(
    snapshot: Snapshot, now: int, waiters: Counter[str] | None = None
) -> Iterator[tuple[str, list[str]]]:
    """Yield each throttle's key and the accounts of its active values, fullest first.

    ``waiters`` has the wait queues' lengths, if the snapshot lacks some of the waiters.
    """
    ledger, values = snapshot.ledger, dict[str, list[str]]()
    lengths = waiters or ledger.waiters.lengths
    for account in {*ledger.used, *ledger.admissions.accounts, *lengths}:
        if (key := owner_of(account)) != account:
            values.setdefault(key, []).append(account)

    def pressure(account: str) -> tuple[float, int, str]:
        return -fullness(snapshot, account, now).share, -lengths[account], account

    for key, throttle in sorted(snapshot.throttles.by_key.items()):
        if throttle.spec.throttler_name == snapshot.settings.throttler_name:
            yield key, sorted(values.get(key, ()), key=pressure)


def below_own_limits(snapshot: Snapshot, now: int, tenants: list[str]) -> list[str]:
    """Leave out the tenants that cannot take their turn, as their own account is full."""
    ledger = snapshot.ledger
    full = {
        value_of(account)
        for account in ({*ledger.used, *ledger.admissions.accounts} if tenants else ())
        if is_per_value(account) and fullness(snapshot, account, now).share >= 1
    }
    return [name for name in tenants if name not in full]


def throttle_summaries(snapshot: Snapshot, now: int) -> dict[str, Fields]:
    summaries = {}
    for key, accounts in throttles_in_force(snapshot, now):
        summaries[key] = summary = account_summary(snapshot, key, now)
        if "per" in summary:
            summary["used"] = format_amounts(most_used(snapshot, accounts))
            summary["values"] = {
                value_of(account): {
                    "used": format_amounts(snapshot.ledger.used.get(account, {})),
                    "waiting": snapshot.ledger.waiters.lengths[account],
                    **_rate(snapshot, account, now),
                }
                for account in accounts
            }
    return summaries


def most_used(snapshot: Snapshot, accounts: list[str]) -> Amounts:
    most: Amounts = {}
    for account in accounts:
        for name, amount in snapshot.ledger.used.get(account, {}).items():
            most[name] = max(amount, most.get(name, 0))
    return most


def account_summary(snapshot: Snapshot, account: str, now: int) -> Fields:
    summary: Fields = {
        "used": format_amounts(snapshot.ledger.used.get(account, {})),
        "threshold": format_amounts(snapshot.throttles.limits(account, now)),
        **_rate(snapshot, account, now),
    }
    if (throttle := snapshot.throttles.by_key.get(owner_of(account))) is None:
        return summary
    options = throttle.options
    if options.per is not None:
        value = value_of(account)
        summary |= {"per": options.per} | ({} if value is None else {"value": value})
    if options.windows:
        at = snapshot.throttles.window_changes_at(account, now)
        summary["windows"] = {
            "open": [window.text for window in options.windows if window.is_open(now)],
            "changeAt": at and format_time(at),
        }
    return summary


def _rate(snapshot: Snapshot, account: str, now: int) -> Fields:
    if (rate := snapshot.throttles.schedule(account, now).at(now).rate) is None:
        return {}
    recent = snapshot.throttle_limit(account, now).used[RATE] // UNIT
    at = snapshot.rate_allows_at(account, {RATE: UNIT}, now)
    next_in = None if at is None else (at - now) / 1000
    return {"rate": {"limit": str(rate), "admitted": recent, "nextInSeconds": next_in}}

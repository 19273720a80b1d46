"""How full each throttle is: its usage, its values, its rate and its windows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from distq.admission.messages import pause_text
from distq.cache.snapshot import Snapshot
from distq.limits.accounts import is_per_value, owner_of, value_account, value_of
from distq.limits.rate import RateLimit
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
    for account in {*ledger.used, *ledger.meters.accounts, *lengths}:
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
        for account in ({*ledger.used, *ledger.meters.accounts} if tenants else ())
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
                    **_own_limits(snapshot, account, now),
                }
                for account in accounts
            }
        elif shares := snapshot.throttles.by_key[key].options.shares:
            summary["shareBy"] = snapshot.throttles.by_key[key].options.share_by
            teams = dict.fromkeys([*(value_account(key, team) for team in shares), *accounts])
            summary["shares"] = {
                value_of(account): {
                    "waiting": snapshot.ledger.waiters.lengths[account],
                    **_rate(snapshot, account, now),
                }
                for account in teams
            }
    return summaries


def _own_limits(snapshot: Snapshot, account: str, now: int) -> Fields:
    if snapshot.throttles.tenant_in(account) is None:
        return {}
    return {"threshold": format_amounts(snapshot.throttles.limits(account, now))}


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
    if snapshot.throttles.is_pause(account):
        summary["pause"] = pause_text(snapshot, account)
    tenant = snapshot.throttles.tenant_in(account)
    own = {"maxWaiting": (tenant and tenant.spec.max_waiting) or options.max_waiting}
    summary |= {
        name: value for name, value in (own | {"ordered": options.ordered}).items() if value
    }
    if options.per is not None:
        value = value_of(account)
        summary |= {"per": options.per} | ({} if value is None else {"value": value})
    elif (team := value_of(account)) is not None and options.share_by:
        summary |= {"per": options.share_by, "value": team}
    if options.windows:
        at = snapshot.throttles.window_changes_at(account, now)
        summary["windows"] = {
            "open": [window.text for window in options.windows if window.is_open(now)],
            "changeAt": at and format_time(at),
        }
    return summary


def _rate(snapshot: Snapshot, account: str, now: int) -> Fields:
    """``rate`` is the first rate of starts, ``rates`` has the others, and all are of a team's share
    if the account is one.
    """
    limit, part = snapshot.throttle_limit(account, now), snapshot.throttles.part(account)
    if not isinstance(limit, RateLimit):
        return {}
    fields: Fields = {} if part is None else {"share": part}
    if limit.closure and limit.closure.cause == "backing-off":
        fields["backOffSeconds"] = (limit.closure.until - now) / 1000
    for reading in limit.readings:
        rate, least = reading.rate, UNIT if reading.rate.resource == RATE else 1
        at = limit.allows_at({rate.resource: least}, now)
        own = {"limit": str(rate), "nextInSeconds": None if at is None else (at - now) / 1000}
        if rate.resource == RATE and "rate" not in fields:
            fields["rate"] = own | {"admitted": reading.used // UNIT}
            continue
        own["resource"] = "starts" if rate.resource == RATE else rate.resource
        own |= {"used": _number(reading.used), "debt": _number(reading.debt)}
        fields.setdefault("rates", []).append(own)
    return fields


def _number(amount: int) -> float:
    return amount / UNIT if amount % UNIT else amount // UNIT

"""Whether there is room for what is asked, as far as the snapshot can tell."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from distq.cache.snapshot import Snapshot
from distq.limits.concurrency import VERDICTS, Verdict
from distq.limits.local_queues import throttles_part
from distq.limits.rate import Closure, RateLimit
from distq.limits.share import Share
from distq.model.quantity import PODS, Amounts, Charges, format_amount
from distq.model.rate import Rate
from distq.waiting import nominations
from distq.waiting.availability import Nomination


class ThrottleCheck(NamedTuple):
    """What one throttle's account says to one workload or gang."""

    account: str
    verdict: Verdict
    resource: str | None
    used: Amounts
    limits: Amounts
    requested: Amounts
    nominee: str | None = None
    """The waiter whose room must be left, and how much that is."""
    nominated: Amounts = {}
    rate: Rate | None = None
    """The rate that refuses it, if any."""
    closure: Closure | None = None

    @property
    def waits_for_time(self) -> bool:
        return self.verdict in ("backing-off", "rate-limited")

    @property
    def refuses(self) -> bool:
        return self.verdict != "not-throttled"

    def figure(self, amounts: Amounts) -> str:
        return format_amount(self.resource or "", amounts.get(self.resource or "", 0))


class ShareCheck(NamedTuple):
    share: Share
    requested: Amounts
    short: list[str]
    """The resources of which the share has too little room."""


def check_share(snapshot: Snapshot, requested: Charges) -> ShareCheck | None:
    """What its share says to a request, or None if nothing is requested of a share."""
    for account in requested if snapshot.shares.by_key else ():
        if (share := snapshot.shares.by_key.get(account)) is not None:
            return ShareCheck(share, requested[account], share.short(requested[account]))
    return None


def check_throttles(
    snapshot: Snapshot, key: str, rank: str, requested: Charges, accounts: Iterable[str], now: int
) -> list[ThrottleCheck]:
    checks, held = [], snapshot.ledger.held(key)
    contested = requested and nominations.has_long_waiters(snapshot, now)
    order = nominations.order_in_turn(snapshot, key, rank, now) if contested else None
    for account in accounts:
        limit, amounts = snapshot.throttle_limit(account, now), requested.get(account, {})
        verdict, resource = limit.verdict(amounts, held.get(account, {}))
        check = ThrottleCheck(account, verdict, resource, dict(limit.used), limit.limits, amounts)
        nomination = (
            order and amounts and nominations.on_throttle(snapshot, account, amounts, order, now)
        )
        if nomination and nomination.key != key:
            if resource is None:
                verdict, resource = limit.without(nomination.kept[account]).verdict(amounts, {})
                verdict = "insufficient" if verdict == "active" else verdict
            check = check._replace(
                verdict=verdict,
                resource=resource,
                nominee=nomination.key,
                nominated=nomination.kept[account],
            )
        if isinstance(limit, RateLimit) and resource is not None:
            reading, closure = limit.binding.get(resource), limit.closure
            rate = reading.rate if reading else None
            check = check._replace(rate=rate, closure=closure if resource == PODS else None)
        checks.append(check)
    return checks


def check_waiter(snapshot: Snapshot, key: str, now: int) -> list[ThrottleCheck]:
    """Judge a waiter by what it asked for when it last tried."""
    if (wait := snapshot.ledger.allocation(key).wait) is None:
        return []
    throttles = sorted(throttles_part(wait.requested))
    return check_throttles(snapshot, key, wait.rank, wait.requested, throttles, now)


def nominations_on_clusters(
    snapshot: Snapshot, key: str, rank: str, kinds: Iterable[str], now: int
) -> list[Nomination]:
    """The nominations that a workload or gang must leave room for."""
    if not nominations.has_long_waiters(snapshot, now):
        return []
    order = nominations.order_in_turn(snapshot, key, rank, now)
    ahead = (n for kind in kinds for n in nominations.on_clusters(snapshot, kind, order, now))
    return [nomination for nomination in ahead if nomination.key != key]


def refusals(checks: Iterable[ThrottleCheck]) -> list[ThrottleCheck]:
    """The throttles that say no, worst first."""
    return sorted((c for c in checks if c.refuses), key=lambda c: VERDICTS.index(c.verdict))


def insufficient(snapshot: Snapshot, requested: Charges) -> list[str]:
    """The clusters that lack room for the request."""
    return [
        account
        for account, amounts in requested.items()
        if (capacity := snapshot.capacity(account)) and not capacity.fits(account, amounts)
    ]

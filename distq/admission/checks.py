"""Whether there is room for what is asked, as far as the snapshot can tell."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from distq.cache.gangs import arrival_of
from distq.cache.snapshot import Snapshot
from distq.limits.local_queues import throttles_part
from distq.limits.share import Share
from distq.limits.throttles import VERDICTS, Verdict, verdict_on
from distq.model.quantity import Amounts, Charges, add_amounts, format_amount
from distq.waiting import nominations
from distq.waiting.availability import Nomination
from distq.waiting.ranks import rank_of


class ThrottleCheck(NamedTuple):
    """What one throttle's account says to one workload or gang."""

    account: str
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


class ShareCheck(NamedTuple):
    share: Share
    requested: Amounts
    short: list[str]
    """The resources of which it has too little room."""


def check_share(snapshot: Snapshot, requested: Charges) -> ShareCheck | None:
    """None if it asks nothing of a share."""
    for account in requested if snapshot.shares.by_key else ():
        if (share := snapshot.shares.by_key.get(account)) is not None:
            return ShareCheck(share, requested[account], share.short(requested[account]))
    return None


def check_throttles(
    snapshot: Snapshot, key: str, rank: str, requested: Charges, accounts: Iterable[str], now: int
) -> list[ThrottleCheck]:
    checks, on_equal, held = [], snapshot.settings.throttled_on_equal, snapshot.ledger.held(key)
    contested = requested and nominations.has_long_waiters(snapshot, now)
    order = nominations.order_of(snapshot, key, rank, now) if contested else None
    for account in accounts:
        (limits, used), amounts = (
            snapshot.limits_and_usage(account, now),
            requested.get(account, {}),
        )
        verdict, resource = verdict_on(limits, used, amounts, held.get(account, {}), on_equal)
        check = ThrottleCheck(account, verdict, resource, dict(used), limits, amounts)
        nomination = (
            order and amounts and nominations.on_throttle(snapshot, account, amounts, order, now)
        )
        if nomination and nomination.key != key:
            check = _with_nomination(check, nomination, on_equal)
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
    """Those that a workload or gang must leave room for."""
    if not nominations.has_long_waiters(snapshot, now):
        return []
    order = nominations.order_of(snapshot, key, rank, now)
    ahead = (n for kind in kinds for n in nominations.on_clusters(snapshot, kind, order, now))
    return [nomination for nomination in ahead if nomination.key != key]


def rank(snapshot: Snapshot, key: str, priority: int, *, front: bool = False) -> str:
    return rank_of(
        priority, snapshot.ledger.allocation(key).wait, arrival_of(snapshot, key), front=front
    )


def refusals(checks: Iterable[ThrottleCheck]) -> list[ThrottleCheck]:
    """The throttles that say no, worst first."""
    return sorted((c for c in checks if c.refuses), key=lambda c: VERDICTS.index(c.verdict))


def insufficient(snapshot: Snapshot, requested: Charges) -> list[str]:
    """The clusters that lack room for it."""
    return [
        account
        for account, amounts in requested.items()
        if (capacity := snapshot.capacity(account)) and not capacity.fits(account, amounts)
    ]


def _with_nomination(check: ThrottleCheck, nomination: Nomination, on_equal: bool) -> ThrottleCheck:
    check = check._replace(nominee=nomination.key, nominated=nomination.kept[check.account])
    if check.refuses:
        return check
    add_amounts(taken := dict(check.used), check.nominated)
    verdict, resource = verdict_on(check.limits, taken, check.requested, {}, on_equal)
    return check._replace(
        verdict="insufficient" if verdict == "active" else verdict, resource=resource
    )

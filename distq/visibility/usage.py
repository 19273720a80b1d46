"""Each throttle, customer, share, pool and cluster, as bars of what is used and asked for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec

from distq.admission.messages import account_name
from distq.cache.snapshot import Snapshot
from distq.limits.accounts import owner_of, value_of
from distq.limits.cohort import by_resource
from distq.limits.share import Share
from distq.model.quantity import PODS, Amounts, Charges, add_charges, format_amount
from distq.model.rate import RATE
from distq.model.resource import Cluster
from distq.profiles.jobs.api import Pool
from distq.visibility.answers import Answer
from distq.visibility.limits import account_summary, fullness, throttles_in_force
from distq.visibility.lines import ClusterLines
from distq.visibility.shares import figures


class Bar(Answer, kw_only=True):
    """Amounts are text in Kubernetes' units, and parts are fractions of the bar's scale."""

    resource: str
    used: str
    limit: str | None
    fullness: float
    """The part that is used. It passes 1 if a limit was lowered under what runs."""
    guaranteed: str | None = None
    borrowed: str | None = None
    borrowed_part: float = 0
    waiting: str | None = None
    """What the waiters ask for, together."""
    waiting_part: float = 0


class Rate(Answer, kw_only=True):
    limit: str
    admitted: int
    next_in_seconds: float | None


class OtherRate(Answer, kw_only=True):
    resource: str
    limit: str
    used: float
    debt: float
    """What was spent beyond the rate, and is being made up for."""
    next_in_seconds: float | None


class Windows(Answer, kw_only=True):
    open: list[str]
    change_at: str | None


class Limit(Answer, kw_only=True):
    """A throttle with per has the bars of its fullest value."""

    key: str
    account: str
    """For the filter of that name, on workloads."""
    type: Literal["throttle", "value", "share"]
    name: str
    bars: list[Bar]
    """The fullest first."""
    waiting: int
    per: str | None = None
    value: str | None = None
    values: int | None = None
    """How many values of its label are active."""
    rate: Rate | None = None
    rates: list[OtherRate] = []
    back_off_seconds: float | None = None
    share: float | None = None
    """For one team: the fraction of the rates that it is guaranteed."""
    windows: Windows | None = None
    cohort: str | None = None
    problem: str | None = None


class ClusterRow(Answer, kw_only=True):
    key: str
    kind: str
    name: str
    labels: dict[str, str]
    bars: list[Bar]
    workloads: int | None
    waiting: int
    """Those that could use it, and that no limit holds back."""
    queue: str | None
    """A pool's RQ queue."""
    workers: int | None = None
    busy_workers: int | None = None
    unserved: bool = False
    """The pool is passed over, as it has no RQ worker."""


class Ranked(NamedTuple):
    """An account's sort key, fullest first."""

    emptiness: float
    fewest_waiting: int
    account: str


class Limits:
    """The limits in their order at one moment. A row is made only when it is asked for."""

    def __init__(self, snapshot: Snapshot, now: int) -> None:
        self._snapshot, self._now = snapshot, now
        self.values = dict(throttles_in_force(snapshot, now))
        """Each throttle's accounts for the values of its label, fullest first."""
        lengths = snapshot.ledger.waiters.lengths
        self._waiting = {
            k: lengths[k] or sum(map(lengths.__getitem__, v)) for k, v in self.values.items()
        }
        ranked = [
            Ranked(-fullness(snapshot, self._shown(key), now).share, -self._waiting[key], key)
            for key in self.values
        ]
        for key, share in snapshot.shares.by_key.items():
            bars = _share_bars(snapshot, share, {})
            ranked.append(Ranked(-bars[0].fullness if bars else 0, -lengths[key], key))
        self.keys = [each.account for each in sorted(ranked)]

    def _shown(self, account: str) -> str:
        """A throttle with ``per`` is shown by its fullest value."""
        values = self.values.get(account)
        return values[0] if values and self._snapshot.throttles.part(values[0]) is None else account

    def row(self, account: str, demand: Charges, now: int | None = None) -> Limit:
        snapshot, now = self._snapshot, now or self._now
        waiting = self._waiting.get(account, snapshot.ledger.waiters.lengths[account])
        if (share := snapshot.shares.by_key.get(account)) is not None:
            problem = snapshot.shares.problem(share)
            return Limit(
                key=account,
                account=account,
                type="share",
                name=share.queue.name,
                bars=_share_bars(snapshot, share, demand.get(account, {})),
                waiting=waiting,
                cohort=share.queue.cohort or None,
                problem=None if problem is None else str(problem),
            )
        shown = self._shown(account)
        summary, asked = account_summary(snapshot, shown, now), demand.get(shown, {})
        throttle = snapshot.throttle_limit(shown, now)
        limits, used = throttle.limits, throttle.used
        bars = [_bar(r, used.get(r, 0), n, n, asked.get(r, 0)) for r, n in limits.items()]
        is_own = owner_of(account) == account
        return Limit(
            key=owner_of(account),
            account=account,
            type="throttle" if is_own else "value",
            name=account_name(snapshot, account),
            bars=_fullest_first(bars),
            waiting=waiting,
            per=summary.get("per"),
            value=value_of(account),
            values=len(self.values.get(account, ())) if is_own and "per" in summary else None,
            rate=msgspec.convert(summary.get("rate"), Rate | None),
            rates=msgspec.convert(summary.get("rates", []), list[OtherRate]),
            back_off_seconds=summary.get("backOffSeconds"),
            share=summary.get("share"),
            windows=msgspec.convert(summary.get("windows"), Windows | None),
        )


def demand_of_waiters(snapshot: Snapshot) -> Charges:
    total: Charges = {}
    for wait in snapshot.ledger.waiters.waits.values():
        add_charges(total, wait.requested)
    return total


def workloads_on_clusters(snapshot: Snapshot) -> Counter[str]:
    counts = Counter[str]()
    for key, workload in snapshot.workloads.items():
        capacity = snapshot.profiles[workload.profile].capacity
        if capacity and (names := snapshot.current_decision(key).clusters):
            counts.update(map(capacity.account, names))
    return counts


def waiters_for_clusters(snapshot: Snapshot, now: int) -> Counter[str]:
    counts = Counter[str]()
    for profile in snapshot.profiles.values():
        if profile.capacity and snapshot.ledger.waiters.lengths[profile.capacity.kind]:
            counts.update(ClusterLines(snapshot, profile.capacity.kind, now).lengths())
    return counts


def clusters_of(snapshot: Snapshot) -> Iterator[Cluster]:
    for profile in snapshot.profiles.values():
        if table := profile.capacity and profile.capacity.table:
            yield from map(table.at, table.rows(table.all).tolist())


def fullest_clusters(snapshot: Snapshot) -> list[Cluster]:
    def order(cluster: Cluster) -> tuple[float, str]:
        parts = (_part(used, size) for _, used, size in cluster_usage(snapshot, cluster))
        return -max(parts, default=0), cluster.key

    return sorted(clusters_of(snapshot), key=order)


def cluster_usage(snapshot: Snapshot, cluster: Cluster) -> Iterator[tuple[str, int, int]]:
    """Each resource that it has, how much is used, and its size. What it reports counts as used."""
    for resource, available in cluster.limits.items():
        if size := cluster.size(resource):
            taken = snapshot.ledger.taken(cluster.key, resource)
            yield resource, max(size - available, 0) + taken, size


def cluster_row(
    snapshot: Snapshot, cluster: Cluster, workloads: int | None = None, waiting: int = 0
) -> ClusterRow:
    kind, usage = cluster.key_kind(), cluster_usage(snapshot, cluster)
    names = {PODS: "slots"} if isinstance(cluster, Pool) else {}
    return ClusterRow(
        key=cluster.key,
        kind=kind,
        name=cluster.name,
        labels=cluster.labels,
        bars=_fullest_first(
            [_bar(names.get(r, r), used, size, size, 0) for r, used, size in usage]
        ),
        workloads=workloads,
        waiting=waiting,
        queue=cluster.queue if isinstance(cluster, Pool) else None,
        unserved=cluster.is_unserved,
    )


def _share_bars(snapshot: Snapshot, share: Share, asked: Amounts) -> list[Bar]:
    """A share's scale is its limit, or else as far as it reaches with what it borrows."""
    columns, bars = figures(snapshot, share), []
    asked = by_resource({name: n for name, n in asked.items() if share.is_limited(name)})
    for name in columns["guaranteed"] | columns["used"]:
        guaranteed, used, borrowed = (
            columns[column].get(name, 0) for column in ("guaranteed", "used", "borrowed")
        )
        limit = columns["limit"].get(name)
        scale = (max(guaranteed, used) if limit is None else limit) or 1
        bars.append(bar := _bar(name, used, limit, scale, asked.get(name, 0)))
        bar.guaranteed, bar.borrowed_part = format_amount(name, guaranteed), borrowed / scale
        bar.borrowed = format_amount(name, borrowed) if borrowed else None
    return _fullest_first(bars)


def _bar(resource: str, used: int, limit: int | None, scale: int, asked: int) -> Bar:
    return Bar(
        resource="admissions" if resource == RATE else resource,
        used=format_amount(resource, used),
        limit=None if limit is None else format_amount(resource, limit),
        fullness=_part(used, scale),
        waiting=format_amount(resource, asked) if asked else None,
        waiting_part=_part(asked, scale) if asked else 0,
    )


def _part(amount: int, scale: int) -> float:
    return amount / scale if scale else 1


def _fullest_first(bars: list[Bar]) -> list[Bar]:
    return sorted(bars, key=lambda bar: (-bar.fullness, bar.resource))

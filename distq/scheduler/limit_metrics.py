"""The metrics of throttles, tenants, shares and pools. Only customers that stand out get series."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

from prometheus_client.core import GaugeMetricFamily, Metric

from distq.cache.snapshot import Snapshot
from distq.limits.accounts import owner_of, value_of
from distq.model.quantity import PODS, UNIT, Amounts
from distq.model.rate import RATE
from distq.profiles.jobs.api import Pool
from distq.tasks.reading import Waiting
from distq.visibility.limits import (
    Fields,
    account_summary,
    below_own_limits,
    fullness,
    most_used,
    throttles_in_force,
)
from distq.visibility.shares import dominant_share, figures
from distq.visibility.usage import cluster_usage, clusters_of
from distq.waiting.index import wait_tree
from distq.waiting.ranks import tenant_of
from distq.waiting.turns import next_tenants

_NAMED = 10

_THROTTLE_GAUGES = {
    "spec_threshold": "The threshold in the spec",
    "status_calculated_threshold": "The threshold in force",
    "status_used": "What is held",
    "status_throttled": "1 if the threshold in force is used up",
}
_OPTION_GAUGES = {
    "throttle_values": ("Values of its label that are active", []),
    "throttle_values_full": ("Those of them that are at a limit", []),
    "throttle_value_fullness": ("A value's share of its limit, for the fullest", ["value"]),
    "throttle_value_waiters": ("Those who wait for that value", ["value"]),
    "throttle_rate_limit": ("Admissions that its rate allows in an interval", []),
    "throttle_rate_admitted": ("Admissions in the last interval", ["value"]),
    "throttle_rate_next_seconds": ("Until the rate next allows one", ["value"]),
    "throttle_unit_limit": ("What a rate in units allows in its interval", ["resource", "rate"]),
    "throttle_unit_used": ("What was spent in that interval", ["value", "resource", "rate"]),
    "throttle_unit_debt": ("What was spent beyond it", ["value", "resource", "rate"]),
    "throttle_back_off_seconds": ("Until its back-off ends", ["value"]),
    "throttle_windows_open": ("How many of its windows are open", []),
}
_SHARE_GAUGES = {
    "guaranteed": "Its nominal quota",
    "used": "What its workloads hold",
    "borrowed": "What they hold beyond its guarantee",
}

InForce = list[tuple[str, list[str]]]


def limit_metrics(
    snapshot: Snapshot, now: int, held: Counter[str], tenants: list[str]
) -> Iterator[Metric]:
    """``held`` and ``tenants`` are of the held tasks, which the snapshot leaves out."""
    waiters = snapshot.ledger.waiters.lengths + held
    in_force = list(throttles_in_force(snapshot, now, waiters))
    yield from _upstreams(snapshot, now, in_force, "throttle", ["namespace", "name", "uid"])
    yield from _upstreams(snapshot, now, in_force, "clusterthrottle", ["name", "uid"])
    yield from _options(snapshot, now, in_force, waiters)
    yield from _shares(snapshot)
    pools = [cluster for cluster in clusters_of(snapshot) if isinstance(cluster, Pool)]
    yield from _pools(snapshot, pools)
    throttles = sum(not snapshot.throttles.is_pause(key) for key, _ in in_force)
    limits = throttles + len(snapshot.shares.by_key) + len(pools)
    yield GaugeMetricFamily("distq_limits", "Throttles, shares and pools", limits)
    waiting = {*tenants, *(tenant.name for tenant in wait_tree(snapshot, now).tenants)}
    yield GaugeMetricFamily("distq_tenants_waiting", "Tenants that wait for turns", len(waiting))
    turns = GaugeMetricFamily(
        "distq_tenant_turn", "1 for the next in turn, and so on", labels=["tenant"]
    )
    first = below_own_limits(snapshot, now, tenants) + next_tenants(snapshot, now, _NAMED)
    for place, tenant in enumerate([*dict.fromkeys(first)][:_NAMED], 1):
        turns.add_metric([tenant], place)
    yield turns


def tenant_waits(snapshot: Snapshot, now: int, held: Iterable[Waiting]) -> Metric:
    """``held`` has the tasks that the snapshot leaves out.

    A waiter's tenant is the one whose turns it takes, or else each with its own limit on it.
    """
    per_value = {key for keys in snapshot.throttles.by_label.values() for key in keys}
    oldest: dict[str, int] = {}
    for since, in_turn, accounts in chain(held, _in_wait_queues(snapshot, now)):
        limited = (value_of(account) for account in accounts if owner_of(account) in per_value)
        for tenant in [in_turn] if in_turn else filter(None, limited):
            oldest[tenant] = min(since, oldest.get(tenant, since))
    text = "The wait of a tenant's oldest waiter, for the tenants with the longest"
    waits = GaugeMetricFamily("distq_tenant_wait_seconds", text, labels=["tenant"])
    for since, tenant in heapq.nsmallest(_NAMED, ((at, name) for name, at in oldest.items())):
        waits.add_metric([tenant], max(now - since, 0) / 1000)
    return waits


def _in_wait_queues(snapshot: Snapshot, now: int) -> Iterator[Waiting]:
    in_tree = wait_tree(snapshot, now).waiters
    for key, wait in snapshot.ledger.waiters.waits.items():
        turns = in_tree[key].leaf.turns if key in in_tree else None  # Quicker than tenant_of.
        tenant = turns.tenant.name if turns else tenant_of(snapshot, key)
        yield Waiting(wait.since, tenant, wait.requested)


def _options(
    snapshot: Snapshot, now: int, in_force: InForce, waiters: Counter[str]
) -> Iterator[Metric]:
    gauges = {
        name: GaugeMetricFamily(f"distq_{name}", text, labels=["throttle", *labels])
        for name, (text, labels) in _OPTION_GAUGES.items()
    }
    for key, values in in_force:
        summary = account_summary(snapshot, key, now)
        if "windows" in summary:
            gauges["throttle_windows_open"].add_metric([key], len(summary["windows"]["open"]))
        rates = snapshot.throttles.schedule(key, now).at(now).rates
        starts = next((rate for rate in rates if rate.resource == RATE), None)
        for rate in rates:
            if rate is starts:
                gauges["throttle_rate_limit"].add_metric([key], rate.most / UNIT)
            else:
                labels = [key, "starts" if rate.resource == RATE else rate.resource, str(rate)]
                gauges["throttle_unit_limit"].add_metric(labels, rate.most / UNIT)
        if "per" in summary:
            shares = [fullness(snapshot, account, now).share for account in values]
            gauges["throttle_values"].add_metric([key], len(values))
            gauges["throttle_values_full"].add_metric([key], sum(share >= 1 for share in shares))
            for account, share in zip(values[:_NAMED], shares, strict=False):
                labels = [key, value_of(account) or ""]
                gauges["throttle_value_fullness"].add_metric(labels, share)
                gauges["throttle_value_waiters"].add_metric(labels, waiters[account])
        for account in values[:_NAMED] if "per" in summary else [key, *values[:_NAMED]]:
            _add_rates(
                gauges, [key, value_of(account) or ""], account_summary(snapshot, account, now)
            )
    yield from gauges.values()


def _add_rates(gauges: dict[str, GaugeMetricFamily], labels: list[str], summary: Fields) -> None:
    if rate := summary.get("rate"):
        next_in = float("inf") if rate["nextInSeconds"] is None else rate["nextInSeconds"]
        gauges["throttle_rate_admitted"].add_metric(labels, rate["admitted"])
        gauges["throttle_rate_next_seconds"].add_metric(labels, next_in)
    for rate in summary.get("rates", ()):
        for name in ("used", "debt"):
            own = [*labels, rate["resource"], rate["limit"]]
            gauges[f"throttle_unit_{name}"].add_metric(own, rate[name])
    if "backOffSeconds" in summary:
        gauges["throttle_back_off_seconds"].add_metric(labels, summary["backOffSeconds"])


def _shares(snapshot: Snapshot) -> Iterator[Metric]:
    labels = ["share", "cohort"]
    amounts = {
        name: GaugeMetricFamily(f"distq_share_{name}", text, labels=[*labels, "resource"])
        for name, text in _SHARE_GAUGES.items()
    }
    dominant = GaugeMetricFamily(
        "distq_share_dominant",
        "What it borrows, in weighted thousandths of what is lent",
        labels=labels,
    )
    waiters = GaugeMetricFamily("distq_share_waiters", "Those who wait in its line", labels=labels)
    for key, share in snapshot.shares.by_key.items():
        own, columns = [share.queue.name, share.queue.cohort], figures(snapshot, share)
        for name, gauge in amounts.items():
            for resource in columns["guaranteed"] | columns["used"]:
                gauge.add_metric([*own, resource], columns[name].get(resource, 0) / UNIT)
        dominant.add_metric(own, dominant_share(snapshot, share))
        waiters.add_metric(own, snapshot.ledger.waiters.lengths[key])
    yield from (*amounts.values(), dominant, waiters)
    yield GaugeMetricFamily(
        "distq_preemptors",
        "Those whose victims are being evicted",
        len(snapshot.ledger.preemptions),
    )


def _pools(snapshot: Snapshot, pools: list[Pool]) -> Iterator[Metric]:
    labels = ["pool", "resource"]
    used = GaugeMetricFamily("distq_pool_used", "What its jobs hold", labels=labels)
    size = GaugeMetricFamily("distq_pool_size", "How much it has", labels=labels)
    for pool in pools:
        for resource, *amounts in cluster_usage(snapshot, pool):
            for gauge, amount in zip((used, size), amounts, strict=True):
                gauge.add_metric(
                    [pool.name, "slots" if resource == PODS else resource], amount / UNIT
                )
    yield from (used, size)


def _upstreams(
    snapshot: Snapshot, now: int, in_force: InForce, kind: str, labels: list[str]
) -> Iterator[Metric]:
    """kube-throttler's own: cpu in thousandths, and all else in whole units."""
    gauges = {
        (name, part): GaugeMetricFamily(f"{kind}_{name}_{part}", text, labels=[*labels, "resource"])
        for name, text in _THROTTLE_GAUGES.items()
        for part in ("resourceCounts", "resourceRequests")
    }
    for key, accounts in in_force:
        if (throttle := snapshot.throttles.by_key[key]).kind.lower() != kind:
            continue
        limits, used = snapshot.throttles.limits(key, now), most_used(snapshot, [key, *accounts])
        full = {name: int(name in used and used[name] >= limit) for name, limit in limits.items()}
        values = _units(throttle.spec.threshold.limits()), _units(limits), _units(used), full
        identity = [getattr(throttle.metadata, label) for label in labels]
        for name, by_resource in zip(_THROTTLE_GAUGES, values, strict=True):
            gauges[name, "resourceCounts"].add_metric([*identity, "pod"], by_resource.pop(PODS, 0))
            for resource, value in by_resource.items():
                gauges[name, "resourceRequests"].add_metric([*identity, resource], value)
    yield from gauges.values()


def _units(amounts: Amounts) -> dict[str, int]:
    return {name: n if name == "cpu" else -(-n // UNIT) for name, n in amounts.items()}

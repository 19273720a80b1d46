"""Count the work that the partition's limits miss."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from distq.cache.snapshot import Snapshot
from distq.limits.accounts import owner_of
from distq.limits.throttles import Throttles
from distq.model.decision import Misconfigured
from distq.model.throttle import ClusterThrottle, SelectorTerm, Throttle, ThrottleSelector
from distq.model.workload import Workload


def missed_by_limits(snapshot: Snapshot, workloads: Iterable[Workload]) -> dict[str, Any]:
    """The report's field ``unlimited``. It is empty if the limits miss nothing, or if there are
    none.
    """
    throttler = snapshot.settings.throttler_name
    limits = (
        t for key, t in snapshot.throttles.by_key.items() if not snapshot.throttles.is_pause(key)
    )
    own = [t for t in limits if t.spec.throttler_name == throttler]
    cohorts = {share.cohort for share in snapshot.shares.by_key.values()}
    shared = {resource for cohort in cohorts for resource in +cohort.listed}
    anywhere, tenants = Throttles(), {t.options.per for t in own if t.options.per}
    tenants = {label for label in tenants if not label.startswith("distq/")}  # Few tasks have one.
    for throttle in own:
        anywhere.put(throttle.key, _in_any_namespace(throttle))
    count, namespaces, labels, resources = 0, Counter[str](), Counter[str](), Counter[str]()
    for workload in workloads if own or shared else ():
        for label in tenants - workload.labels.keys():
            owners = map(owner_of, _accounts(snapshot, _with(workload, label)))
            if any(snapshot.throttles.by_key[key].options.per == label for key in owners):
                labels[label] += 1
        if workload.has_share:
            continue
        with suppress(Misconfigured):  # The workload's own state says that.
            resources.update(r for r, n in workload.requests().items() if n and r in shared)
        if not _accounts(snapshot, workload):
            count += 1
            if anywhere.selecting(workload, throttler).accounts:
                namespaces[workload.namespace] += 1
    counts = {"byNamespace": namespaces, "withoutLabel": labels, "outsideShares": resources}
    if not (count or labels or resources):
        return {}
    return {"count": count} | {name: dict(each.most_common()) for name, each in counts.items()}


def _accounts(snapshot: Snapshot, workload: Workload) -> list[str]:
    selection = snapshot.throttles.selecting(workload, snapshot.settings.throttler_name)
    return [account for account in selection.accounts if not snapshot.throttles.is_pause(account)]


def _with(workload: Workload, label: str) -> Workload:
    labels = workload.labels | {label: ""}
    return replace(workload, metadata=replace(workload.metadata, labels=labels))


def _in_any_namespace(throttle: Throttle) -> Throttle:
    terms = (SelectorTerm(term.pod_selector) for term in throttle.terms)
    spec = replace(throttle.spec, selector=ThrottleSelector(tuple(terms)))
    return ClusterThrottle(metadata=throttle.metadata, spec=spec)

"""Each value of a label, such as each customer: its limits, its backlog and its pauses."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta

from distq.cache.snapshot import Snapshot
from distq.errors import InputError
from distq.limits.accounts import owner_of, value_account, value_of
from distq.model.quantity import amounts_of, format_amounts
from distq.model.selector import Selector
from distq.model.tenant import Tenant, tenant_key
from distq.model.throttle import Throttle
from distq.visibility.answers import Answer, Page, Paging
from distq.visibility.usage import Limit, Limits
from distq.visibility.workloads import WorkloadList

_USUAL_LABEL = "customer"
_RUNNING = ("scheduled", "partial")


class TenantQuery(Paging, kw_only=True):
    by: Annotated[str, Meta(description="A label's key. By default the first of labels.")] = ""
    search: Annotated[str, Meta(description="A part of the label's value.")] = ""
    paused: Annotated[bool, Meta(description="Only those that a pause bears on.")] = False


class Pause(Answer, kw_only=True):
    selector: str
    """As ``resume`` takes it."""
    since: float
    """In seconds since 1970."""
    is_partial: bool
    """The selector names other labels too, so some of the tenant's work may still start."""


class TenantRow(Answer, kw_only=True):
    label: str
    value: str
    selector: str
    """As ``pause`` takes it."""
    plan: dict[str, Any] | None
    """What its Tenant's spec sets, if it has one."""
    limits: list[Limit]
    """Those that it has to itself, and those of the throttles that name it. Their bars leave
    out what the waiters ask for.
    """
    pauses: list[Pause]
    waiting: int
    """The workloads that are due, and have not been admitted."""
    running: int
    oldest: str | None
    """The key of the workload that has waited longest."""
    oldest_wait_seconds: float | None


class TenantPage(Page[TenantRow], kw_only=True):
    by: str
    labels: list[str]
    """The labels whose values take turns, or have limits of their own."""


class Load(NamedTuple):
    waiting: int
    running: int
    oldest: str | None
    waited: int


def tenant_labels(snapshot: Snapshot) -> list[str]:
    throttles = snapshot.throttles
    named = {label for label, keys in throttles.by_label.items() if keys}
    named.update(throttles.fair_by.values(), (each.label for each in throttles.tenants.values()))
    named.update(throttles.by_key[key].options.share_by or "" for key in throttles.with_options)
    labels = dict.fromkeys(filter(None, [snapshot.settings.fair_by, *sorted(named)]))
    return list(labels) or [_USUAL_LABEL]


def label_and_value(pair: str) -> tuple[str, str]:
    label, is_pair, value = pair.partition("=")
    if not (label and is_pair):
        raise InputError(f"{pair!r:.60} is not a tenant: name one as in customer=acme")
    return label, value


def load_of(workloads: WorkloadList, label: str, value: str) -> Load:
    snapshot = workloads.snapshot
    waits, keys = snapshot.ledger.waiters.waits, snapshot.index.having(label, value)
    # A large backlog is nearly all in line, where its age is quick to tell.
    in_line = [key for key in keys if key in waits]
    states = {key: workloads.state_of(key) for key in keys if key not in waits}
    running = sum(state in _RUNNING for state in states.values())
    others = [key for key, state in states.items() if state and state not in _RUNNING]
    first = [min(in_line, key=lambda key: waits[key].since)] if in_line else []
    waited, oldest = max(((workloads.waited(k), k) for k in first + others), default=(0, None))
    return Load(len(in_line) + len(others), running, oldest, waited)


def ranked_values(workloads: WorkloadList, label: str) -> list[str]:
    """The tenants that have work, a plan or a throttle that names them. Largest backlog first."""
    snapshot = workloads.snapshot
    throttles, own = snapshot.throttles, snapshot.throttles.by_label.get(label, ())
    values = {*snapshot.index.values(label), *Tenants(workloads, label).named}
    values.update(each.value for each in throttles.tenants.values() if each.label == label)
    metered = (value_of(a) for a in snapshot.ledger.meters.accounts if owner_of(a) in own)
    values.update(value for value in metered if value is not None)
    loads = {value: load_of(workloads, label, value) for value in values}
    return sorted(loads, key=lambda value: (-loads[value].waiting, -loads[value].running, value))


class Tenants:
    """What bears on the values of one label. It takes one look at each throttle."""

    def __init__(self, workloads: WorkloadList, label: str) -> None:
        snapshot = workloads.snapshot
        self._workloads, self._snapshot, self._label = workloads, snapshot, label
        self.named: dict[str, list[Throttle]] = {}
        """For each value, the pauses and throttles that list it in a selector or as a share."""
        self._per_value: list[Throttle] = []
        self._wide_pauses: list[Throttle] = []
        for throttle in snapshot.throttles.by_key.values():
            if throttle.spec.throttler_name == snapshot.settings.throttler_name:
                self._file(throttle)

    def pauses(self, value: str) -> list[Pause]:
        return [
            Pause(
                selector=selector.text(),
                since=since / 1000,
                is_partial={*selector.label_keys()} != {self._label},
            )
            for throttle in (*self.named.get(value, ()), *self._wide_pauses)
            if (since := throttle.options.paused_since) is not None
            for selector in self._selectors(throttle, value)
        ]

    def row(self, value: str, limits: Limits, now: int) -> TenantRow:
        load = load_of(self._workloads, self._label, value)
        tenant = self._snapshot.throttles.tenants.get(tenant_key(self._label, value))
        return TenantRow(
            label=self._label,
            value=value,
            selector=Selector({self._label: value}).text(),
            plan=None if tenant is None else _plan(tenant),
            limits=[limits.row(account, {}, now) for account in sorted(self._accounts(value))],
            pauses=self.pauses(value),
            waiting=load.waiting,
            running=load.running,
            oldest=load.oldest,
            oldest_wait_seconds=None if load.oldest is None else load.waited / 1000,
        )

    def _file(self, throttle: Throttle) -> None:
        options, label = throttle.options, self._label
        own = [r for t in throttle.terms for r in t.pod_selector.requirements() if r.key == label]
        values = {value for r in own if r.operator == "In" for value in r.values}
        for value in values.union(options.shares if options.share_by == label else ()):
            self.named.setdefault(value, []).append(throttle)
        if options.per == label and not values:
            self._per_value.append(throttle)
        elif options.paused_since is not None and own and not values:
            self._wide_pauses.append(throttle)

    def _accounts(self, value: str) -> Iterator[str]:
        for throttle in (*self._per_value, *self.named.get(value, ())):
            options = throttle.options
            if options.paused_since is None and self._selectors(throttle, value):
                has_own = options.per == self._label or (
                    options.share_by == self._label and value in options.shares
                )
                yield value_account(throttle.key, value) if has_own else throttle.key

    def _selectors(self, throttle: Throttle, value: str) -> list[Selector]:
        """Those of a throttle's selectors that may select some of a tenant's work."""
        labels = {self._label: value}
        return [
            term.pod_selector
            for term in throttle.terms
            if all(r.matches(labels) for r in term.pod_selector.requirements() if r.key in labels)
        ]


def _plan(tenant: Tenant) -> dict[str, Any]:
    spec = tenant.spec
    requests = {"requests": format_amounts(amounts_of(spec.requests))} if spec.requests else {}
    return {**msgspec.to_builtins(msgspec.structs.replace(spec, requests={})), **requests}

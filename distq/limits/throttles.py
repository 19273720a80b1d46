"""Which throttles select a workload, by kube-throttler's rules, and their schedules of limits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from distq.limits.accounts import owner_of, share_account, value_account, value_of
from distq.limits.selectors import Signature, buckets_for, buckets_of, namespace_part
from distq.model.quantity import Amounts
from distq.model.schedule import Schedule, Step
from distq.model.selector import Selector
from distq.model.tenant import Tenant, tenant_key
from distq.model.throttle import NAME_LABEL, Namespace, Options, Throttle
from distq.model.workload import Workload

_UNLIMITED = Schedule([Step(0, {})])


class _Term(NamedTuple):
    throttler_name: str
    per: str | None
    pods: Selector
    malformed: str | None
    namespaces: Selector | None
    """None if the term covers every namespace."""


class Selection(NamedTuple):
    accounts: list[str]
    problem: str | None
    """Set if a throttle that might select the workload cannot be understood."""


_NONE = Selection([], None)


class Throttles:
    def __init__(self) -> None:
        self.by_key: dict[str, Throttle] = {}
        self.with_options: set[str] = set()
        self.rated: set[str] = set()
        """The throttles and the tenants that have a rate, at any time."""
        self.tenants: dict[str, Tenant] = {}
        self.by_label: dict[str, set[str]] = {}
        """The throttles with ``per``, by that label."""
        self.fair_by: dict[str, str] = {}
        """The throttles under which the values of a label take turns, with that label."""
        self.unknown_namespaces: set[str] = set()
        """Namespaces whose labels cannot be read. Every namespace selector matches them."""
        self._schedules: dict[str, Schedule] = {}
        self._terms: dict[str, list[_Term]] = {}
        self._problems: dict[str, str] = {}
        self._shared: dict[str, Options] = {}
        self._buckets: dict[tuple[Signature, tuple[str, ...]], set[str]] = {}
        self._signatures: dict[str, Counter[Signature]] = {}
        self._namespaces: dict[str, Mapping[str, str]] = {}
        self._namespace_parts: dict[str, dict[str, str]] = {}

    def put(self, key: str, throttle: Throttle | None) -> None:
        if (old := self.by_key.pop(key, None)) is not None:
            self._remove(key, old)
        if throttle is not None:
            self._add(key, throttle)

    def put_tenant(self, key: str, tenant: Tenant | None) -> None:
        self.tenants.pop(key, None)
        self.rated.discard(key)
        if tenant is not None:
            self.tenants[key] = tenant
            self.rated.update([key] if tenant.step.rates else ())

    def tenant_key_of(self, account: str) -> str | None:
        """That of the Tenant that could give an account limits of its own."""
        throttle, value = self.by_key.get(owner_of(account)), value_of(account)
        label = throttle.options.per if throttle else None
        return None if label is None or value is None else tenant_key(label, value)

    def tenant_in(self, account: str) -> Tenant | None:
        tenant = self.tenants.get(self.tenant_key_of(account) or "") if self.tenants else None
        return tenant if tenant and tenant.applies_to(owner_of(account)) else None

    def is_pause(self, account: str) -> bool:
        return account in self.by_key and self.by_key[account].options.paused_since is not None

    def put_namespace(self, name: str, namespace: Namespace | None) -> None:
        if namespace is None:
            self._namespaces.pop(name, None)
            self._namespace_parts.pop(name, None)
        else:
            self._namespaces[name] = namespace.labels | {NAME_LABEL: name}
            self._namespace_parts[name] = namespace_part(self._namespaces[name])

    def schedule(self, account: str, now: int) -> Schedule:
        key = account if account in self.by_key else owner_of(account)
        known = self._schedules.get(key)
        if known is None or (known.span and not known.span[0] <= now < known.span[1]):
            if key not in self.by_key:
                return _UNLIMITED
            known = self._schedules[key] = self.by_key[key].schedule(now)
        return tenant.over(known) if (tenant := self.tenant_in(account)) else known

    def limits(self, account: str, now: int) -> Amounts:
        return self.schedule(account, now).at(now).limits

    def part(self, account: str) -> float | None:
        """For one team's account, the fraction of its throttle's rates that it is guaranteed."""
        options = self._shared.get(owner_of(account)) if self._shared else None
        if options is None or (value := value_of(account)) is None:
            return None
        return 0 if account.endswith("/*") else options.shares.get(value, 0)

    def window_changes_at(self, account: str, now: int) -> int | None:
        """For a throttle with windows, when its limits next change, if that is within days."""
        schedule = self.schedule(account, now)
        at = schedule.next_change(now)
        return at if schedule.span and at != schedule.span[1] else None

    def selecting(self, workload: Workload, throttler_name: str) -> Selection:
        if not self._buckets:
            return _NONE
        labels, namespace = workload.labels, workload.namespace
        accounts, problem = [], None
        for key in sorted(self._nearby(workload)):
            for name, per, pods, malformed, namespaces in self._terms[key]:
                if name != throttler_name or (
                    namespaces and not self.covers(namespaces, namespace)
                ):
                    continue
                if malformed:
                    problem = problem or f"{key} has a malformed podSelector: {malformed}"
                elif pods.matches(labels) and (per is None or per in labels):
                    accounts.append(key if per is None else value_account(key, labels[per]))
                    if options := self._shared.get(key):
                        team = labels.get(options.share_by or "")
                        accounts.append(share_account(key, options.shares, team))
                    problem = problem or self._problems.get(key)
                    break
        return Selection(accounts, problem)

    def lookup_labels(self, workload: Workload) -> dict[str, str]:
        """The labels of a workload and of its namespace, as ``buckets_for`` takes them."""
        namespace = workload.namespace
        part = self._namespace_parts.get(namespace) or _part_by_name(namespace)
        return workload.labels | part

    def covers(self, selector: Selector | None, namespace: str) -> bool:
        return (
            selector is None
            or selector.matches(self._namespace_labels(namespace))
            or namespace in self.unknown_namespaces
        )

    def _namespace_labels(self, name: str) -> Mapping[str, str]:
        # A Namespace that was not applied has the one label that an API server gives them all.
        return self._namespaces.get(name) or ({NAME_LABEL: name} if name else {})

    def _nearby(self, workload: Workload) -> Iterable[str]:
        namespace, nearby = workload.namespace, set[str]()
        if namespace in self.unknown_namespaces:
            return (key for key, t in self.by_key.items() if t.namespace in ("", namespace))
        for bucket in buckets_for(self.lookup_labels(workload), self._signatures):
            if keys := self._buckets.get(bucket):
                nearby |= keys
        return nearby

    def _add(self, key: str, throttle: Throttle) -> None:
        self.by_key[key], self._terms[key] = throttle, list(terms_of(throttle))
        options = throttle.options
        if options != Options():
            self.with_options.add(key)
        if options.rates:
            self.rated.add(key)
        if options.shares:
            self._shared[key] = options
        if options.per:
            self.by_label.setdefault(options.per, set()).add(key)
        if options.fair_by:
            self.fair_by[key] = options.fair_by
        if options.problem:
            self._problems[key] = f"{key} has a bad annotation: {options.problem}"
        for bucket in buckets_of(throttle):
            self._buckets.setdefault(bucket, set()).add(key)
            if signature := bucket.signature:
                self._signatures.setdefault(signature[0], Counter())[signature] += 1

    def _remove(self, key: str, throttle: Throttle) -> None:
        self.with_options.discard(key)
        self.rated.discard(key)
        self.by_label.get(throttle.options.per or "", set()).discard(key)
        for by_key in (self._schedules, self._terms, self._problems, self._shared, self.fair_by):
            by_key.pop(key, None)
        for bucket in buckets_of(throttle):
            self._buckets[bucket].discard(key)
            if not self._buckets[bucket]:
                del self._buckets[bucket]
            if signature := bucket.signature:
                counts = self._signatures[signature[0]]
                counts[signature] -= 1
                if not counts[signature]:
                    del counts[signature]
                if not counts:
                    del self._signatures[signature[0]]


@lru_cache(maxsize=1024)
def _part_by_name(namespace: str) -> dict[str, str]:
    return namespace_part({NAME_LABEL: namespace} if namespace else {})


def terms_of(throttle: Throttle) -> Iterator[_Term]:
    for term in throttle.terms:
        namespaces = term.namespace_selector
        if throttle.namespaced or not namespaces.problem():
            narrows = not throttle.namespaced and namespaces != Selector()
            pods, name = term.pod_selector, throttle.spec.throttler_name
            yield _Term(
                name, throttle.options.per, pods, pods.problem(), namespaces if narrows else None
            )

"""kube-throttler's plugin: which throttles select a workload, and what each says to it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Literal, NamedTuple

from distq.model.quantity import Amounts
from distq.model.selector import Selector
from distq.model.throttle import Namespace, Throttle
from distq.model.workload import Workload

Verdict = Literal["pod-requests-exceeds-threshold", "active", "insufficient", "not-throttled"]
VERDICTS: tuple[Verdict, ...] = (
    "pod-requests-exceeds-threshold",
    "active",
    "insufficient",
    "not-throttled",
)
"""From worst to best."""

_UNLIMITED: list[tuple[int, Amounts]] = [(0, {})]
_NAME_LABEL = "kubernetes.io/metadata.name"
_Bucket = tuple[str | None, tuple[str, str] | None]


class _Term(NamedTuple):
    throttler_name: str
    pods: Selector
    problem: str | None
    namespaces: Selector | None
    """None if its own namespace is all that it covers, or if it covers all."""


class Selection(NamedTuple):
    keys: list[str]
    problem: str | None
    """Set if a throttle that might select the workload has a malformed podSelector."""


class Throttles:
    """Terms are filed by namespace and by one label that they need, so that a workload is only
    compared with throttles that may well select it.
    """

    def __init__(self) -> None:
        self.by_key: dict[str, Throttle] = {}
        self._schedules: dict[str, list[tuple[int, Amounts]]] = {}
        self._terms: dict[str, list[_Term]] = {}
        self._buckets: dict[_Bucket, set[str]] = {}
        self._namespaces: dict[str, Mapping[str, str]] = {}
        self.unknown_namespaces: set[str] = set()
        """Their labels cannot be read, so every namespace selector is taken to match them."""

    def put(self, key: str, throttle: Throttle | None) -> None:
        if (old := self.by_key.pop(key, None)) is not None:
            del self._schedules[key], self._terms[key]
            for bucket in set(_buckets(old)):
                self._buckets[bucket].discard(key)
                if not self._buckets[bucket]:
                    del self._buckets[bucket]
        if throttle is not None:
            self.by_key[key], self._schedules[key] = throttle, throttle.schedule()
            self._terms[key] = list(_terms(throttle))
            for bucket in _buckets(throttle):
                self._buckets.setdefault(bucket, set()).add(key)

    def put_namespace(self, name: str, namespace: Namespace | None) -> None:
        if namespace is None:
            self._namespaces.pop(name, None)
        else:
            self._namespaces[name] = namespace.labels | {_NAME_LABEL: name}

    def limits(self, key: str, now: int) -> Amounts:
        schedule = self._schedules.get(key, _UNLIMITED)
        step = bisect_right(schedule, now, 1, key=itemgetter(0))
        return schedule[step - 1][1]

    def selecting(self, workload: Workload, throttler_name: str) -> Selection:
        if not (buckets := self._buckets):
            return Selection([], None)
        labels, namespace, nearby = workload.labels, workload.namespace, set[str]()
        for label in (None, *labels.items()):
            for bucket in ((None, label), (namespace, label)):
                if bucket in buckets:
                    nearby |= buckets[bucket]
        keys, problem = [], None
        for key in sorted(nearby):
            for name, pods, malformed, namespaces in self._terms[key]:
                if name != throttler_name or (
                    namespaces and not self._covers(namespaces, namespace)
                ):
                    continue
                if malformed:
                    problem = problem or f"{key} has a malformed podSelector: {malformed}"
                elif pods.matches(labels):
                    keys.append(key)
                    break
        return Selection(keys, problem)

    def _covers(self, selector: Selector, namespace: str) -> bool:
        # A Namespace that was not applied has the one label that an API server gives them all.
        labels = self._namespaces.get(namespace) or ({_NAME_LABEL: namespace} if namespace else {})
        return selector.matches(labels) or namespace in self.unknown_namespaces


def _terms(throttle: Throttle) -> Iterator[_Term]:
    for term in throttle.spec.selector.selector_terms:
        namespaces = term.namespace_selector
        if throttle.namespaced or not namespaces.problem():
            narrows = not throttle.namespaced and namespaces != Selector()
            pods, name = term.pod_selector, throttle.spec.throttler_name
            yield _Term(name, pods, pods.problem(), namespaces if narrows else None)


def _buckets(throttle: Throttle) -> Iterator[_Bucket]:
    for term in throttle.spec.selector.selector_terms:
        needed = () if term.pod_selector.problem() else term.pod_selector.match_labels.items()
        yield throttle.namespace if throttle.namespaced else None, min(needed, default=None)


def verdict_on(
    limits: Amounts, used: Amounts, requested: Amounts, held: Amounts, on_equal: bool
) -> tuple[Verdict, str | None]:
    """The worst verdict on any resource that is ``asked`` for, and that resource.

    ``held`` is the part of ``used`` that the workload has already.
    """
    refusals: list[tuple[Verdict, str]] = []
    for resource, more in requested.items():
        limit, in_use = limits.get(resource), used.get(resource, 0)
        if limit is None:
            continue
        if held.get(resource, 0) + more > limit:
            refusals.append(("pod-requests-exceeds-threshold", resource))
        elif in_use >= limit:
            refusals.append(("active", resource))
        elif in_use + more + on_equal > limit:
            refusals.append(("insufficient", resource))
    if not refusals:
        return "not-throttled", None
    return min(refusals, key=lambda refusal: (VERDICTS.index(refusal[0]), refusal[1]))

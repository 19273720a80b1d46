"""kube-throttler's plugin: which throttles select a workload, and what each says to it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from distq.model.quantity import Amounts
from distq.model.throttle import Namespace, SelectorTerm, Throttle
from distq.model.workload import Workload

Verdict = Literal["pod-requests-exceeds-threshold", "active", "insufficient", "not-throttled"]
VERDICTS: tuple[Verdict, ...] = (
    "pod-requests-exceeds-threshold",
    "active",
    "insufficient",
    "not-throttled",
)
"""From worst to best."""

_NAME_LABEL = "kubernetes.io/metadata.name"
_Bucket = tuple[str | None, tuple[str, str] | None]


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
        self._buckets: dict[_Bucket, set[str]] = {}
        self._namespaces: dict[str, Mapping[str, str]] = {}

    def put(self, key: str, throttle: Throttle | None) -> None:
        if (old := self.by_key.pop(key, None)) is not None:
            del self._schedules[key]
            for bucket in set(_buckets(old)):
                self._buckets[bucket].discard(key)
                if not self._buckets[bucket]:
                    del self._buckets[bucket]
        if throttle is not None:
            self.by_key[key], self._schedules[key] = throttle, throttle.schedule()
            for bucket in _buckets(throttle):
                self._buckets.setdefault(bucket, set()).add(key)

    def put_namespace(self, name: str, namespace: Namespace | None) -> None:
        if namespace is None:
            self._namespaces.pop(name, None)
        else:
            self._namespaces[name] = namespace.labels | {_NAME_LABEL: name}

    def limits(self, key: str, now: int) -> Amounts:
        schedule = self._schedules.get(key, [(0, {})])
        return schedule[max(bisect_right(schedule, now, key=lambda step: step[0]) - 1, 0)][1]

    def selecting(self, workload: Workload, throttler_name: str) -> Selection:
        if not self._buckets:
            return Selection([], None)
        nearby: set[str] = set()
        for label in (None, *workload.labels.items()):
            nearby.update(self._buckets.get((None, label), ()))
            nearby.update(self._buckets.get((workload.namespace, label), ()))
        keys, problem = [], None
        for key in sorted(nearby):
            throttle = self.by_key[key]
            if throttle.spec.throttler_name != throttler_name:
                continue
            for term in throttle.spec.selector.selector_terms:
                if not (throttle.namespaced or self._covers(term, workload.namespace)):
                    continue
                if malformed := term.pod_selector.problem():
                    problem = problem or f"{key} has a malformed podSelector: {malformed}"
                elif term.pod_selector.matches(workload.labels):
                    keys.append(key)
                    break
        return Selection(keys, problem)

    def _covers(self, term: SelectorTerm, namespace: str) -> bool:
        # A Namespace that was not applied has the one label that an API server gives them all.
        labels = self._namespaces.get(namespace) or ({_NAME_LABEL: namespace} if namespace else {})
        return not term.namespace_selector.problem() and term.namespace_selector.matches(labels)


def _buckets(throttle: Throttle) -> Iterator[_Bucket]:
    for term in throttle.spec.selector.selector_terms:
        needed = () if term.pod_selector.problem() else term.pod_selector.match_labels.items()
        yield throttle.namespace if throttle.namespaced else None, min(needed, default=None)


def judge(
    limits: Amounts, used: Amounts, asked: Amounts, held: Amounts, on_equal: bool
) -> tuple[Verdict, str | None]:
    """The worst verdict on any resource that is ``asked`` for, and that resource.

    ``held`` is the part of ``used`` that the workload has already.
    """
    verdicts: list[tuple[Verdict, str | None]] = [("not-throttled", None)]
    for resource in asked.keys() & limits.keys():
        more, limit = asked[resource], limits[resource]
        if held.get(resource, 0) + more > limit:
            verdicts.append(("pod-requests-exceeds-threshold", resource))
        elif used.get(resource, 0) >= limit:
            verdicts.append(("active", resource))
        elif used.get(resource, 0) + more + on_equal > limit:
            verdicts.append(("insufficient", resource))
    return min(verdicts, key=lambda verdict: (VERDICTS.index(verdict[0]), verdict[1]))

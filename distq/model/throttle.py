"""kube-throttler's Throttle and ClusterThrottle, and the Namespaces that they select by."""

from __future__ import annotations

from typing import ClassVar

from distq.model.quantity import PODS, UNIT, Amounts, Quantity, amounts_of
from distq.model.resource import Count, Policy, Shape
from distq.model.selector import Selector
from distq.model.times import parse_time


class ResourceCounts(Shape, frozen=True):
    pod: Count = 0


class Threshold(Shape, frozen=True):
    resource_counts: ResourceCounts | None = None
    resource_requests: dict[str, Quantity] = {}

    def __post_init__(self) -> None:
        self.limits()

    def limits(self) -> Amounts:
        limits = amounts_of(self.resource_requests)
        limits.pop(PODS, None)  # No pod requests "pods", so upstream never applies it.
        if self.resource_counts is not None:
            limits[PODS] = self.resource_counts.pod * UNIT
        return limits


class Override(Shape, frozen=True):
    begin: str = ""
    end: str = ""
    threshold: Threshold = Threshold()

    def span(self) -> tuple[float, float]:
        """The first millisecond that it covers, and the first after it. Raises ValueError."""
        return (
            parse_time(self.begin, round_up=True) if self.begin else float("-inf"),
            parse_time(self.end) + 1 if self.end else float("inf"),
        )


class SelectorTerm(Shape, frozen=True):
    pod_selector: Selector = Selector()
    namespace_selector: Selector = Selector()


class ThrottleSelector(Shape, frozen=True):
    selector_terms: tuple[SelectorTerm, ...] = ()


class ThrottleSpec(Shape, frozen=True):
    throttler_name: str = ""
    selector: ThrottleSelector = ThrottleSelector()
    threshold: Threshold = Threshold()
    temporary_threshold_overrides: tuple[Override, ...] = ()


class Throttle(Policy, frozen=True):
    group: ClassVar[str] = "schedule.k8s.everpeace.github.com"
    kind: ClassVar[str] = "Throttle"
    namespaced: ClassVar[bool] = True

    spec: ThrottleSpec = ThrottleSpec()

    def selects_like(self, other: Throttle) -> bool:
        return (
            self.spec.selector == other.spec.selector
            and self.spec.throttler_name == other.spec.throttler_name
        )

    def schedule(self) -> list[tuple[int, Amounts]]:
        """Its limits through time, as (from when, limits) in order. The first is from 1970."""
        overrides = []
        for override in self.spec.temporary_threshold_overrides:
            try:
                overrides.append((*override.span(), override.threshold.limits()))
            except ValueError:
                continue  # As upstream does. Reading the manifest has warned of it.
        edges = {int(edge) for *span, _ in overrides for edge in span if 0 < edge < float("inf")}
        schedule: list[tuple[int, Amounts]] = []
        for start in [0, *sorted(edges)]:
            active = [limits for begin, end, limits in overrides if begin <= start < end]
            # Active overrides replace the whole threshold, and the first to name a resource wins.
            merged = {name: limit for limits in reversed(active) for name, limit in limits.items()}
            limits = merged if active else self.spec.threshold.limits()
            if not schedule or schedule[-1][1] != limits:
                schedule.append((start, limits))
        return schedule


class ClusterThrottle(Throttle, frozen=True):
    kind: ClassVar[str] = "ClusterThrottle"
    namespaced: ClassVar[bool] = False


class Namespace(Policy, frozen=True):
    group: ClassVar[str] = ""
    kind: ClassVar[str] = "Namespace"

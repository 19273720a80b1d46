"""kube-throttler's Throttle and ClusterThrottle, and the Namespaces that they select by."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from msgspec.structs import astuple, replace

from distq.model.quantity import PODS, UNIT, Amounts, Quantity, amounts_of
from distq.model.rate import RATE, Rate, parse_rates, parse_shares, parse_starts
from distq.model.resource import Count, Policy, Shape
from distq.model.schedule import Schedule, Step, laid_over, strictest
from distq.model.selector import Selector, TextSelector, parse_label_key
from distq.model.times import parse_time
from distq.model.windows import Window, parse_windows

NAME_LABEL = "kubernetes.io/metadata.name"
LABEL_SYNTAX = "distq/label-syntax"
PAUSE_PREFIX, PAUSED_SINCE = "distq-pause-", "distq/paused-since"
_WINDOWS_AHEAD = 8 * 86_400_000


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


class Options(NamedTuple):
    """What distq adds to a throttle. They are annotations, as an API server prunes other fields."""

    per: str | None = None
    starts: tuple[Rate, ...] = ()
    windows: tuple[Window, ...] = ()
    fair_by: str | None = None
    units: tuple[Rate, ...] = ()
    share_by: str | None = None
    shares: dict[str, float] = {}
    max_waiting: int | None = None
    ordered: str | None = None
    """What follows a task that fails for good: "continue" or "hold"."""
    paused_since: int | None = None
    problem: str | None = None
    """Set in place of the others if one cannot be read."""

    @property
    def rates(self) -> list[Rate]:
        """All that it has at any time."""
        return [*self.starts, *self.units, *(rate for w in self.windows for rate in w.rates)]

    @property
    def rated_resources(self) -> set[str]:
        return {rate.resource for rate in self.rates} - {RATE}

    def checked(self) -> Options:
        if bool(self.share_by) != bool(self.shares):
            return Options(problem="distq/share-by and distq/shares go together")
        if self.shares and (self.per or not self.rates):
            return Options(problem="distq/shares divides rates, and so needs one, and no distq/per")
        return self


def _parse_cap(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and 1 <= int(text[:11]) < 2**31):
        raise ValueError(f"{text!r:.60} is not a whole number from 1 up")
    return int(text)


def _parse_ordered(text: str) -> str:
    if text not in ("continue", "hold"):
        raise ValueError(f"say what follows a failure, which is continue or hold, not {text!r:.60}")
    return text


OPTIONS: dict[str, Callable[[str], Any]] = {
    "distq/per": parse_label_key,
    "distq/rate": parse_starts,
    "distq/windows": parse_windows,
    "distq/fair-by": parse_label_key,
    "distq/rates": parse_rates,
    "distq/share-by": parse_label_key,
    "distq/shares": parse_shares,
    "distq/max-waiting": _parse_cap,
    "distq/ordered": _parse_ordered,
    PAUSED_SINCE: parse_time,
}
"""The annotations, in the order of the fields of ``Options``."""


class Throttle(Policy, frozen=True, dict=True, gc=True):
    group: ClassVar[str] = "schedule.k8s.everpeace.github.com"
    kind: ClassVar[str] = "Throttle"
    namespaced: ClassVar[bool] = True

    spec: ThrottleSpec = ThrottleSpec()

    @cached_property
    def options(self) -> Options:
        values = {}
        for field, (annotation, parse) in zip(Options._fields, OPTIONS.items(), strict=False):
            try:
                if annotation in self.annotations:
                    values[field] = parse(self.annotations[annotation])
            except ValueError as error:
                return Options(problem=f"{annotation}: {error}")
        if "ordered" in values and self.spec.threshold.limits().get(PODS, 2 * UNIT) > UNIT:
            return Options(problem="distq/ordered runs one at a time, so the count must be 1")
        return Options(**values).checked()

    @property
    def terms(self) -> tuple[SelectorTerm, ...]:
        terms = self.spec.selector.selector_terms
        if self.annotations.get(LABEL_SYNTAX) != "any":
            return terms
        return tuple(replace(t, pod_selector=TextSelector(*astuple(t.pod_selector))) for t in terms)

    @property
    def problem(self) -> str | None:
        return self.options.problem and f"metadata.annotations: {self.options.problem}"

    def selects_like(self, other: Throttle) -> bool:
        """Whether the same workloads would ask the same of it."""
        return self._selection() == other._selection()

    def _selection(self) -> tuple[object, ...]:
        spec, options = self.spec, self.options
        asked = options.per, bool(options.rates), options.fair_by, options.problem
        shared = options.share_by, set(options.shares)
        return self.terms, spec.throttler_name, bool(options.ordered), *shared, *asked

    def schedule(self, now: int) -> Schedule:
        """With windows it is right for some days from ``now``, and then has the lowest limits."""
        overrides = []
        for override in self.spec.temporary_threshold_overrides:
            try:
                overrides.append((*override.span(), override.threshold.limits()))
            except ValueError:
                continue  # As upstream does. Reading the manifest has warned of it.
        edges = {int(edge) for *span, _ in overrides for edge in span if 0 < edge < float("inf")}
        base, windows = (
            Step(0, self.spec.threshold.limits(), self.options.starts + self.options.units),
            self.options.windows,
        )
        first, last = (now, now + _WINDOWS_AHEAD) if windows else (0, max(edges, default=0) + 1)
        edges.update(edge for window in windows for edge in window.edges(first, last))

        steps: list[Step] = []
        for start in [first, *sorted(edge for edge in edges if first < edge < last)]:
            active = [limits for begin, end, limits in overrides if begin <= start < end]
            step = _step(
                start if steps else 0, base, [w for w in windows if w.is_open(start)], active
            )
            if not steps or steps[-1][1:] != step[1:]:
                steps.append(step)
        if windows:
            others = [
                *(Step(0, w.limits, w.rates) for w in windows),
                *(Step(0, o[2]) for o in overrides),
            ]
            steps.append(strictest(last, [base, *others]))
        meters = tuple(sorted({rate[:2] for rate in self.options.rates}))
        return Schedule(steps, (first, last) if windows else None, meters)


def _step(start: int, base: Step, windows: list[Window], overrides: list[Amounts]) -> Step:
    """Active overrides replace the whole threshold, and windows only what they name. Among either,
    the first to name a limit wins.
    """
    step = laid_over(start, [*(Step(0, w.limits, w.rates) for w in windows), base])
    layers = [Step(0, limits) for limits in overrides]
    return step._replace(limits=laid_over(start, layers).limits) if layers else step


class ClusterThrottle(Throttle, frozen=True):
    kind: ClassVar[str] = "ClusterThrottle"
    namespaced: ClassVar[bool] = False


class Namespace(Policy, frozen=True):
    group: ClassVar[str] = ""
    kind: ClassVar[str] = "Namespace"

"""The cycle: filters narrow the candidates in turn, then prioritizers score what is left."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from distq.framework.table import Bits, C, Rows, Table
from distq.model.decision import Decision
from distq.model.workload import Workload

W = TypeVar("W", bound=Workload)
T = TypeVar("T")
Scores = NDArray[np.int64]

MAX_SCORE = 100


@dataclass(slots=True)
class Cycle(Generic[W, C]):
    """All that a plugin may look at."""

    workload: W
    table: Table[C]
    previous: Decision
    now: int

    @property
    def already_chosen(self) -> Bits:
        return self.table.named(self.previous.clusters)


class Filter(NamedTuple):
    name: str
    allows: Callable[[Any, Bits], Bits]
    """Takes the cycle and the clusters still in the running. Not called when there are none."""


class Prioritizer(NamedTuple):
    name: str
    score: Callable[[Any, Rows], Scores]
    """Takes the cycle and all feasible rows, so that it can normalise. Never called with none."""
    weight: int = 1
    drifts: bool = False
    """The scores move with other decisions, which is no reason to decide again."""
    covers: Callable[[Any], Bits] | None = None
    """The clusters that it has an opinion on, if not all. The others score zero."""


@dataclass(slots=True)
class Ranking:
    """Every step's result, kept as it was computed. Names are looked up only to explain."""

    table: Table[Any]
    candidates: Bits
    filtered: list[tuple[str, Bits]]
    feasible: Bits
    rows: Rows
    scored: list[tuple[Prioritizer, Scores]]
    totals: Scores

    def removed(self) -> dict[str, int]:
        """How many clusters each filter removed, if any."""
        left = [self.candidates, *(bits for _, bits in self.filtered)]
        counts = ((before & ~after).bit_count() for before, after in pairwise(left))
        return {name: n for (name, _), n in zip(self.filtered, counts, strict=True) if n}

    def funnel(self, noun: str = "cluster") -> str:
        """Such as "9 candidate clusters, Predicate removed 7, TaintToleration removed 1"."""
        count = self.candidates.bit_count()
        steps = (f"{name} removed {removed}" for name, removed in self.removed().items())
        text = ", ".join([f"{count} candidate {noun}{'' if count == 1 else 's'}", *steps])
        if not count:
            return f"{text}: are its {noun}s missing?"
        culprit = next((name for name, removed in self.removed().items() if removed == count), "")
        return f"{text}: {_LIKELY_CAUSES[culprit]}" if culprit in _LIKELY_CAUSES else text


_LIKELY_CAUSES = {
    "APIEnablement": "is its kind missing from their status.apiEnablements?",
    "ClusterAffinity": "are the clusters that it names missing, or the labels that it selects?",
    "ClusterEligibility": "is their status.agentStatus missing, or too old? An export needs --now",
    "NamespaceAffinity": "is its namespace missing from their status.namespaces?",
    "Predicate": "are the labels or claims that it selects missing?",
    "SpreadConstraint": "is the region, zone or provider that it spreads by missing?",
    "TaintToleration": "is a toleration missing?",
}
"""For a filter that removes every cluster."""


_observers: list[Callable[[str, float], None]] = []


def observe_plugins(observer: Callable[[str, float], None]) -> None:
    """Tell ``observer`` each plugin's name and seconds. Until then nothing is timed."""
    _observers[:] = [observer]


def _timed(name: str, plugin: Callable[[Any, Any], T], cycle: Any, clusters: Any) -> T:
    start = time.perf_counter()
    result = plugin(cycle, clusters)
    _observers[0](name.partition("/")[0], time.perf_counter() - start)  # All AddOn scores are one.
    return result


def run_cycle(
    cycle: Cycle[Any, Any],
    candidates: Bits,
    filters: Iterable[Filter],
    prioritizers: Iterable[Prioritizer],
) -> Ranking:
    feasible, filtered = candidates, []
    for name, allows in filters:
        if feasible:
            feasible &= (
                _timed(name, allows, cycle, feasible) if _observers else allows(cycle, feasible)
            )
        filtered.append((name, feasible))
    rows, totals, scored = cycle.table.rows(feasible), None, []
    for prioritizer in prioritizers:
        name, score, weight, _, _ = prioritizer
        if not feasible:
            scores = np.zeros(0, np.int64)
        else:
            scores = _timed(name, score, cycle, rows) if _observers else score(cycle, rows)
        weighted = scores if weight == 1 else weight * scores
        totals = weighted if totals is None else totals + weighted
        scored.append((prioritizer, scores))
    if totals is None:
        totals = np.zeros(len(rows), np.int64)
    return Ranking(cycle.table, candidates, filtered, feasible, rows, scored, totals)


def best(count: int, scores: Scores, tie_break: NDArray[np.int64], spread: int) -> Rows:
    """Positions of the ``count`` highest scores, in no order. Ties go to the lower ``tie_break``,
    whose values are distinct and less than ``spread`` apart.
    """
    if count >= len(scores):
        return np.arange(len(scores))
    return (tie_break - scores * spread).argpartition(count)[:count]

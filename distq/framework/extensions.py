"""Users' own filters and prioritizers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from functools import cache
from importlib.metadata import entry_points
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from distq.errors import DistqError
from distq.framework.cycle import Cycle, Filter, Prioritizer, Scores
from distq.framework.table import Bits, Rows, Table
from distq.model.resource import Cluster

ENTRY_POINT_GROUP = "distq.plugins"
PLACED_KINDS = (
    "Placement",
    "ClusterResourcePlacement",
    "ResourcePlacement",
    "ResourceBinding",
    "ClusterResourceBinding",
    "Job",
)
_SCORE_LIMIT = 1_000_000

F = TypeVar("F", bound=Callable[..., ArrayLike])

_filters: dict[str, tuple[Collection[str], Filter]] = {}
_prioritizers: dict[str, tuple[Collection[str], Prioritizer]] = {}


class Clusters:
    """The clusters that a plugin is asked about. Loop over them, or take a label as an array."""

    def __init__(self, table: Table[Any], rows: Rows) -> None:
        self._table, self._rows = table, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Cluster]:
        return map(self._table.at, self._rows.tolist())

    def label(self, key: str) -> NDArray[np.object_]:
        """Each cluster's value for this label, or None."""
        column = self._table.column(("label", key), lambda c: c.labels.get(key), object)
        return column[self._rows]


def cluster_filter(name: str, *, kinds: Collection[str] = PLACED_KINDS) -> Callable[[F], F]:
    """Register ``function(workload, clusters)``, which gives one boolean for each cluster."""
    kinds = _checked_kinds(kinds)

    def register(function: F) -> F:
        def allows(cycle: Cycle[Any, Any], candidates: Bits) -> Bits:
            mask = cycle.table.mask(candidates)
            mask[mask] = _ask(name, function, cycle, mask.nonzero()[0]) != 0
            return cycle.table.bits(mask)

        _filters[name] = kinds, Filter(name, allows)
        return function

    return register


def prioritizer(
    name: str, *, weight: int = 1, kinds: Collection[str] = PLACED_KINDS
) -> Callable[[F], F]:
    """Register ``function(workload, clusters)``, which gives one score for each cluster.

    Scores are rounded to integers. The built-in ones run from -100 to 100.
    """
    kinds = _checked_kinds(kinds)
    if not isinstance(weight, int) or abs(weight) > 1000:
        raise ValueError(f"weight must be an integer from -1000 to 1000, not {weight!r}")

    def register(function: F) -> F:
        def score(cycle: Cycle[Any, Any], rows: Rows) -> Scores:
            scores = np.rint(_ask(name, function, cycle, rows))
            return np.clip(scores, -_SCORE_LIMIT, _SCORE_LIMIT).astype(np.int64)

        _prioritizers[name] = kinds, Prioritizer(name, score, weight)
        return function

    return register


def user_filters(kind: str) -> list[Filter]:
    return [plugin for kinds, plugin in _filters.values() if kind in kinds] if _filters else []


def user_prioritizers(kind: str) -> list[Prioritizer]:
    if not _prioritizers:
        return []
    return [plugin for kinds, plugin in _prioritizers.values() if kind in kinds]


@cache
def load_entry_points() -> None:
    """Import the installed packages' plugin modules, whose decorators register them."""
    for entry_point in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda e: e.name):
        try:
            entry_point.load()
        except Exception as error:
            raise DistqError(f"cannot load the plugin {entry_point.name!r}: {error!r}") from error


def _checked_kinds(kinds: Collection[str]) -> frozenset[str]:
    names = frozenset([kinds] if isinstance(kinds, str) else kinds)
    if unknown := names.difference(PLACED_KINDS):
        raise ValueError(f"kinds must be among {', '.join(PLACED_KINDS)}, not {min(unknown)!r}")
    return names


def _ask(
    name: str, function: Callable[..., ArrayLike], cycle: Cycle[Any, Any], rows: Rows
) -> NDArray[np.float64]:
    try:
        answers = np.asarray(function(cycle.workload, Clusters(cycle.table, rows)), np.float64)
    except Exception as error:
        raise DistqError(f"the plugin {name} raised {error!r}") from error
    if answers.shape not in ((), rows.shape) or np.isnan(answers).any():
        raise DistqError(f"the plugin {name} must give one value for each of {len(rows)} clusters")
    return np.broadcast_to(answers, rows.shape)

"""The room on one system's clusters: what each can take, less what the ledger has on it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from math import inf
from typing import Any, Generic, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from distq.framework.cycle import Cycle, Filter
from distq.framework.table import Bits, C, Rows, Table
from distq.limits.capacity import CapacityLimit
from distq.model.decision import Decision
from distq.model.quantity import PODS, Amounts, Charges, excess
from distq.model.workload import Workload

CAPACITY = "Capacity"
PLENTY = 2**62
"""Columns stop counting here. The commit's own check is exact."""
_FEW = 3  # For so few clusters, numpy costs more than it saves.


class Usage(Protocol):
    def taken(self, account: str, resource: str) -> int: ...

    def held(self, key: str) -> Charges: ...


class Capacity(Generic[C]):
    """A workload holds its requests on each chosen cluster for as long as it is there, unless the
    clusters are ``self_reporting``: then the profile makes reservations, which a status ends.
    """

    def __init__(
        self,
        kind: str,
        table: Table[C],
        usage: Usage,
        *,
        self_reporting: bool = False,
        counts_pods: bool = False,
    ) -> None:
        self.kind = kind
        self.table = table
        self._usage = usage
        self._self_reporting = self_reporting
        self._counts_pods = counts_pods
        self._columns: set[Hashable] = set()
        self._stale: set[str] = set()

    def account(self, name: str) -> str:
        return f"{self.kind}/{name}"

    def limit(self, cluster: C) -> CapacityLimit:
        return CapacityLimit(f"{self.kind}/{cluster.metadata.name}", cluster, self._usage.taken)

    def free(self, resource: str, unlisted: int = PLENTY) -> NDArray[np.int64]:
        def read(cluster: C) -> float:
            room = self.limit(cluster).room(resource)
            return unlisted if room == inf else min(max(room, 0), PLENTY)

        return self._current(("free", resource, unlisted), read)

    def taken(self, cluster: C) -> Amounts:
        """How much is taken of each resource that the cluster limits."""
        taken = ((name, self._usage.taken(cluster.key, name)) for name in cluster.limits)
        return {name: amount for name, amount in taken if amount}

    def sizes(self, resource: str) -> NDArray[np.int64]:
        def read(cluster: C) -> float:
            return min(self.limit(cluster).room_when_empty(resource), PLENTY)

        return self.table.column(("size", resource), read, np.int64)

    def available(self, resource: str, rows: Rows) -> NDArray[np.int64]:
        """As ``free``, but zero on clusters that have none of what they do not list."""
        if len(rows) > _FEW:
            return np.minimum(self.free(resource)[rows], self.sizes(resource)[rows])
        return np.array([self._available(row, resource) for row in rows.tolist()], np.int64)

    def _available(self, row: int, resource: str) -> float:
        limit = self.limit(self.table.at(row))
        return min(max(limit.room(resource), 0), limit.room_when_empty(resource), PLENTY)

    def copies(self, each: Amounts, rows: Rows, *, when_empty: bool = False) -> NDArray[np.float64]:
        """How many times over each cluster has room for ``each``."""
        if len(rows) <= _FEW and not when_empty:
            return np.array([self._copies(row, each) for row in rows.tolist()], np.float64)
        copies = np.full(len(rows), np.inf)
        for resource, amount in each.items():
            free = self.sizes(resource)[rows] if when_empty else self.available(resource, rows)
            copies = np.minimum(copies, np.where(free == PLENTY, np.inf, free / float(amount)))
        return copies

    def _copies(self, row: int, each: Amounts) -> float:
        copies = inf
        for resource, amount in each.items():
            if (free := self._available(row, resource)) != PLENTY:
                copies = min(copies, float(free) / float(amount))
        return copies

    def load(self) -> NDArray[np.int64]:
        """How many replicas each cluster has, in thousandths, if pods are counted."""
        return self._current("load", lambda cluster: self._usage.taken(cluster.key, PODS))

    def refresh(self, account: str) -> None:
        """A usage often changes several times before anybody reads it."""
        if self._columns:
            self._stale.add(account)

    def _current(self, column: Hashable, read: Callable[[C], float]) -> NDArray[np.int64]:
        while self._stale:
            name = self._stale.pop().partition("/")[2]
            for each in self._columns:
                self.table.refresh(each, name)
        self._columns.add(column)
        return self.table.column(column, read, np.int64)

    def fits(self, account: str, more: Amounts) -> bool:
        cluster = self.table.get(account.partition("/")[2])
        return cluster is None or not self.limit(cluster).short(more)

    def charges(self, clusters: Sequence[str], held: Amounts) -> Charges:
        if (
            self._self_reporting
            or not clusters
            or (held.keys() == {PODS} and not self._counts_pods)
        ):
            return {}
        counted = (name for name in held if name != PODS or self._counts_pods)
        each = {name: share for name in counted if (share := held[name] // len(clusters))}
        return {self.account(name): each for name in clusters} if each else {}

    def filters(self, workload: Workload) -> list[Filter]:
        """None for a workload without requests, which is placed just as upstream places it."""
        if not (each := _on_each_cluster(workload)):
            return []

        def has_capacity(cycle: Cycle[Any, C], candidates: Bits) -> Bits:
            table = self.table
            mask = np.ones(len(table.names), np.bool_)
            for resource, amount in each.items():
                mask &= self.free(resource) >= min(amount, PLENTY)
            for account, held in self._usage.held(workload.key).items():
                kind, _, name = account.partition("/")
                if kind == self.kind and name in table.row_of:
                    mask[table.row_of[name]] = self.fits(account, excess(each, held))
            return table.bits(mask)

        return [Filter(CAPACITY, has_capacity)]


class Need(NamedTuple):
    """A workload gets nothing more unless its clusters can take so many ``copies`` of ``each``."""

    each: Amounts
    choice: str | None
    """The same for workloads that the built-in filters allow the same clusters. None if unknown."""
    copies: int = 1
    in_all: int = 1
    """How many copies it takes to place the workload in full, as a gang's member must be."""
    spread: bool = False
    """Whether each copy needs a cluster of its own."""


def need_of_placement(
    workload: Workload, previous: Decision, wanted: int | None, choice: str
) -> Need | None:
    """For a workload that ``filters`` places, and that takes each further cluster as it comes."""
    each, placed = _on_each_cluster(workload), len(previous.clusters)
    if not each or (placed and previous.held != workload.demand(previous)):
        return None  # The workload may only need more where it is.
    missing = 1 if wanted is None else max(wanted - placed, 0)
    return Need(each, None if placed else choice, in_all=missing, spread=True)


def _on_each_cluster(workload: Workload) -> Amounts:
    requests = workload.requests()
    return requests and {name: n for name, n in requests.items() if n and name != PODS}

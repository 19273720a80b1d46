"""One system's clusters, by column: a bitset for each facet value, and arrays for numbers."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Generic, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from distq.model.resource import DELETING, Cluster, Resource

Bits = int
"""A set of clusters: bit n stands for row n."""
Rows = NDArray[np.intp]

C = TypeVar("C", bound=Cluster)
T = TypeVar("T")

_COLUMNS_KEPT = 1024  # Workloads choose which columns exist, so their number needs a bound.
_ANSWERS_KEPT = 4096


class Table(Generic[C]):
    """A cluster keeps its row for as long as it exists. A change touches only that row."""

    def __init__(self) -> None:
        self.all: Bits = 0
        self.row_of: dict[str, int] = {}
        self.names: list[str] = []
        self._clusters: dict[int, C] = {}
        self._free_rows: list[int] = []
        self._by_value: dict[Hashable, dict[Any, Bits]] = {}
        self._by_facet: dict[Hashable, Bits] = {}
        self._columns: dict[Hashable, tuple[NDArray[Any], Callable[[C], Any]]] = {}
        self._answers: dict[Hashable, Any] = {}
        self._rank: NDArray[np.int64] | None = None

    def change(self, old: Resource | None, new: Resource | None) -> None:
        """Add, replace or (with no ``new``) remove a cluster of this table's kind."""
        either = new or old
        assert either is not None
        self.forget()
        row = self.row_of.get(either.name)
        if row is not None:
            self._unindex(row)
        if new is not None:
            self._index(self._new_row(new.name) if row is None else row, cast(C, new))
        elif row is not None:
            self._free_rows.append(self.row_of.pop(either.name))

    def get(self, name: str) -> C | None:
        row = self.row_of.get(name)
        return None if row is None else self._clusters[row]

    def at(self, row: int) -> C:
        return self._clusters[row]

    def is_live(self, name: str) -> bool:
        cluster = self.get(name)
        return cluster is not None and not cluster.deleting

    @property
    def live(self) -> Bits:
        return self.all & ~self.having(DELETING)

    def having(self, facet: Hashable) -> Bits:
        return self._by_facet.get(facet, 0)

    def values(self, facet: Hashable) -> Mapping[Any, Bits]:
        return self._by_value.get(facet, {})

    def where(self, facet: Hashable, *values: Hashable) -> Bits:
        """The clusters that have any of these values."""
        by_value, bits = self.values(facet), 0
        for value in values:
            bits |= by_value.get(value, 0)
        return bits

    def remembered(self, question: Hashable, answer: Callable[[Table[Any], Any], T]) -> T:
        """``answer(self, question)``, kept until a cluster changes or ``forget`` is called."""
        known: T | None = self._answers.get(question)
        if known is None:
            if len(self._answers) >= _ANSWERS_KEPT:
                self.forget()
            known = self._answers[question] = answer(self, question)
        return known

    def forget(self) -> None:
        self._answers.clear()

    def named(self, names: Iterable[str]) -> Bits:
        bits = 0
        for name in names:
            if name in self.row_of:
                bits |= 1 << self.row_of[name]
        return bits

    def mask(self, bits: Bits) -> NDArray[np.bool_]:
        size = len(self.names)
        packed = np.frombuffer(bits.to_bytes((size + 7) // 8, "little"), np.uint8)
        return np.unpackbits(packed, count=size, bitorder="little").view(np.bool_)

    def rows(self, bits: Bits) -> Rows:
        if bits and not bits & (bits - 1):
            return np.array([bits.bit_length() - 1])
        return self.mask(bits).nonzero()[0]

    def bits(self, mask: NDArray[np.bool_]) -> Bits:
        return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little") & self.all

    def names_at(self, rows: Rows) -> list[str]:
        return list(map(self.names.__getitem__, rows.tolist()))

    def column(self, key: Hashable, read: Callable[[C], Any], dtype: DTypeLike) -> NDArray[Any]:
        """One value per row, built on first use and then kept current. Free rows hold anything."""
        if (known := self._columns.get(key)) is None:
            if len(self._columns) >= _COLUMNS_KEPT:
                del self._columns[next(iter(self._columns))]
            values = np.zeros(len(self.names), dtype)
            values[list(self._clusters)] = [read(cluster) for cluster in self._clusters.values()]
            known = self._columns[key] = values, read
        return known[0]

    def refresh(self, key: Hashable, name: str) -> None:
        """Read one cell again, for a column that depends on more than the cluster itself."""
        if key in self._columns and name in self.row_of:
            (values, read), row = self._columns[key], self.row_of[name]
            values[row] = read(self._clusters[row])

    def refresh_family(self, family: str, name: str) -> None:
        """Refresh the cells of the columns whose keys are tuples that start with ``family``."""
        for key in self._columns:
            if isinstance(key, tuple) and key[0] == family:
                self.refresh(key, name)

    @property
    def rank(self) -> NDArray[np.int64]:
        """Each row's place in name order, for breaking ties."""
        if self._rank is None:
            order = sorted(range(len(self.names)), key=self.names.__getitem__)
            self._rank = np.argsort(np.array(order, np.int64))
        return self._rank

    def fingerprint(self, rows: Rows, scores: NDArray[np.int64] | None = None) -> int:
        """A number for these clusters and their scores, whichever rows a process gave them."""
        hashes = self.column("name hash", _name_hash, np.int64).take(rows)
        return int(np.add.reduce(hashes) if scores is None else hashes.dot(2 * scores + 1))

    def _new_row(self, name: str) -> int:
        if not self._free_rows:
            self._free_rows.append(len(self.names))
            self.names.append(name)
            for key, (values, read) in self._columns.items():
                self._columns[key] = np.append(values, np.zeros(1, values.dtype)), read
        row = self.row_of[name] = self._free_rows.pop()
        self.names[row], self._rank = name, None
        return row

    def _index(self, row: int, cluster: C) -> None:
        bit = 1 << row
        self._clusters[row] = cluster
        self.all |= bit
        for facet, value in cluster.facets():
            by_value = self._by_value.setdefault(facet, {})
            by_value[value] = by_value.get(value, 0) | bit
            self._by_facet[facet] = self._by_facet.get(facet, 0) | bit
        for values, read in self._columns.values():
            values[row] = read(cluster)

    def _unindex(self, row: int) -> None:
        others = ~(1 << row)
        self.all &= others
        for facet, value in set(self._clusters.pop(row).facets()):
            by_value = self._by_value[facet]
            by_value[value] &= others
            self._by_facet[facet] &= others
            if not by_value[value]:
                del by_value[value]
            if not by_value:
                del self._by_value[facet], self._by_facet[facet]


def _name_hash(cluster: Cluster) -> int:
    digest = hashlib.blake2b(cluster.name.encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)

"""The sums over ended tasks, for each day and each value of a label."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

from distq.histories.requests import ReadTotals
from distq.redis.keyspace import Keyspace

DAY_MS = 86_400_000
HOURS = ""
"""The label that all tasks have. Its values are the hours of the day."""

Value = str | None
"""None stands for all the values of a day beyond the most that are told apart."""
Sums = Mapping[str, float]
"""By the names that ``tasks/lua/lib/history.lua`` gives them."""


class _Block(msgspec.Struct):
    values: list[Value]
    columns: msgspec.Raw


class Block(NamedTuple):
    """Some values' sums for one day. A value may be in several blocks of a day."""

    day: int
    values: list[Value]
    encoded: msgspec.Raw

    def columns(self) -> dict[str, list[float]]:
        """A column ends with its last value that has such a sum."""
        return _decode_columns(self.encoded)

    def rows(self) -> Iterator[tuple[Value, Sums]]:
        columns = self.columns().items()
        for at, value in enumerate(self.values):
            yield value, {name: column[at] for name, column in columns if at < len(column)}


class Totals(NamedTuple):
    blocks: list[Block]
    cut: int | None
    """The last day of which any totals were dropped for their size."""


_decode_block = msgspec.json.Decoder(_Block).decode
_decode_columns = msgspec.json.Decoder(dict[str, list[float]]).decode


def read_totals(space: Keyspace, label: str, since: int, until: int | None = None) -> Totals:
    """``since`` and ``until`` are days since 1970, and both are included."""
    while not (totals := _read_once(space, label, since)):
        pass
    return Totals([b for b in totals.blocks if until is None or b.day <= until], totals.cut)


def _read_once(space: Keyspace, label: str, since: int) -> Totals | None:
    """Return None if rows were moved into blocks meanwhile, as they are when a day has begun."""
    request, blocks, moves = ReadTotals(label, since), [], set[str]()
    in_rows, seen = True, set[tuple[int, Value]]()
    while request.cursor != "0":
        reply, texts = space.send(request)
        moves.add(reply["moves"])
        for day, text in zip(reply.get("days") or (), texts, strict=True):
            found = _decode_block(text)
            blocks.append(Block(day, found.values, found.columns))
            if in_rows:
                before = len(seen)
                seen.update((day, value) for value in found.values)
                if len(seen) - before < len(found.values):
                    return None  # A scan may give a row twice.
        if len(moves) > 1:
            return None
        request.cursor, in_rows = reply["cursor"], "-" not in reply["cursor"]
    return Totals(blocks, reply.get("cut"))


class Table(NamedTuple):
    """The sums of some blocks, with a row for each value."""

    values: list[Value]
    columns: dict[str, NDArray[np.float64]]

    @classmethod
    def of(cls, blocks: Iterable[Block]) -> Table:
        rows = defaultdict[Value, int](count().__next__)
        parts = defaultdict[str, tuple[Any, Any]](lambda: (array("q"), array("d")))
        for block in blocks:
            own = array("q", list(map(rows.__getitem__, block.values)))
            for name, column in block.columns().items():
                parts[name][0].extend(own[: len(column)])
                parts[name][1].fromlist(column)
        sums = {name: np.bincount(at, amounts, len(rows)) for name, (at, amounts) in parts.items()}
        return cls(list(rows), cast(Any, sums))

    @classmethod
    def of_rows(cls, rows: Sequence[Sums]) -> Table:
        names = {name for row in rows for name in row}
        columns = {name: np.array([row.get(name, 0.0) for row in rows]) for name in names}
        return cls([None] * len(rows), columns)

    def column(self, name: str) -> NDArray[np.float64]:
        return self.columns.get(name, np.zeros(len(self.values)))

    def only(self, rows: Sequence[int]) -> Table:
        columns = {name: column[list(rows)] for name, column in self.columns.items()}
        return Table([self.values[row] for row in rows], columns)

    def described(self) -> list[dict[str, Any]]:
        """Each row as ``distq.usage`` gives it."""
        counts = (self.column(name).astype(int).tolist() for name in "nfc")
        seconds = ((self.column(name) / 1000).tolist() for name in "rw")
        return [
            {
                "count": ended,
                "failed": failed,
                "canceled": canceled,
                "ranSeconds": ran,
                "waitedSeconds": waited,
                "resources": used,
                "resourceSeconds": held,
            }
            for ended, failed, canceled, ran, waited, used, held in zip(
                *counts, *seconds, self._amounts("+"), self._amounts("*"), strict=True
            )
        ]

    def _amounts(self, mark: str) -> list[dict[str, float]]:
        rows: list[dict[str, float]] = [{} for _ in self.values]
        for name in sorted(name for name in self.columns if name[0] == mark):
            resource = name[1:]
            for row, amount in zip(rows, self.columns[name].round(3).tolist(), strict=True):
                if amount:
                    row[resource] = plain(amount)
        return rows


def by_day(blocks: Iterable[Block], value: str) -> dict[int, Sums]:
    days = defaultdict[int, dict[str, float]](lambda: defaultdict(float))
    for block in (block for block in blocks if value in block.values):
        at = block.values.index(value)
        for name, column in block.columns().items():
            days[block.day][name] += column[at] if at < len(column) else 0
    return dict(days)


def plain(amount: float) -> float:
    return int(amount) if amount.is_integer() else amount

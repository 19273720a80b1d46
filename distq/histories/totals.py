"""The sums over ended tasks, for each day and each value of a label."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from typing import Any, NamedTuple

import msgspec
import numpy as np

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


def by_value(blocks: Iterable[Block]) -> dict[Value, Sums]:
    rows = defaultdict[Value, int](count().__next__)
    parts = defaultdict[str, tuple[list[Any], list[Any]]](lambda: ([], []))
    for block in blocks:
        own = np.fromiter(map(rows.__getitem__, block.values), np.intp, len(block.values))
        for name, column in block.columns().items():
            parts[name][0].append(own[: len(column)])
            parts[name][1].append(np.fromiter(column, float, len(column)))
    sums = [
        np.bincount(np.concatenate(at), np.concatenate(amounts), len(rows)).tolist()
        for at, amounts in parts.values()
    ]
    return {
        value: dict(zip(parts, row, strict=True)) for value, *row in zip(rows, *sums, strict=True)
    }


def by_day(blocks: Iterable[Block], value: str) -> dict[int, Sums]:
    days = defaultdict[int, dict[str, float]](lambda: defaultdict(float))
    for block in (block for block in blocks if value in block.values):
        at = block.values.index(value)
        for name, column in block.columns().items():
            days[block.day][name] += column[at] if at < len(column) else 0
    return dict(days)


def described(sums: Sums) -> dict[str, Any]:
    """As ``distq.usage`` gives them."""
    resources, held = dict[str, float](), dict[str, float]()
    for name, amount in sums.items():
        if amount and len(name) > 1:
            (resources if name[0] == "+" else held)[name[1:]] = plain(amount)
    return {
        "count": int(sums.get("n", 0)),
        "failed": int(sums.get("f", 0)),
        "canceled": int(sums.get("c", 0)),
        "ranSeconds": sums.get("r", 0) / 1000,
        "waitedSeconds": sums.get("w", 0) / 1000,
        "resources": resources,
        "resourceSeconds": held,
    }


def plain(amount: float) -> float:
    """Return a whole amount as an int. Amounts are exact to a thousandth."""
    rounded = round(amount, 3)
    return int(rounded) if rounded == int(rounded) else rounded

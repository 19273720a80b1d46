"""What the history says of the work to come: how long like work runs, and what keeps arriving."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import sqrt
from statistics import fmean, median, pstdev
from typing import NamedTuple

from distq.histories.records import Record

_ENOUGH, _ENOUGH_OF_ONE_TENANT, _LATEST = 3, 8, 200
_SLICES, _LONGEST_SLICE_MS = 5, 720_000


class Runs(NamedTuple):
    """The latest of some like work."""

    records: Sequence[Record]
    lag: float
    """The usual time from admission to start."""
    doubt: float
    """The standard error of their mean length, as a fraction of it."""


class Experience:
    def __init__(self, records: Iterable[Record]) -> None:
        """``records`` has the latest first."""
        self._groups = defaultdict[tuple[object, ...], list[Record]](list)
        self._runs: dict[tuple[object, ...], Runs] = {}
        self._records = [r for r in records if r.ran is not None and r.outcome != "canceled"]
        for record in self._records:
            labels = record.labels or {}
            # A job that names no queue has none until it is admitted, so it goes by its function.
            anywhere = list(_groups_of(record.work, labels, ""))[:-1]
            for group, _ in {*_groups_of(record.work, labels, record.queue), *anywhere}:
                self._groups[group].append(record)

    def of(self, work: str, labels: Mapping[str, str], queue: str) -> Runs | None:
        """The same function with the same labels, or else that function, or else that queue."""
        for group, enough in _groups_of(work, labels, queue):
            if group not in self._runs and len(found := self._groups.get(group, ())) >= enough:
                lengths = [record.ran or 0 for record in found[:_LATEST]]
                lag = median(record.lag for record in found[:_LATEST])
                doubt = pstdev(map(float, lengths)) / (fmean(lengths) + lag + 1)
                self._runs[group] = Runs(found[:_LATEST], lag, doubt / sqrt(len(lengths)))
            if group in self._runs:
                return self._runs[group]
        return None


def _groups_of(
    work: str, labels: Mapping[str, str], queue: str
) -> Iterable[tuple[tuple[object, ...], int]]:
    yield (work, queue, frozenset(labels.items())), _ENOUGH_OF_ONE_TENANT
    yield (work, queue), _ENOUGH
    yield (queue,), _ENOUGH


class Flow(NamedTuple):
    """Work that became due in one stretch of time, and is taken to go on arriving like that."""

    records: list[Record]
    begins: int
    length: int


def usual_flows(records: Sequence[Record], now: int) -> list[Flow]:
    """Return the three middling ones of the last five stretches, so that no burst is repeated."""
    earliest = min((record.at for record in records), default=now)
    length = min((now - earliest) // _SLICES, _LONGEST_SLICE_MS)
    flows = [Flow([], now - (n + 1) * length, length) for n in range(_SLICES)]
    for record in sorted(records, key=lambda record: record.due_at) if length > 0 else ():
        if record.ran is not None and 0 <= (n := (now - 1 - record.due_at) // length) < _SLICES:
            flows[n].records.append(record)
    return sorted(flows, key=lambda flow: len(flow.records))[1:-1]


def pace_of(records: Sequence[Record]) -> float:
    """Return the ms between their starts, counting only the time in which any of them waited."""
    busy, until = 0, 0
    for record in sorted(records, key=lambda record: record.due_at):
        start = record.due_at + record.waited
        busy, until = busy + max(start - max(record.due_at, until), 0), max(until, start)
    return busy / len(records)

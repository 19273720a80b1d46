"""The state that every simulated future starts from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice, pairwise
from math import ceil
from typing import NamedTuple

from distq.cache.snapshot import Snapshot
from distq.forecasts import reading
from distq.forecasts.experience import Experience, usual_flows
from distq.forecasts.reading import NoForecast, Sample, WaitingLine
from distq.forecasts.replay import shape_of
from distq.forecasts.routing import Router
from distq.forecasts.simulation import Route
from distq.histories.records import Filter, search
from distq.limits.meters import Record as MeterRecord
from distq.model.schedule import Schedule, Step
from distq.model.selector import Selector
from distq.redis.keyspace import Keyspace
from distq.redis.request import chunks

_RECORDS_READ, _OWN_RECORDS_READ = 3000, 300
_LINES_KEPT, _STAND_INS = 100, 400


class Line(NamedTuple):
    route: Route
    stored: WaitingLine
    wanted: int
    """The rank of the last task that is asked about, plus one."""
    stands_for: int
    """So many lines like it."""


class Present:
    """``is_wanted`` picks the tasks that are asked about, and ``own`` the work like them. If only
    rates or windows hold them, they are timed, and a forecast needs no run times.
    """

    def __init__(
        self,
        space: Keyspace,
        key: str | None,
        own: Selector,
        is_wanted: Callable[[Sample], bool],
        *,
        is_timed: bool = False,
    ) -> None:
        self.is_timed, self.running = is_timed, reading.read_running(space)
        all_lines, self.sequence = reading.read_lines(space, key)
        thinned = _thinned(all_lines, lambda line: _wanted(line, is_wanted, whole=key is None))
        sharers = Counter(account for line in all_lines for account in line.accounts)
        self._scales = {a: n for line, _, n in thinned for a in line.accounts if sharers[a] < n}
        snapshot, self.now = reading.read_limits(space)
        if snapshot.paused:
            raise NoForecast("the partition is paused")
        self.is_pause = snapshot.throttles.is_pause
        self._read_history(space, own)
        self._route(space, snapshot, thinned)
        self.wanted = [line for line in self.lines if line.wanted]
        self.accounts = {account for line in self.lines for account in line.route.accounts}
        texts = reading.read_meters(space, self.accounts)
        self.meters = {account: MeterRecord(text) for account, text in texts.items()}

    def _read_history(self, space: Keyspace, own: Selector) -> None:
        self.records = list(islice(search(space, Filter()), _RECORDS_READ))
        more = islice(search(space, Filter(own), _OWN_RECORDS_READ), _OWN_RECORDS_READ)
        oldest = self.records[-1].number if self.records else ""
        older = [r for r in more if r.number < oldest] if _is_indexed(own) else []
        self.experience = Experience([*self.records, *older])
        self.flows = usual_flows(self.records, self.now)

    def _route(
        self, space: Keyspace, snapshot: Snapshot, thinned: Sequence[tuple[WaitingLine, int, int]]
    ) -> None:
        """Find the limits of the work that waits, that runs, and that is expected to come."""
        lines = [line for line, *_ in thinned]
        shapes = [line.samples[0].task.shape(_workers_in(line)) for line in lines]
        others = [task.shape() for task in self.running]
        coming = {r.number: shape_of(r) for flow in self.flows for r in flow.records}
        every = [*shapes, *others, *coming.values()]
        reading.add_tenants(space, snapshot, (shape.labels for shape in every), self.now)
        self.router = router = Router(
            snapshot, reading.read_workers(space, {s.workers for s in every} - {""})
        )
        self.coming = {number: router.route(shape) for number, shape in coming.items()}
        self.held = dict(zip((t.key for t in self.running), map(router.route, others), strict=True))
        routes = (
            router.route(s)._replace(accounts=line.accounts)
            for s, line in zip(shapes, lines, strict=True)
        )
        self.lines = [
            Line(router.completed(r), *rest) for r, rest in zip(routes, thinned, strict=True)
        ]

    def schedule(self, account: str, now: int) -> Schedule:
        """A line that stands for others also has their own limits."""
        schedule, scale = self.router.schedule(account, now), self._scales.get(account)
        if not scale:
            return schedule
        steps = [
            Step(
                start,
                {r: scale * n for r, n in limits.items()},
                tuple(r._replace(most=scale * r.most) for r in rates),
            )
            for start, limits, rates in schedule.steps
        ]
        return schedule._replace(steps=steps)


def _thinned(
    lines: Sequence[WaitingLine], wanted: Callable[[WaitingLine], int]
) -> list[tuple[WaitingLine, int, int]]:
    """Of very many lines, keep the wanted and the longest, and let a few stand for the rest."""
    kept, others = list[tuple[WaitingLine, int, int]](), []
    for line in sorted(lines, key=lambda line: (-line.length, line.samples[0].arrival)):
        if (count := wanted(line)) or len(kept) < _LINES_KEPT:
            kept.append((line, count, 1))
        else:
            others.append(line)
    groups = chunks(others, ceil(len(others) / _STAND_INS) or 1)
    return kept + [(group[len(group) // 2], 0, len(group)) for group in groups]


def _is_indexed(selector: Selector) -> bool:
    return bool(Filter(selector).request(0, None).labels)


def _workers_in(line: WaitingLine) -> str:
    return next((account for account in line.accounts if account.startswith("Queue/")), "")


def _wanted(line: WaitingLine, is_wanted: Callable[[Sample], bool], *, whole: bool) -> int:
    """With ``whole``, a sample stands for all the tasks up to the next."""
    ends = [later.rank for _, later in pairwise(line.samples)] + [line.length]
    found = [
        end if whole else s.rank + 1
        for s, end in zip(line.samples, ends, strict=True)
        if is_wanted(s)
    ]
    return found[-1] if found else 0

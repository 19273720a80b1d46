"""One way in which the present could go on, with run times drawn from those of like work."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from itertools import count
from math import exp, inf

from distq.forecasts.experience import Flow, Runs
from distq.forecasts.present import Line, Present
from distq.forecasts.reading import LiveTask
from distq.forecasts.simulation import Route, Simulation, Task
from distq.limits.accounts import owner_of

MOST_STEPS, HORIZON_DAYS = 12_000, 60


class Future:
    """One possible future. Tasks go in batches of ``size``, so that a long one takes few steps."""

    def __init__(
        self,
        present: Present,
        number: int,
        size: int,
        lines: Sequence[Line],
        own_running: Sequence[LiveTask],
    ) -> None:
        self._present, self._size, self._chance = present, size, random.Random(number)
        # Work of unknown length ends at once in every other run, and never in the rest.
        self._unknown_length = inf if number % 2 and not present.is_timed else 0
        self._speeds: dict[int, float] = {}
        self._own: list[Task] = []
        self._last: list[Task] = []
        router, now = present.router, present.now
        self._simulation = simulation = Simulation(
            present.schedule, now, present.sequence, router.by_usage
        )
        self._add_meters()
        own_keys = {task.key for task in own_running}
        for live in present.running:
            task = self._running(live)
            simulation.add_running(task, has_spent=not live.has_reserved)
            self._own += [task] * (live.key in own_keys)
        self._add_lines(lines)
        if lines is present.lines:
            simulation.add_coming(self._coming(present.flows[number % len(present.flows)]))
        simulation.run(self._is_done, now + HORIZON_DAYS * 86_400_000)
        self.steps, has_started = simulation.steps, self._have_all_started()
        self.reached = simulation.now
        self.is_cut_short = not has_started and self.steps >= MOST_STEPS
        self.starts = max(task.starts_at for task in self._last) if has_started else inf
        self.ends = max(t.starts_at - t.lag + t.length for t in self._own) if has_started else inf

    def _have_all_started(self) -> bool:
        return len(self._last) == len(self._present.wanted) and all(
            task.starts_at < inf for task in self._last
        )

    def _is_done(self) -> bool:
        return self._simulation.steps >= MOST_STEPS or self._have_all_started()

    def _add_meters(self) -> None:
        present, meters = self._present, self._present.meters
        for name in present.accounts if meters else ():
            account = self._simulation.account(name)
            records = [meters[each] for each in (name, owner_of(name)) if each in meters]
            account.closed_until = max((record.closed_until for record in records), default=0)
            for rate in account.rates if name in meters else ():
                for time, amount in meters[name].meter(rate).buckets():
                    account.add_charge(rate, time + rate.interval, amount)

    def _add_lines(self, lines: Sequence[Line]) -> None:
        # An ordered tenant's first task has a line of its own, with the same route as the rest.
        for line in sorted(lines, key=lambda line: line.stored.samples[0].arrival):
            if line.route.tenant and line.stored.turn is not None:
                self._simulation.set_turn(line.route.tenant, line.stored.turn)
            self._simulation.add_waiting(line.route, self._waiting(line))

    def _waiting(self, line: Line) -> Iterator[Task]:
        samples, size, at = line.stored.samples, self._size, 0
        last = line.wanted - 1
        whole = last - last % size if line.wanted else line.stored.length
        ranks = range(0 if line.wanted else self._chance.randrange(size), whole, size)
        for rank in (*ranks, last) if line.wanted else ranks:
            while at + 1 < len(samples) and samples[at + 1].rank <= rank:
                at += 1
            task = self._drawn(
                line.route, samples[at].task, 1 if rank == last else size * line.stands_for
            )
            task.arrival = 0 if self._present.router.by_usage else samples[at].arrival
            self._own += [task] * bool(line.wanted)
            self._last += [task] * (rank == last)
            yield task

    def _coming(self, flow: Flow) -> Iterator[Task]:
        routes, now = self._present.coming, self._present.now
        records, size = flow.records, self._size
        for n in count(self._chance.randrange(size), size) if records else ():
            lap, at = divmod(n, len(records))
            record = records[at]
            due = now + lap * flow.length + record.due_at - flow.begins
            runs = self._present.experience.of(record.work, record.labels or {}, record.queue)
            task = self._like(routes[record.number], runs, size)
            task.due = due
            yield task

    def _running(self, live: LiveTask) -> Task:
        runs, route = self._runs_of(live), self._present.held[live.key]
        if runs is None:
            return Task(route, self._unknown_length)
        elapsed = self._present.now - (live.admitted_at or self._present.now)
        longer = [r for r in runs.records if (r.ran or 0) + runs.lag > elapsed]
        if not longer:  # It has outlasted all like work, and is taken to be some way through.
            return Task(route, elapsed * self._chance.random() ** 2)
        return Task(route, (self._chance.choice(longer).ran or 0) + runs.lag - elapsed)

    def _runs_of(self, live: LiveTask) -> Runs | None:
        return self._present.experience.of(live.work, live.labels, live.queue or live.spec.queue)

    def _drawn(self, route: Route, live: LiveTask, size: int) -> Task:
        return self._like(route, self._runs_of(live), size)

    def _like(self, route: Route, runs: Runs | None, size: int) -> Task:
        if runs is None:
            return Task(route, self._unknown_length, size=size)
        if id(runs) not in self._speeds:
            self._speeds[id(runs)] = exp(self._chance.gauss(0, runs.doubt))
        drawn = self._chance.choices(runs.records, k=min(size, 8))
        ran = self._speeds[id(runs)] * sum(record.ran or 0 for record in drawn) / len(drawn)
        return Task(route, size * (ran + runs.lag), runs.lag, drawn[0].settled, size=size)

"""Admission in fast motion: accounts, priorities and turns, on a clock of its own.

It follows the order of ``waiting/lua/lib/tree.lua``. It keeps no room for long waiters, and lends
no rate between teams. Times are in ms.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import Any, NamedTuple

from distq.model.quantity import PODS, UNIT, Amounts
from distq.model.rate import RATE, Rate
from distq.model.schedule import Schedule

_LEAST = {PODS: UNIT, RATE: UNIT}
_LOOK_AHEAD = 64
_PACED_BELOW = 20
"""A rate that allows fewer batches than this in its interval is spread evenly over them."""

Schedules = Callable[[str, int], Schedule]
"""Gives an account's schedule, which need be right only from that time to the end of its span."""


class Route(NamedTuple):
    """What tasks must have in common to stand in one line."""

    accounts: tuple[str, ...]
    requests: tuple[tuple[str, int], ...] = ()
    priority: int = 0
    position: int = 1
    """That of its queue, in the order in which workers look at theirs."""
    tenant: str = ""
    """Whose turns it takes, if anybody's."""
    weight: int = 1


@dataclass(slots=True, eq=False)
class Task:
    route: Route
    length: float
    """For how long it keeps its room."""
    lag: float = 0
    """The part of that before it starts."""
    cost: Amounts | None = None
    """What it settles."""
    due: float = 0
    arrival: float = 0
    size: int = 1
    """It stands for so many tasks, one after another. Its ``length`` is that of them all."""
    starts_at: float = inf


@dataclass(slots=True, eq=False)
class _Meter:
    charges: deque[list[float]] = field(default_factory=deque)
    """When each stops counting, and its amount."""
    total: float = 0

    def expire(self, now: float) -> None:
        while self.charges and self.charges[0][0] <= now:
            self.total -= self.charges.popleft()[1]


class Account:
    __slots__ = (
        "_limits", "_meters", "_name", "_rates", "_schedules", "changes_at", "closed_until",
        "lines", "used", "wakes_at",
    )  # fmt: skip

    def __init__(self, name: str, schedules: Schedules, now: float) -> None:
        self._name, self._schedules = name, schedules
        self._meters: dict[tuple[str, int], _Meter] = {}
        self.used: Amounts = {}
        self.lines: list[tuple[Any, ...]] = []
        """A heap of those that it blocks."""
        self.closed_until, self.wakes_at = 0.0, inf
        self._read_step(now)

    @property
    def rates(self) -> tuple[Rate, ...]:
        return self._rates

    def blocks_until(self, demand: Amounts, size: int, now: float) -> float:
        """Return 0 if the demand fits, or else when time alone may next change that."""
        if now >= self.changes_at:
            self._read_step(now)
        if now < self.closed_until:
            return self.closed_until
        for resource, limit in self._limits.items():
            if resource in demand and self.used.get(resource, 0) + demand[resource] > limit:
                return self.changes_at
        for rate in self._rates:
            (meter := self._meters[rate[:2]]).expire(now)
            amount, _ = _charge(rate, demand.get(rate.resource, 0), size)
            if amount and meter.total + amount > rate.most:
                return min(meter.charges[0][0] if meter.charges else inf, self.changes_at)
        return 0

    def hold(self, demand: Amounts, sign: int) -> None:
        for resource, amount in demand.items():
            self.used[resource] = self.used.get(resource, 0) + sign * amount

    def add_charge(self, rate: Rate, until: float, amount: float) -> list[float]:
        meter = self._meters[rate[:2]]
        meter.charges.append(charge := [until, amount])
        meter.total += amount
        return charge

    def correct(self, rate: Rate, charge: list[float], amount: float, now: float) -> None:
        if charge[0] > now:
            self._meters[rate[:2]].total += amount - charge[1]
            charge[1] = amount

    def _read_step(self, now: float) -> None:
        schedule = self._schedules(self._name, int(now))
        _, self._limits, self._rates = schedule.at(int(now))
        self.changes_at: float = schedule.next_change(int(now)) or inf
        for rate in self._rates:
            self._meters.setdefault(rate[:2], _Meter())


@dataclass(slots=True, eq=False)
class _Turn:
    at: float = 0
    """Its tenant's tasks count as having arrived no earlier."""
    used: int = 0
    waiting: int = 0


@dataclass(slots=True, eq=False)
class _Line:
    route: Route
    accounts: list[Account]
    demand: Amounts
    turn: _Turn | None
    sources: deque[Iterator[Task]] = field(default_factory=deque)
    first: Task | None = None

    def order(self) -> tuple[float, ...]:
        assert self.first is not None
        arrival = self.first.arrival
        turn = max(arrival, self.turn.at) if self.turn else arrival
        return -self.route.priority, self.route.position, turn, arrival


class Simulation:
    """``sequence`` is above all arrivals and turns that are given. With ``by_usage``, the tenant
    that has used least goes first, of "time" or of a resource.
    """

    def __init__(
        self, schedules: Schedules, now: float, sequence: int = 0, by_usage: str | None = None
    ) -> None:
        self.now, self.steps = now, 0
        self._turns: dict[str, _Turn] = {}
        self._schedules, self._by_usage = schedules, by_usage
        self._sequence, self._ties = count(sequence + 1).__next__, count().__next__
        self._accounts: dict[str, Account] = {}
        self._lines: dict[Route, _Line] = {}
        self._ready: list[tuple[Any, ...]] = []
        self._events: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []

    def account(self, name: str) -> Account:
        if name not in self._accounts:
            self._accounts[name] = Account(name, self._schedules, self.now)
        return self._accounts[name]

    def set_turn(self, tenant: str, at: float) -> None:
        """Usage is counted from now on, so there an earlier turn only breaks ties."""
        self._turns[tenant] = self._turns.get(tenant) or _Turn()
        self._turns[tenant].at = at / 2**48 if self._by_usage else at

    def add_running(self, task: Task, *, has_spent: bool) -> None:
        self._start(self._line(task.route), task, spends=not has_spent)

    def add_waiting(self, route: Route, tasks: Iterator[Task]) -> None:
        """The tasks are made only as they come to the front."""
        line = self._line(route)
        line.sources.append(tasks)
        if line.first is None and self._advance(line):
            if line.turn:
                line.turn.waiting += 1
            heappush(self._ready, (line.order(), self._ties(), line, None))

    def add_coming(self, tasks: Iterator[Task]) -> None:
        """They must be in the order in which they are due."""
        if task := next(tasks, None):
            self._at(task.due, self._arrive, task, tasks)

    def run(self, is_done: Callable[[], bool], until: float = inf) -> None:
        events = self._events
        self._serve()
        while events and not is_done() and events[0][0] <= until:
            time, _, action, arguments = heappop(events)
            self.now = max(self.now, time)
            action(*arguments)
            self._serve()

    def _at(self, time: float, action: Callable[..., None], *arguments: Any) -> None:
        if time < inf:
            heappush(self._events, (time, self._ties(), action, arguments))

    def _line(self, route: Route) -> _Line:
        if route not in self._lines:
            turn = self._turns.setdefault(route.tenant, _Turn()) if route.tenant else None
            accounts = list(map(self.account, route.accounts))
            self._lines[route] = _Line(route, accounts, _LEAST | dict(route.requests), turn)
        return self._lines[route]

    def _advance(self, line: _Line) -> bool:
        while line.sources and (task := next(line.sources[0], None)) is None:
            line.sources.popleft()
        line.first = task if line.sources else None
        return line.first is not None

    def _arrive(self, task: Task, others: Iterator[Task]) -> None:
        self.steps += 1
        task.arrival, turn = 0 if self._by_usage else self._sequence(), self._line(task.route).turn
        if turn and not (turn.waiting or self._by_usage):
            turn.at, turn.used = task.arrival, 0
        self.add_waiting(task.route, iter((task,)))
        self.add_coming(others)

    def _serve(self) -> None:
        ready, passed = self._ready, dict[Account, list[tuple[Any, ...]]]()
        while ready:
            order, tie, line, source = heappop(ready)
            if order != (present := line.order()):  # Its tenant has had a turn in another line.
                heappush(source.lines if source else ready, (present, tie, line, None))
            elif (blocker := self._blocker(line)) is None:
                self._admit(line)
            elif blocker is source:  # A smaller task may fit.
                passed.setdefault(source, []).append((order, tie, line, None))
            else:
                heappush(blocker.lines, (order, tie, line, None))
            if source and len(passed.get(source, ())) < _LOOK_AHEAD:
                self._offer(source)
        for account, entries in passed.items():
            for entry in entries:
                heappush(account.lines, entry)

    def _blocker(self, line: _Line) -> Account | None:
        assert line.first is not None
        for account in line.accounts:
            if until := account.blocks_until(line.demand, line.first.size, self.now):
                self._wake_at(account, until)
                return account
        return None

    def _offer(self, account: Account) -> None:
        """Have the best line that the account blocks looked at, unless the account is full."""
        if account.lines:
            if until := account.blocks_until(_LEAST, 1, self.now):
                self._wake_at(account, until)
            else:
                heappush(self._ready, (*heappop(account.lines)[:3], account))

    def _wake_at(self, account: Account, time: float) -> None:
        if time < account.wakes_at:
            account.wakes_at = time
            self._at(time, self._wake, account)

    def _wake(self, account: Account) -> None:
        if account.wakes_at <= self.now:
            account.wakes_at = inf
        self._offer(account)

    def _admit(self, line: _Line) -> None:
        task, turn = line.first, line.turn
        assert task is not None
        self.steps += 1
        self._start(line, task, spends=True)
        if turn and self._by_usage:
            amount = UNIT if self._by_usage == "time" else line.demand.get(self._by_usage, 1)
            turn.at += amount * min(task.length, 2**40) / line.route.weight
        elif turn:
            turn.used = (turn.used + 1) % line.route.weight
            turn.at = turn.at if turn.used else self._sequence()
        if self._advance(line):
            heappush(self._ready, (line.order(), self._ties(), line, None))
        elif turn:
            turn.waiting -= 1

    def _start(self, line: _Line, task: Task, *, spends: bool) -> None:
        task.starts_at, unsettled = self.now + task.lag, []
        # A batch settles all along, and so is charged its cost from the start.
        spent = line.demand | task.cost if task.cost and task.size > 1 else line.demand
        for account in line.accounts:
            account.hold(line.demand, 1)
            for rate in account.rates if spends else ():
                amount, interval = _charge(rate, spent.get(rate.resource, 0), task.size)
                charge = account.add_charge(rate, task.starts_at + interval, amount)
                if task.cost and task.size == 1 and rate.resource in task.cost:
                    unsettled.append((account, rate, charge, task.cost[rate.resource]))
        self._at(self.now + task.length, self._end, line, unsettled)

    def _end(self, line: _Line, unsettled: list[tuple[Account, Rate, list[float], int]]) -> None:
        for account, rate, charge, cost in unsettled:
            account.correct(rate, charge, cost, self.now)
        for account in line.accounts:
            account.hold(line.demand, -1)
            self._offer(account)


def _charge(rate: Rate, amount: int, size: int) -> tuple[float, float]:
    """Return what so many tasks take of a rate, and for how long."""
    if size > 1 and 0 < amount <= rate.most < _PACED_BELOW * size * amount:
        return rate.most, rate.interval * size * amount / rate.most
    return size * amount, rate.interval

"""The route that a task would have under a snapshot's limits, and each account's schedule."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple, cast
from urllib.parse import quote

from distq.cache.snapshot import Snapshot
from distq.forecasts.simulation import Route
from distq.limits.accounts import account_of, owner_of
from distq.model.quantity import PODS, UNIT, Amounts
from distq.model.schedule import Schedule, Step
from distq.model.tenant import tenant_key
from distq.model.workload import Workload
from distq.profiles.jobs.api import Pool

_UNLIMITED = Schedule([Step(0, {})])


class Shape(NamedTuple):
    """All that decides a task's route."""

    namespace: str
    labels: dict[str, str]
    requests: Amounts
    priority: int
    queue: str
    workers: str
    """Its queue's account, or "" if its caller runs it."""


class Workers(NamedTuple):
    """Those that serve one queue."""

    counts: list[tuple[int, int]]
    """From which time there are how many."""
    crew: str = ""
    """If they serve other queues too, the name under which all of those have their workers."""
    position: int = 1


def queue_account(runner: str, prefix: str, queue: str) -> str:
    """As ``tasks/lua/lib/queues.lua`` names it."""
    is_queued = queue and runner != "permit"
    return f"Queue/{runner}:{quote(prefix, safe='')}:{quote(queue, safe='')}" if is_queued else ""


class Router:
    def __init__(self, snapshot: Snapshot, workers: Mapping[str, Workers]) -> None:
        """A queue that ``workers`` lacks has no limit."""
        self._snapshot, self.workers = snapshot, workers
        pools = (each for each in snapshot.resources.values() if isinstance(each, Pool))
        self._pools = {pool.queue: pool.key for pool in pools}
        self._known: dict[str, Schedule] = {}

    @property
    def by_usage(self) -> str | None:
        return self._snapshot.settings.fair_usage

    def route(self, shape: Shape) -> Route:
        snapshot, pool = self._snapshot, self._pools.get(shape.queue)
        throttles, label = snapshot.throttles, snapshot.settings.fair_by
        accounts = throttles.selecting(cast(Workload, shape), snapshot.settings.throttler_name)[0]
        owners = (key for key in map(owner_of, accounts) if key in throttles.fair_by)
        label = next(map(throttles.fair_by.__getitem__, owners), label)
        value = label and shape.labels.get(label, shape.namespace)
        own = throttles.tenants.get(tenant_key(label, value)) if label and value else None
        return self.completed(
            Route(
                (*accounts, *filter(None, (pool, shape.workers))),
                tuple(sorted((name, n) for name, n in shape.requests.items() if n)),
                shape.priority,
                tenant=f"{shape.priority}:{pool or ''}:{value}" if label else "",
                weight=own.spec.weight if own else 1,
            )
        )

    def completed(self, route: Route) -> Route:
        """Add the workers that its queue has in common with others. A team's part is left out."""
        accounts = [a for a in route.accounts if self._snapshot.throttles.part(a) is None]
        workers = next(filter(None, map(self.workers.get, accounts)), Workers([]))
        accounts += [workers.crew] * bool(workers.crew)
        return route._replace(accounts=tuple(accounts), position=workers.position)

    def schedule(self, account: str, now: int) -> Schedule:
        if "Throttle/" in account.partition("/")[0] + "/":
            return self._snapshot.throttles.schedule(account, now)
        if account not in self._known:
            self._known[account] = self._of_capacity(account, now)
        return self._known[account]

    def _of_capacity(self, account: str, now: int) -> Schedule:
        if account in self.workers:
            steps = [Step(at, {PODS: UNIT * count}) for at, count in self.workers[account].counts]
            return Schedule(steps)
        found = account_of(self._snapshot.resources.get(account), now)
        return found.schedule if found and found.type == "cluster" else _UNLIMITED


def tenant_keys(snapshot: Snapshot, all_labels: Iterable[Mapping[str, str]]) -> set[str]:
    """Those of the Tenants that could bear on work with these labels."""
    throttles = snapshot.throttles
    names = {*throttles.by_label, *throttles.fair_by.values(), snapshot.settings.fair_by or ""}
    pairs = {(name, labels[name]) for labels in all_labels for name in names if name in labels}
    return {tenant_key(*pair) for pair in pairs}

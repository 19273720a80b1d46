"""A Job goes to the matching pool with the most free room, and never moves once it runs."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence, Set
from functools import partial
from typing import Any
from urllib.parse import quote

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from distq import heartbeat
from distq.framework.capacity import PLENTY, Capacity, Need, Usage
from distq.framework.cycle import MAX_SCORE, Cycle, Filter, Prioritizer, Ranking, Scores, run_cycle
from distq.framework.extensions import user_filters, user_prioritizers
from distq.framework.plugins.selectors import matching
from distq.framework.plugins.taints import untolerated
from distq.framework.profile import Outcome, Profile, Wishes
from distq.framework.table import Bits, Rows, Table
from distq.model.decision import UNDECIDED, Decision
from distq.model.quantity import PODS, UNIT, Amounts, add_amounts, format_amount
from distq.model.resource import Resource
from distq.model.selector import TextSelector
from distq.profiles.jobs.api import DEVICES, QUEUE, UNSERVED, Job, JobGang, Permit, Pool
from distq.profiles.jobs.mixes import unlimited_beside_listed

JobCycle = Cycle[Job, Pool]

_SIZE, _WHOLE = "PoolSize", "WholeDevices"
_encode = msgspec.json.Encoder(order="sorted").encode


def pool_selector(cycle: JobCycle, candidates: Bits) -> Bits:
    return matching(cycle.table, cycle.workload.spec.pool_selector)


def taint_toleration(cycle: JobCycle, candidates: Bits) -> Bits:
    return ~untolerated(cycle.table, cycle.workload.spec.tolerations)


def queue_name(cycle: JobCycle, candidates: Bits) -> Bits:
    return cycle.table.where(QUEUE, cycle.workload.spec.queue)


def whole_devices(cycle: JobCycle, candidates: Bits) -> Bits:
    for resource in _fractions(cycle.workload):
        candidates &= ~cycle.table.having((DEVICES, resource))
    return candidates


def has_workers(cycle: JobCycle, candidates: Bits) -> Bits:
    """A pool without workers is only for jobs that no other could ever take."""
    return candidates & ~cycle.table.having(UNSERVED) or candidates


_FILTERS = (Filter("PoolSelector", pool_selector), Filter("TaintToleration", taint_toleration))
_QUEUE_NAME, _HAS_WORKERS = Filter("QueueName", queue_name), Filter("HasWorkers", has_workers)


class Jobs(Profile[Job]):
    """If no pool has room now, one is chosen all the same, and the commit has the job wait."""

    name = "jobs"
    is_self_contained = True
    kinds = (Job, Permit, JobGang, Pool)
    event_types = frozenset({"pools", "pool sizes"})
    served_event_types = frozenset({"pool sizes"})

    def __init__(self, usage: Usage) -> None:
        self._table: Table[Pool] = Table()
        self.capacity: Capacity[Pool] = Capacity(Pool.kind, self._table, usage, counts_pods=True)

    def put(self, old: Resource | None, new: Resource | None, now: int) -> Set[str]:
        self._table.change(old, new)
        if isinstance(new, Pool) and (not isinstance(old, Pool) or _takes_as_much(old, new)):
            return self.served_event_types
        return self.event_types

    def decide(self, workload: Job, previous: Decision, now: int) -> Outcome:
        return Outcome(previous) if previous.clusters else self.decide_together([workload], now)[0]

    def decide_together(self, workloads: Sequence[Job], now: int) -> list[Outcome]:
        table, need = self._table, _total(workloads)
        cycles = [Cycle(job, table, UNDECIDED, now) for job in workloads]
        if self._needs_no_pool(workloads):
            name = self._name_for(workloads[0].spec.queue)
            decision = Decision("scheduled", "Released", clusters=(name,))
            return [Outcome(decision, cycle, destination=name) for cycle in cycles]

        room = _Room(self.capacity, need)
        prioritizers = [Prioritizer("MostFreeRoom", room.score, drifts=True)]
        ranking = self._rank(cycles, need, [*prioritizers, *user_prioritizers(Job.kind)])
        if not ranking.feasible:
            return [Outcome(_nowhere(ranking, need), cycle, ranking) for cycle in cycles]

        rows, best = ranking.rows, 0
        if len(rows) > 1:
            ties = table.rank[rows], self.capacity.load()[rows], -room.copies, room.unlisted
            best = np.lexsort((*ties, -ranking.totals, room.copies < 1))[0]
        pool = table.at(rows[best])
        decision = Decision("scheduled", "Released", clusters=(pool.name,))
        return [Outcome(decision, cycle, ranking, destination=pool.name) for cycle in cycles]

    def need(self, workload: Job, previous: Decision) -> Need | None:
        if previous.clusters or self._needs_no_pool([workload]):
            return None
        each, spec = _total([workload]), workload.spec
        choice = _encode((spec.pool_selector, spec.tolerations, spec.queue))
        return Need(each, repr((choice, sorted(each), _fractions(workload))))

    def needs_changed(
        self, old: Resource | None, new: Resource | None
    ) -> Callable[[Any], bool] | None:
        """Those on a queue that has gained its first pool, or lost its last."""
        before, after = ({p.queue} if isinstance(p, Pool) else set[str]() for p in (old, new))
        queues = {q for q in before - after if not self._table.where(QUEUE, q)}
        queues |= {q for q in after - before if self._table.where(QUEUE, q).bit_count() == 1}
        return (lambda job: isinstance(job, Job) and job.spec.queue in queues) if queues else None

    def eligible(self, workload: Job, previous: Decision, now: int) -> Bits:
        cycle, filters = Cycle(workload, self._table, previous, now), self._filters(workload)
        if self._table.having(UNSERVED) and workload.gang is None:
            # Many share this answer, so it goes by their resources and not by the amounts. A waiter
            # that is too large for every pool with workers is served once its pool has some.
            some = dict.fromkeys(_total([workload]), 1)
            filters += [Filter(_SIZE, partial(self._pool_size, some)), _HAS_WORKERS]
        return run_cycle(cycle, self._table.live, filters, []).feasible

    @classmethod
    def warnings(cls, clusters: Sequence[Resource]) -> list[str]:
        return list(unlimited_beside_listed([c for c in clusters if isinstance(c, Pool)]))

    def wishes(self, cycle: JobCycle) -> Wishes:
        return Wishes([cycle.workload.spec.pool_selector], cycle.workload.spec.tolerations)

    def watches(self, workload: Job, decision: Decision) -> Set[str]:
        return frozenset() if decision.clusters else self.event_types

    def _rank(self, cycles: list[JobCycle], need: Amounts, scoring: list[Prioritizer]) -> Ranking:
        """The pools that all of a wave may use."""
        shared = self._table.live
        for cycle in cycles[1:]:
            shared = run_cycle(cycle, shared, self._filters(cycle.workload), []).feasible
            heartbeat.beat()
        filters = [
            *self._filters(cycles[0].workload),
            Filter(_SIZE, partial(self._pool_size, need)),
        ]
        if self._table.having(UNSERVED):
            filters.append(_HAS_WORKERS)
        return run_cycle(cycles[0], shared, filters, scoring)

    def _filters(self, job: Job) -> list[Filter]:
        filters = [_QUEUE_NAME, *_FILTERS] if job.spec.queue else [*_FILTERS]
        if (some := _fractions(job)) and any(self._table.having((DEVICES, r)) for r in some):
            filters.append(Filter(_WHOLE, whole_devices))
        return [*filters, *user_filters(Job.kind)]

    def _needs_no_pool(self, jobs: Sequence[Job]) -> bool:
        """Whether they name a queue for which none is declared, and ask nothing of a pool."""
        queue = jobs[0].spec.queue
        if not queue or self._table.where(QUEUE, queue):
            return False
        return all((j.spec.queue, j.spec.pool_selector) == (queue, TextSelector()) for j in jobs)

    def _name_for(self, queue: str) -> str:
        """Such jobs are charged to a pool of the queue's name, in case one is declared later."""
        name = quote(queue, safe="")
        return f"{name}~" if self._table.get(name) else name

    def _pool_size(self, need: Amounts, cycle: JobCycle, candidates: Bits) -> Bits:
        """The pools in which it would fit if they were empty."""
        for resource, amount in need.items():
            sizes, large_enough = cycle.table.remembered(resource, self._by_size)
            candidates &= large_enough[bisect_left(sizes, min(amount, PLENTY))]
        return candidates

    def _by_size(self, table: Table[Pool], resource: str) -> tuple[list[int], list[Bits]]:
        """The sizes that there are, each with the pools that have at least that; and then none."""
        column = self.capacity.sizes(resource)
        sizes = np.unique(column).tolist()
        return sizes, [*(table.bits(column >= size) for size in sizes), 0]


class _Room:
    """The prioritizer, which keeps its figures for breaking ties."""

    copies: NDArray[np.float64]
    unlisted: NDArray[np.int64]
    """For each feasible pool, how many of the resources it has no figure for."""

    def __init__(self, capacity: Capacity[Pool], need: Amounts) -> None:
        self._capacity, self._need = capacity, need

    def score(self, cycle: JobCycle, rows: Rows) -> Scores:
        """A pool that lists what is requested has it for certain, so those alone score."""
        self.copies = self._capacity.copies(self._need, rows)
        if len(rows) == 1:
            return np.array([int(MAX_SCORE * min(self.copies[0], 1))])
        self.unlisted = np.zeros(len(rows), np.int64)
        for resource in self._need.keys() - {PODS}:
            self.unlisted += self._capacity.sizes(resource)[rows] == PLENTY
        copies = np.minimum(self.copies, PLENTY)
        with_room = self.unlisted[copies >= 1]
        if len(with_room):
            copies = np.where(self.unlisted > with_room.min(), 0, copies)
        return np.asarray(MAX_SCORE * copies / max(copies.max(), 1), np.int64)


def _total(jobs: Sequence[Job]) -> Amounts:
    need: Amounts = {}
    for job in jobs:
        own = {name: n for name, n in job.requests().items() if name not in job.spec.off_pool}
        add_amounts(need, own | {PODS: UNIT})
    return need


def _fractions(job: Job) -> list[str]:
    return sorted([name for name, each in job.spec.requests.items() if each.millis % UNIT])


def _takes_as_much(old: Pool, new: Pool) -> bool:
    """Whether it is the same but for its size or workers, and any job that fitted still does."""
    resized = replace(old.spec, capacity=new.spec.capacity, slots=new.spec.slots)
    before, after = old.spec.capacity, new.spec.capacity
    has_grown = before.keys() == after.keys() and all(
        new.limits[r] >= old.limits[r] for r in before
    )
    is_same = replace(old, spec=resized, status=new.status) == new
    return is_same and has_grown and (new.spec.slots != 0 or old.spec.slots == 0)


def _nowhere(ranking: Ranking, need: Amounts) -> Decision:
    if _WHOLE in ranking.removed() and _SIZE not in ranking.removed():
        return Decision("unschedulable", "NeverFits", "it can never fit: devices go only whole")
    if _SIZE not in ranking.removed():
        message = ranking.funnel("pool") if ranking.table.all else "there is no Pool"
        return Decision("unschedulable", "NoPoolMatches", message)
    asked = (f"{format_amount(r, n)} {'slots' if r == PODS else r}" for r, n in need.items())
    message = f"it can never fit: no pool that it may use has {', '.join(asked)}"
    return Decision("unschedulable", "NeverFits", message)

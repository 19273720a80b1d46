"""A Job goes to the matching pool with the most free room, and never moves."""

from __future__ import annotations

from collections.abc import Sequence, Set
from functools import partial

import numpy as np
from numpy.typing import NDArray

from distq import heartbeat
from distq.framework.capacity import PLENTY, Capacity, Usage
from distq.framework.cycle import MAX_SCORE, Cycle, Filter, Prioritizer, Ranking, Scores, run_cycle
from distq.framework.extensions import user_filters, user_prioritizers
from distq.framework.plugins.selectors import matching
from distq.framework.plugins.taints import untolerated
from distq.framework.profile import Outcome, Profile
from distq.framework.table import Bits, Rows, Table
from distq.model.decision import UNDECIDED, Decision
from distq.model.quantity import PODS, UNIT, Amounts, add_amounts, format_amount
from distq.model.resource import Resource
from distq.profiles.jobs.api import Job, JobGang, Pool

JobCycle = Cycle[Job, Pool]

_SIZE = "PoolSize"


def pool_selector(cycle: JobCycle, candidates: Bits) -> Bits:
    return matching(cycle.table, cycle.workload.spec.pool_selector)


def taint_toleration(cycle: JobCycle, candidates: Bits) -> Bits:
    return ~untolerated(cycle.table, cycle.workload.spec.tolerations)


def _size(resource: str, pool: Pool) -> int:
    size = pool.size(resource)
    return PLENTY if size is None else min(size, PLENTY)


def pool_size(need: Amounts, cycle: JobCycle, candidates: Bits) -> Bits:
    """The pools in which it would fit if they were empty."""
    for resource, amount in need.items():
        sizes = cycle.table.column(("size", resource), partial(_size, resource), np.int64)
        candidates &= cycle.table.bits(sizes >= min(amount, PLENTY))
    return candidates


_FILTERS = (Filter("PoolSelector", pool_selector), Filter("TaintToleration", taint_toleration))


class Jobs(Profile[Job]):
    """If no pool has room now, one is chosen all the same, and the commit has the job wait."""

    name = "jobs"
    kinds = (Job, JobGang, Pool)
    event_types = frozenset({"pools"})

    def __init__(self, usage: Usage) -> None:
        self._table: Table[Pool] = Table()
        self.capacity: Capacity[Pool] = Capacity(Pool.kind, self._table, usage, counts_pods=True)

    def put(self, old: Resource | None, new: Resource | None, now: int) -> Set[str]:
        self._table.change(old, new)
        return self.event_types

    def decide(self, workload: Job, previous: Decision, now: int) -> Outcome:
        return Outcome(previous) if previous.clusters else self.decide_together([workload], now)[0]

    def decide_together(self, workloads: Sequence[Job], now: int) -> list[Outcome]:
        need: Amounts = {}
        for job in workloads:
            add_amounts(need, job.requests() | {PODS: UNIT})
        table, shared = self._table, self._table.live
        cycles = [Cycle(job, table, UNDECIDED, now) for job in workloads]
        filters = [*_FILTERS, *user_filters(Job.kind)]
        for cycle in cycles[1:]:
            shared = run_cycle(cycle, shared, filters, []).feasible
            heartbeat.beat()
        filters.append(Filter(_SIZE, partial(pool_size, need)))
        most_free = Prioritizer("MostFreeRoom", partial(self._free_share, need), drifts=True)
        ranking = run_cycle(cycles[0], shared, filters, [most_free, *user_prioritizers(Job.kind)])
        if not ranking.feasible:
            return [Outcome(_nowhere(ranking, need), cycle, ranking) for cycle in cycles]

        rows, copies = ranking.rows, self._copies(need, ranking.rows)
        load = self.capacity.load()[rows]
        best = np.lexsort((table.rank[rows], load, -copies, -ranking.totals, copies < 1))[0]
        pool = table.at(rows[best])
        decision = Decision("scheduled", "Released", clusters=(pool.name,))
        return [Outcome(decision, cycle, ranking, destination=pool.queue) for cycle in cycles]

    def watches(self, workload: Job, decision: Decision) -> Set[str]:
        return frozenset() if decision.clusters else self.event_types

    def _copies(self, need: Amounts, rows: Rows) -> NDArray[np.float64]:
        """How many times over each pool has room for it."""
        copies = np.full(len(rows), np.inf)
        for resource, amount in need.items():
            free = self.capacity.free(resource)[rows]
            copies = np.minimum(copies, np.where(free == PLENTY, np.inf, free / float(amount)))
        return copies

    def _free_share(self, need: Amounts, cycle: JobCycle, rows: Rows) -> Scores:
        copies = np.minimum(self._copies(need, rows), PLENTY)
        return np.asarray(MAX_SCORE * copies / max(copies.max(), 1), np.int64)


def _nowhere(ranking: Ranking, need: Amounts) -> Decision:
    if _SIZE not in ranking.removed():
        message = ranking.funnel("pool") if ranking.table.all else "there is no Pool"
        return Decision("unschedulable", "NoPoolMatches", message)
    asked = (f"{format_amount(r, n)} {'slots' if r == PODS else r}" for r, n in need.items())
    message = f"it can never fit: no pool that it may use has {', '.join(asked)}"
    return Decision("unschedulable", "NeverFits", message)

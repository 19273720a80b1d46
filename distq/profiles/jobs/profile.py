"""A Job goes to the matching pool with the most free room, and never moves."""

from __future__ import annotations

from collections.abc import Sequence, Set
from functools import partial

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from distq import heartbeat
from distq.framework.capacity import PLENTY, Capacity, Need, Usage
from distq.framework.cycle import MAX_SCORE, Cycle, Filter, Prioritizer, Ranking, Scores, run_cycle
from distq.framework.extensions import user_filters, user_prioritizers
from distq.framework.plugins.selectors import matching
from distq.framework.plugins.taints import untolerated
from distq.framework.profile import Outcome, Profile
from distq.framework.table import Bits, Rows, Table
from distq.model.decision import UNDECIDED, Decision
from distq.model.quantity import PODS, UNIT, Amounts, add_amounts, format_amount
from distq.model.resource import Resource
from distq.profiles.jobs.api import Job, JobGang, JobSpec, Pool

JobCycle = Cycle[Job, Pool]

_SIZE = "PoolSize"


def pool_selector(cycle: JobCycle, candidates: Bits) -> Bits:
    return matching(cycle.table, cycle.workload.spec.pool_selector)


def taint_toleration(cycle: JobCycle, candidates: Bits) -> Bits:
    return ~untolerated(cycle.table, cycle.workload.spec.tolerations)


_FILTERS = (Filter("PoolSelector", pool_selector), Filter("TaintToleration", taint_toleration))


class Jobs(Profile[Job]):
    """If no pool has room now, one is chosen all the same, and the commit has the job wait."""

    name = "jobs"
    kinds = (Job, JobGang, Pool)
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
        need: Amounts = {}
        for job in workloads:
            add_amounts(need, job.requests() | {PODS: UNIT})
        table, shared = self._table, self._table.live
        cycles = [Cycle(job, table, UNDECIDED, now) for job in workloads]
        filters = [*_FILTERS, *user_filters(Job.kind)]
        for cycle in cycles[1:]:
            shared = run_cycle(cycle, shared, filters, []).feasible
            heartbeat.beat()
        filters.append(Filter(_SIZE, partial(self._pool_size, need)))
        all_copies = self.capacity.copies(need, np.arange(len(table.names)))
        most_free = Prioritizer("MostFreeRoom", partial(_free_share, all_copies), drifts=True)
        ranking = run_cycle(cycles[0], shared, filters, [most_free, *user_prioritizers(Job.kind)])
        if not ranking.feasible:
            return [Outcome(_nowhere(ranking, need), cycle, ranking) for cycle in cycles]

        rows, copies = ranking.rows, all_copies[ranking.rows]
        load = self.capacity.load()[rows]
        best = np.lexsort((table.rank[rows], load, -copies, -ranking.totals, copies < 1))[0]
        pool = table.at(rows[best])
        decision = Decision("scheduled", "Released", clusters=(pool.name,))
        return [Outcome(decision, cycle, ranking, destination=pool.queue) for cycle in cycles]

    def need(self, workload: Job, previous: Decision) -> Need | None:
        each = {name: amount for name, amount in workload.requests().items() if amount}
        spec = JobSpec(
            pool_selector=workload.spec.pool_selector, tolerations=workload.spec.tolerations
        )
        return None if previous.clusters else Need(each | {PODS: UNIT}, spec.digest())

    def eligible(self, workload: Job, previous: Decision, now: int) -> Bits:
        cycle, filters = Cycle(workload, self._table, previous, now), user_filters(Job.kind)
        return run_cycle(cycle, self._table.live, [*_FILTERS, *filters], []).feasible

    def watches(self, workload: Job, decision: Decision) -> Set[str]:
        return frozenset() if decision.clusters else self.event_types

    def _pool_size(self, need: Amounts, cycle: JobCycle, candidates: Bits) -> Bits:
        """The pools in which it would fit if they were empty."""
        for resource, amount in need.items():
            candidates &= cycle.table.bits(self.capacity.sizes(resource) >= min(amount, PLENTY))
        return candidates


def _free_share(all_copies: NDArray[np.float64], cycle: JobCycle, rows: Rows) -> Scores:
    copies = np.minimum(all_copies[rows], PLENTY)
    return np.asarray(MAX_SCORE * copies / max(copies.max(), 1), np.int64)


def _takes_as_much(old: Pool, new: Pool) -> bool:
    """Whether it is the same but for its size, and any one job that it could hold still fits."""
    resized = replace(old.spec, capacity=new.spec.capacity, slots=new.spec.slots)
    before, after = old.spec.capacity, new.spec.capacity
    has_grown = before.keys() == after.keys() and all(
        new.limits[r] >= old.limits[r] for r in before
    )
    return replace(old, spec=resized) == new and has_grown and new.spec.slots != 0


def _nowhere(ranking: Ranking, need: Amounts) -> Decision:
    if _SIZE not in ranking.removed():
        message = ranking.funnel("pool") if ranking.table.all else "there is no Pool"
        return Decision("unschedulable", "NoPoolMatches", message)
    asked = (f"{format_amount(r, n)} {'slots' if r == PODS else r}" for r, n in need.items())
    message = f"it can never fit: no pool that it may use has {', '.join(asked)}"
    return Decision("unschedulable", "NeverFits", message)

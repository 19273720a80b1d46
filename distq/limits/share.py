"""The limit of a share, which lends to and borrows from its cohort. ``cohorts.lua`` is its twin.

A share's amounts are of *flavored* resources, named "<resource>@<flavor>", since only quota of the
same flavor is lent. A workload that cannot be preempted is charged each a second time, with a "!"
after the name, so that such work can be kept within the guarantee.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from math import inf
from typing import Any, NamedTuple

from distq.limits.limit import Limit
from distq.model.quantity import PODS, Amounts, add_amounts
from distq.model.share import DEFAULT_FLAVOR, ClusterQueue

UNPREEMPTIBLE = "!"
_UNCOUNTED_PODS = f"{PODS}@"

DominantShare = tuple[bool, float]
"""Whether the share is infinite, and its figure in thousandths, unweighted if infinite."""


@lru_cache(maxsize=1024)
def resource_of(flavored: str) -> str:
    return flavored.partition("@")[0]


def is_flavored(name: str) -> bool:
    return name.find("@") > 0


class Quota(NamedTuple):
    nominal: Amounts
    lends: Amounts
    most: Amounts
    """The most that the share may hold, of the resources with a borrowing limit."""
    reclaims: bool

    @classmethod
    def of(cls, queue: ClusterQueue) -> Quota:
        """A queue that admits nothing lends nothing, but what it has borrowed still counts."""
        is_active = queue.spec.stop_policy == "None" and not queue.unsupported
        reclaims = is_active and queue.spec.preemption.reclaim_within_cohort != "Never"
        quota = cls({}, {}, {}, reclaims)
        for flavor, each in queue.quotas:
            name, nominal = f"{each.name}@{flavor}", each.nominal_quota.millis
            quota.nominal[name] = nominal
            quota.lends[name] = (each.lending_limit or each.nominal_quota).millis * is_active
            if each.borrowing_limit is not None:
                quota.most[name] = nominal + each.borrowing_limit.millis
        return quota


def cohort_key(queue: ClusterQueue) -> str:
    """A queue with no cohort is alone in one of its own."""
    return f"Cohort/{queue.cohort or '/' + queue.name}"


class Cohort:
    def __init__(self, key: str) -> None:
        self.key = key
        self.shares: dict[str, Share] = {}
        self.lent: Amounts = {}
        self.lent_in_all: Amounts = {}
        """By resource, whatever the flavor."""
        self.taken: Amounts = {}
        """What the shares use beyond what they keep to themselves."""
        self.listed: Counter[str] = Counter()
        self.reclaimers = 0
        self.revision = object()
        """Replaced whenever a share joins, leaves or is edited."""


class Share(Limit):
    def __init__(self, queue: ClusterQueue, cohort: Cohort) -> None:
        self.key, self.queue, self.cohort = queue.key, queue, cohort
        self.policy = queue.spec.preemption
        self.is_strict = queue.spec.queueing_strategy == "StrictFIFO"
        self.quota = Quota.of(queue)
        self.nominal = self.quota.nominal
        self.may_preempt = self.quota.reclaims or self.policy.within_cluster_queue != "Never"
        self.usage: Amounts = {}
        """Includes the room that is kept for preemptors."""
        self.candidates: Any = None
        """The cache of ``cache/candidates.py``."""
        self._keeps = {name: n - self.quota.lends[name] for name, n in self.nominal.items()}
        self._weight = queue.spec.fair_sharing.weight.nanos
        self._allows_unlisted = queue.allows_unlisted
        self._names = {resource_of(name): name for name in self.nominal}
        flavors = (flavor for flavor, _ in queue.quotas)
        self._other_flavor = next(flavors, DEFAULT_FLAVOR) if self._allows_unlisted else ""
        self._contribute(1)
        cohort.shares[self.key] = self

    def leave(self) -> None:
        self.set_usage({})
        self._contribute(-1)
        del self.cohort.shares[self.key]

    def _contribute(self, sign: int) -> None:
        cohort = self.cohort
        cohort.revision = object()
        cohort.reclaimers += sign * self.quota.reclaims
        for name, amount in self.quota.lends.items():
            add_amounts(cohort.lent, {name: amount}, sign)
            add_amounts(cohort.lent_in_all, {resource_of(name): amount}, sign)
            cohort.listed[name] += sign

    def charge_for(self, demand: Amounts, *, preemptible: bool) -> Amounts:
        names = self._names
        charge = {names.get(r) or f"{r}@{self._other_flavor}": n for r, n in demand.items()}
        return charge if preemptible else charge | {r + UNPREEMPTIBLE: n for r, n in charge.items()}

    def set_usage(self, usage: Amounts) -> None:
        for name in self.usage | usage:
            self._set(name, usage.get(name, 0))

    def add(self, amounts: Amounts, sign: int = 1) -> None:
        for name, amount in amounts.items():
            self._set(name, self.usage.get(name, 0) + sign * amount)

    def _set(self, name: str, used: int) -> None:
        was, kept, taken = self.usage.get(name, 0), self._keeps.get(name, 0), self.cohort.taken
        self.usage[name] = used
        change = (used if used > kept else kept) - (was if was > kept else kept)
        taken[name] = taken.get(name, 0) + change

    def is_limited(self, name: str) -> bool:
        """False too for the second charge of work that cannot be preempted."""
        if name in self.nominal:
            return True
        if name[-1] == UNPREEMPTIBLE or name == _UNCOUNTED_PODS or not is_flavored(name):
            return False
        return self.cohort.listed.get(name, 0) > 0 or not self._allows_unlisted

    def room(self, resource: str, used: int | None = None, taken: int = 0) -> float:
        """With ``used``, the room if the share used that much and its cohort had ``taken``."""
        if resource == _UNCOUNTED_PODS:
            return inf
        cohort = self.cohort
        if used is None:
            used, taken = self.usage.get(resource, 0), cohort.taken.get(resource, 0)
        if resource not in self.nominal:
            if resource[-1] == UNPREEMPTIBLE:
                name = resource.removesuffix(UNPREEMPTIBLE)
                may_be_reclaimed = cohort.reclaimers > self.quota.reclaims and self.is_limited(name)
                return self.nominal.get(name, 0) - used if may_be_reclaimed else inf
            if not self.is_limited(resource):
                return inf
            if not self._allows_unlisted:
                return 0
        own, most = self._keeps.get(resource, 0) - used, self.quota.most
        room = (own if own > 0 else 0) + cohort.lent.get(resource, 0) - taken
        return min(room, most[resource] - used) if resource in most else room

    def room_when_empty(self, resource: str, taken_by_others: int = 0) -> float:
        return self.room(resource, 0, taken_by_others)

    def taken(self, name: str, *, without_borrowed: bool = False) -> int:
        """This share's part of the cohort's ``taken``."""
        used = self.usage.get(name, 0)
        used = min(used, self.nominal.get(name, 0)) if without_borrowed else used
        return max(used - self._keeps.get(name, 0), 0)

    @contextmanager
    def holding(self, more: Amounts) -> Iterator[None]:
        self.add(more)
        try:
            yield
        finally:
            self.add(more, -1)

    def unused(self, name: str) -> float:
        """What is left of the guarantee, which is negative while the share borrows."""
        if self.is_limited(name):
            return self.nominal.get(name, 0) - self.usage.get(name, 0)
        return inf

    def would_borrow(self, request: Amounts) -> bool:
        usage, nominal = self.usage, self.nominal
        for name, amount in request.items():
            if usage.get(name, 0) + amount > nominal.get(name, 0) and self.is_limited(name):
                return True
        return False

    def borrowed(self) -> Amounts:
        return {name: int(-left) for name in self.usage if (left := self.unused(name)) < 0}

    def dominant_share(self, more: Amounts | None = None, sign: int = 1) -> DominantShare:
        """With ``more``, the figure if the share held that much more, or less."""
        largest, usage, lent = 0.0, self.usage, self.cohort.lent_in_all
        more, nominal = more or {}, self.nominal
        for name in usage | more:
            over = usage.get(name, 0) + sign * more.get(name, 0) - nominal.get(name, 0)
            if over > 0 and (pool := lent.get(resource_of(name))) and self.is_limited(name):
                # One division of whole numbers, so that equal shares compare as equal.
                largest = max(largest, over * 10**12 / (pool * (self._weight or 10**9)))
        return (False, 0.0) if not (largest and self.queue.cohort) else (not self._weight, largest)

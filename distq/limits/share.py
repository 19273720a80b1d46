"""The limit of a share, which lends to and borrows from its cohort. ``share.lua`` is its twin."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import inf
from typing import Any

from distq.limits.cohort import UNPREEMPTIBLE, Cohort, DominantShare, Node, Quota, resource_of
from distq.limits.flavors import (
    Flavors,
    alternatives,
    is_flavored,
)
from distq.limits.limit import Limit
from distq.model.quantity import PODS, Amounts
from distq.model.share import ClusterQueue, ResourceFlavorSpec

_UNCOUNTED_PODS = f"{PODS}@"


class Share(Node, Limit):
    def __init__(
        self, queue: ClusterQueue, parent: Cohort, flavors: Mapping[str, ResourceFlavorSpec]
    ) -> None:
        """A queue that admits nothing lends nothing, but what it has borrowed still counts."""
        quota = Quota.of(queue.spec)
        is_active = queue.is_active and all(name in flavors for name in queue.spec.flavors)
        if not is_active:
            quota = quota._replace(lending_limits=dict.fromkeys(quota.nominal, 0))
        super().__init__(queue.key, quota)
        self.queue, self.flavors = queue, Flavors(queue, flavors)
        self.parent: Cohort = parent
        self.cohort = parent
        """The root of its tree."""
        self.policy = queue.spec.preemption
        self.is_strict = queue.spec.queueing_strategy == "StrictFIFO"
        self.nominal, self.most = quota.nominal, quota.most
        self.reclaims = is_active and self.policy.reclaim_within_cohort != "Never"
        self.may_preempt = self.reclaims or self.policy.within_cluster_queue != "Never"
        self.candidates: Any = None
        """The cache of ``cache/candidates.py``."""
        self._allows_unlisted = queue.allows_unlisted
        self._join(1)

    def leave(self) -> None:
        self._join(-1)

    def _join(self, sign: int) -> None:
        self.contribute(sign)
        listed = Counter(map(resource_of, self.nominal))
        self.parent.count({self.key: self}, listed, self.reclaims, sign)

    def set_usage(self, usage: Amounts) -> None:
        """It includes the room that is kept for preemptors."""
        for name in self.usage | usage:
            self.set_used(name, usage.get(name, 0))

    def add(self, amounts: Amounts, sign: int = 1) -> None:
        for name, amount in amounts.items():
            self.set_used(name, self.usage.get(name, 0) + sign * amount)

    @contextmanager
    def holding(self, more: Amounts, sign: int = 1) -> Iterator[None]:
        self.add(more, sign)
        try:
            yield
        finally:
            self.add(more, -sign)

    def is_limited(self, name: str) -> bool:
        """False too for an open name, and for the second charge of work that is not preemptible."""
        if name in self.nominal:
            return True
        if name[-1] == UNPREEMPTIBLE or name == _UNCOUNTED_PODS or "|" in name:
            return False
        is_listed = self.cohort.listed.get(resource_of(name), 0) > 0
        return is_flavored(name) and (is_listed or not self._allows_unlisted)

    def room(self, resource: str, taken: int | None = None) -> float:
        """``taken`` is as for ``left``. An open name has the room of its roomiest flavor."""
        if resource in self.nominal:
            return self.left(resource, taken)
        if resource == _UNCOUNTED_PODS:
            return inf
        if "|" in resource:
            second = UNPREEMPTIBLE * resource.endswith(UNPREEMPTIBLE)
            return max(self.room(name + second, taken) for name in alternatives(resource))
        if resource[-1] == UNPREEMPTIBLE:
            name = resource.removesuffix(UNPREEMPTIBLE)
            may_be_reclaimed = self.cohort.reclaimers > self.reclaims and self.is_limited(name)
            used = self.usage.get(resource, 0) if taken is None else 0
            return self.nominal.get(name, 0) - used if may_be_reclaimed else inf
        if not self.is_limited(resource):
            return inf
        return self.left(resource, taken) if self._allows_unlisted else 0

    def room_when_empty(self, resource: str, taken_by_others: int = 0) -> float:
        return self.room(resource, taken_by_others)

    def guaranteed_in_use(self, name: str) -> int:
        """What the share would take from its cohort if it borrowed nothing."""
        return min(self.taken(name), self.lends(name))

    def unused(self, name: str) -> float:
        """What is left of the guarantee, which is negative while the share borrows."""
        if self.is_limited(name):
            return self.nominal.get(name, 0) - self.usage.get(name, 0)
        return max(map(self.unused, alternatives(name))) if "|" in name else inf

    def would_borrow(self, request: Amounts) -> bool:
        usage, nominal = self.usage, self.nominal
        for name, amount in request.items():
            if usage.get(name, 0) + amount > nominal.get(name, 0) and self.is_limited(name):
                return True
        return False

    def covered_at(self, request: Amounts) -> list[bool]:
        """For each node of the path, whether its quota covers the whole request."""
        each = [self.covering(name, n) for name, n in request.items() if self.is_limited(name)]
        return [all(found) for _, *found in zip(self.path(), *each, strict=True)]

    def level(self, request: Amounts) -> int:
        """How many steps up the tree a request has to go for its quota."""
        if self.parent is self.cohort:
            return self.would_borrow(request)
        covered = self.covered_at(request)
        return covered.index(True) if any(covered) else len(covered) - 1

    def is_covered_below_root(self, request: Amounts) -> bool:
        if self.parent is self.cohort:
            return not self.would_borrow(request)
        return any(self.covered_at(request)[:-1])

    def borrowed(self) -> Amounts:
        return {name: int(-left) for name in self.usage if (left := self.unused(name)) < 0}

    def dominant_share(
        self, more: Amounts | None = None, sign: int = 1, of: Node | None = None
    ) -> DominantShare:
        """With ``more``, the figure if the share held that much more, or less. It is the share's
        own, or that ``of`` a cohort above it.
        """
        if more and of is not None and of is not self:
            with self.holding(more, sign):
                return of.dominant_share()
        usage = (of or self).usage
        if more:
            usage = usage | {name: usage.get(name, 0) + sign * n for name, n in more.items()}
        return (of or self).share_at(usage)

"""A tree of quotas: cohorts, with shares as its leaves. ``cohorts.lua`` is its twin.

All amounts are of *flavored* resources, named "<resource>@<flavor>", since only quota of the same
flavor is lent.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from distq.model.quantity import Amounts
from distq.model.share import QuotaSpec

if TYPE_CHECKING:
    from distq.limits.share import Share

UNPREEMPTIBLE = "!"
"""A workload that cannot be preempted is charged a second time, with this after each name, so that
such work can be kept within the guarantee.
"""

DominantShare = tuple[bool, float]
"""Whether the share is infinite, and its figure in thousandths, unweighted if infinite."""


@lru_cache(maxsize=1024)
def resource_of(flavored: str) -> str:
    return flavored.partition("@")[0]


def by_resource(flavored: Amounts) -> Amounts:
    total: Amounts = {}
    for name, amount in flavored.items():
        total[resource_of(name)] = total.get(resource_of(name), 0) + amount
    return total


class Quota(NamedTuple):
    """What a node's own manifest says."""

    nominal: Amounts
    lending_limits: Amounts
    borrowing_limits: Amounts
    weight: int

    @classmethod
    def of(cls, spec: QuotaSpec) -> Quota:
        quota = cls({}, {}, {}, spec.fair_sharing.weight.nanos)
        for flavor, each in spec.quotas:
            name = f"{each.name}@{flavor}"
            quota.nominal[name] = each.nominal_quota.millis
            if each.lending_limit is not None:
                quota.lending_limits[name] = each.lending_limit.millis
            if each.borrowing_limit is not None:
                quota.borrowing_limits[name] = each.borrowing_limit.millis
        return quota

    @property
    def most(self) -> Amounts:
        """The most that a share may hold, of the resources with a borrowing limit."""
        return {name: self.nominal[name] + more for name, more in self.borrowing_limits.items()}


class Node:
    def __init__(self, key: str, quota: Quota) -> None:
        self.key, self.quota = key, quota
        self.parent: Cohort | None = None
        self.total = dict(quota.nominal)
        """Its own quota, and what its children lend."""
        self.keeps = {
            name: max(self.total[name] - n, 0) for name, n in quota.lending_limits.items()
        }
        self.usage: Amounts = {}
        """A cohort's is what its children use beyond what they keep."""

    def path(self) -> Iterator[Node]:
        """This node, and all that are above it."""
        yield self
        yield from self.ancestors()

    def ancestors(self) -> Iterator[Cohort]:
        cohort = self.parent
        while cohort is not None:
            yield cohort
            cohort = cohort.parent

    def lends(self, name: str) -> int:
        return self.total.get(name, 0) - self.keeps.get(name, 0)

    def taken(self, name: str) -> int:
        """This node's part of its parent's usage."""
        return max(self.usage.get(name, 0) - self.keeps.get(name, 0), 0)

    def set_used(self, name: str, used: int) -> None:
        was, kept = self.usage.get(name, 0), self.keeps.get(name, 0)
        self.usage[name] = used
        change = (used if used > kept else kept) - (was if was > kept else kept)
        if change and (parent := self.parent) is not None:
            parent.set_used(name, parent.usage.get(name, 0) + change)

    def contribute(self, sign: int) -> None:
        """Add what it lends and takes to its parent's figures, or with -1 take that away."""
        if self.parent is not None:
            for name in self.total | self.usage:
                self.parent.shift(name, sign * self.lends(name), sign * self.taken(name))

    def left(self, name: str, taken: int | None = None) -> int:
        """The room. With ``taken``, that if nothing ran but for so much usage of the root."""
        if self.parent is None:
            return self.total.get(name, 0) - (self.usage.get(name, 0) if taken is None else taken)
        used = self.usage.get(name, 0) if taken is None else 0
        own, limits = self.keeps.get(name, 0) - used, self.quota.borrowing_limits
        room = (own if own > 0 else 0) + self.parent.left(name, taken)
        return min(room, self.total[name] + limits[name] - used) if name in limits else room

    def is_over(self, name: str) -> bool:
        return self.usage.get(name, 0) > self.total.get(name, 0)

    def covering(self, name: str, amount: int) -> Iterator[bool]:
        """For each node of the path, whether its quota covers what arrives there of a request."""
        for node in self.path():
            used = node.usage.get(name, 0)
            yield used + amount <= node.total.get(name, 0)
            amount = max(amount - max(node.keeps.get(name, 0) - used, 0), 0)

    def dominant_share(self) -> DominantShare:
        return self.share_at(self.usage)

    def share_at(self, usage: Amounts) -> DominantShare:
        over, total = Amounts(), self.total
        for name, used in usage.items():
            # A name with no flavor is of a resource that its share does not count.
            if used > total.get(name, 0) and not name.endswith((UNPREEMPTIBLE, "@")):
                resource = resource_of(name)
                over[resource] = over.get(resource, 0) + used - total.get(name, 0)
        if not over or self.parent is None or self.parent.is_private:
            return False, 0.0
        pools, weight = self.parent.pools(), self.quota.weight
        # One division of whole numbers, so that equal shares compare as equal.
        figures = [n * 10**12 / (pools[r] * (weight or 10**9)) for r, n in over.items() if pools[r]]
        return (not weight, max(figures)) if figures else (False, 0.0)


class Cohort(Node):
    def __init__(self, key: str) -> None:
        super().__init__(key, Quota.of(QuotaSpec()))
        self.is_private = "//" in key
        """The cohort of one share that names none."""
        self.shares: dict[str, Share] = {}
        """All that are below it, at any depth."""
        self.cohorts: dict[str, Cohort] = {}
        """Its children."""
        self.listed: Counter[str] = Counter()
        """By resource, how many quotas there are of it here and below."""
        self.reclaimers = 0
        self.revision = object()
        """Replaced whenever a quota here or below changes."""
        self._pools: tuple[object, Counter[str]] | None = None

    @property
    def root(self) -> Cohort:
        return self.parent.root if self.parent else self

    def shift(self, name: str, total: int, usage: int) -> None:
        lent, taken, limits = self.lends(name), self.taken(name), self.quota.lending_limits
        self.total[name] = self.total.get(name, 0) + total
        self.usage[name] = self.usage.get(name, 0) + usage
        self.keeps[name] = max(self.total[name] - limits[name], 0) if name in limits else 0
        if self.parent is not None:
            self.parent.shift(name, self.lends(name) - lent, self.taken(name) - taken)

    def count(
        self, shares: dict[str, Share], listed: Counter[str], reclaimers: int, sign: int
    ) -> None:
        """Note here and above what has joined, or with -1 what has left."""
        for cohort in (self, *self.ancestors()):
            cohort.revision = object()
            cohort.reclaimers += sign * reclaimers
            cohort.listed.update({resource: sign * n for resource, n in listed.items()})
            for key, share in shares.items():
                if sign > 0:
                    cohort.shares[key], share.cohort = share, cohort
                else:
                    del cohort.shares[key]

    def set_quota(self, quota: Quota) -> None:
        old, self.quota = self.quota, quota
        for name in old.nominal | quota.nominal:
            self.shift(name, quota.nominal.get(name, 0) - old.nominal.get(name, 0), 0)
        self.count({}, Counter(map(resource_of, old.nominal)), 0, -1)
        self.count({}, Counter(map(resource_of, quota.nominal)), 0, 1)

    def move(self, parent: Cohort | None) -> None:
        if self.parent is not None:
            self.contribute(-1)
            self.parent.count(self.shares, self.listed, self.reclaimers, -1)
            del self.parent.cohorts[self.key]
        self.parent, self.revision = parent, object()
        if parent is not None:
            self.contribute(1)
            parent.count(self.shares, self.listed, self.reclaimers, 1)
            parent.cohorts[self.key] = self
        else:
            for share in self.shares.values():
                share.cohort = self

    def pools(self) -> Counter[str]:
        """By resource, the most that its children could have of it in all flavors together."""
        root = self.root
        if self._pools is None or self._pools[0] is not root.revision:
            self._pools = root.revision, Counter()
            for name in root.total:
                self._pools[1][resource_of(name)] += self.left(name, 0)
        return self._pools[1]

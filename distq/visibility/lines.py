"""Who waits for which pool or cluster. A kind has one wait queue, which says too little of that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import cache
from itertools import islice
from typing import NamedTuple

from distq.cache.snapshot import Snapshot
from distq.framework.table import Bits
from distq.waiting.availability import Availability
from distq.waiting.clusters import capacity_of
from distq.waiting.index import wait_index
from distq.waiting.tree import Clusters, Node, Waiter
from distq.waiting.turns import leaves_in, place_in_line

_MOST_FILTERED = 200
"""Of the waiters whose filters must be run one by one. The rest may want any cluster meanwhile."""


class ClusterLine(NamedTuple):
    accounts: list[str]
    place: int
    length: int
    has: Callable[[Node], bool]
    """Whether a leaf of the tree is in the line."""


class ClusterLines:
    """The waiters for one kind of cluster, but for those that a limit holds back anyway."""

    def __init__(self, snapshot: Snapshot, kind: str, now: int) -> None:
        self._snapshot, self._kind, self._now = snapshot, kind, now
        self._index, self._capacity = wait_index(snapshot), capacity_of(snapshot, kind)
        self._availability = Availability(snapshot, now)
        self._large_enough = cache(self._large_enough_for)
        self._run_filters()
        self._tree = self._index.tree(now)

    def lengths(self) -> Counter[str]:
        """By account. A waiter that has a choice counts for each cluster."""
        by_choice, lengths = Counter[Bits](), Counter[str]()
        for leaf in filter(self._is_within_limits, leaves_in(self._tree, self._kind)):
            by_choice[self._clusters_of(leaf)] += leaf.tree.count()
        for bits, count in by_choice.items():
            lengths.update(dict.fromkeys(self._accounts(bits), count))
        return lengths

    def line_of(self, key: str) -> ClusterLine | None:
        """Among those that could use a cluster that this waiter could. None if it can use none."""
        own = self._tree.waiters.get(key)
        if own is None or not (bits := self._clusters_of(own.leaf, own)):
            return None
        leaves = [
            leaf
            for leaf in leaves_in(self._tree, self._kind)
            if leaf is own.leaf or (self._clusters_of(leaf) & bits and self._is_within_limits(leaf))
        ]
        place = place_in_line(self._snapshot, self._kind, key, self._now, leaves)
        length = sum(leaf.tree.count() for leaf in leaves)
        return ClusterLine(self._accounts(bits), place, length, set(leaves).__contains__)

    def wanting(self, account: str) -> Callable[[Node], bool]:
        """A test for the leaves that are in one cluster's line."""
        bits = self._capacity.table.named([account.partition("/")[2]])
        return lambda leaf: bool(self._clusters_of(leaf) & bits) and self._is_within_limits(leaf)

    def _run_filters(self) -> None:
        """Gangs, and waiters under users' filters, share their choice of clusters with nobody."""
        tree = self._index.tree(self._now)
        leaves = leaves_in(tree, Clusters(self._kind, None))
        unknown = (w for leaf in leaves for w in leaf.tree.passing(lambda least, order: True))
        for waiter in list(islice(unknown, _MOST_FILTERED)):
            self._index.eligible_clusters(waiter, self._now)

    def _is_within_limits(self, leaf: Node) -> bool:
        accounts = (node for node in leaf.path() if isinstance(node.label, str))
        tests = filter(None, map(self._availability.test, accounts))
        return all(test(leaf.tree.least, "") for test in tests)

    def _clusters_of(self, leaf: Node, waiter: Waiter | None = None) -> Bits:
        """Those that a waiter could use, or else the smallest of the leaf's."""
        clusters, layout, bits = leaf.clusters, leaf.layout, None
        if clusters and clusters.choice is not None:
            bits = self._index.known_clusters(clusters)
            if bits is None:
                bits = self._index.eligible_clusters(leaf.tree.first(), self._now)
        amounts = (waiter or leaf.tree).least[1 + len(layout.quota) : -1]
        large_enough = self._large_enough(layout.room, amounts)
        return large_enough if bits is None else large_enough & bits

    def _large_enough_for(self, resources: tuple[str, ...], amounts: tuple[int, ...]) -> Bits:
        capacity, bits = self._capacity, self._capacity.table.all
        for resource, amount in zip(resources, amounts, strict=True):
            bits &= capacity.table.bits(capacity.sizes(resource) >= amount)
        return bits

    def _accounts(self, bits: Bits) -> list[str]:
        table = self._capacity.table
        return sorted(map(self._capacity.account, table.names_at(table.rows(bits))))

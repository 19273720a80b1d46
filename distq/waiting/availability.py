"""What the constraints in the wait tree leave room for, at one moment."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Hashable, Sequence
from math import inf
from operator import floordiv
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distq.cache.snapshot import Snapshot
from distq.framework.table import Bits
from distq.limits.accounts import is_per_value
from distq.limits.local_queues import is_share
from distq.model.quantity import Charges, add_charges
from distq.waiting.clusters import capacity_of
from distq.waiting.index import wait_index
from distq.waiting.min_tree import Test, Vector
from distq.waiting.tree import Clusters, Constraint, Found, Layout, Node, Search
from distq.waiting.watches import limits_of

_FEW_CLUSTERS = 16
_FEW_SHARES = 4


class Nomination(NamedTuple):
    """Room that all who come after a waiter must leave it."""

    order: str
    key: str
    kept: Charges
    depends_on: tuple[Hashable, ...] = ()
    """Changes that could end the nomination, other than on the accounts where room is kept."""


class Availability:
    """Knows only of the nominations that it is told of, and so errs towards "it may fit"."""

    def __init__(
        self,
        snapshot: Snapshot,
        now: int,
        closed: Collection[str] = (),
        freed: Callable[[], Charges] | None = None,
    ) -> None:
        """The ``closed`` wait queues have nothing to give. ``freed`` gives what preemption could
        free, for those who may preempt.
        """
        self._snapshot, self._now, self._closed, self._freed = snapshot, now, closed, freed
        self._index = wait_index(snapshot)
        self.forget()

    @property
    def search(self) -> Search:
        return Search(self.test, self.lasting)

    def forget(self) -> None:
        """Start afresh, because the snapshot has changed."""
        self._nominations: dict[str, Sequence[Nomination]] = {}
        self._tests: dict[tuple[Hashable, Layout], Test | None] = {}
        self._shares_asked_for = 0
        self.shares_reached: set[str] | None = None
        """The shares for which ``reaches`` is true, once that is known."""

    def note(self, wait_queue: str, nominations: Sequence[Nomination]) -> bool:
        """Returns whether any of the nominations is news."""
        known = self._nominations
        is_news = len(nominations) > len(known.get(wait_queue, ()))
        if is_news:
            self.forget()
            self._nominations = known | {wait_queue: nominations}
        return is_news

    def test(self, node: Node) -> Test | None:
        label = node.label
        if not isinstance(label, str | Clusters):
            return None
        if (label if isinstance(label, str) else label.kind) in self._closed:
            return nothing_fits
        return self._test(label, node.layout)

    def still_fits(self, found: Found) -> bool:
        """Whether a waiter passes the constraints on its path, other than its share."""
        path = (node for node in found.waiter.leaf.path() if not is_share(node.label))
        if self._freed:  # Such limits bind a preemptor as they are now.
            path = (node for node in path if not is_per_value(node.label))
        tests = filter(None, map(self.test, path))
        return all(test(found.waiter.least, found.order) for test in tests)

    def reaches(self, share: str) -> bool:
        """False if the limits that shares have in common stop all of this share's waiters.

        Once several shares have been asked for, one walk of the tree answers for all the rest.
        """
        self._shares_asked_for += 1
        if self._shares_asked_for == _FEW_SHARES:
            tree = self._index.tree(self._now)
            self.shares_reached = {
                reached
                for layout, root in tree.roots.items()
                if layout.in_share and (self._freed or not layout.inadmissible)
                for reached in tree.shares_reached(root, self.test)
            }
        return self.shares_reached is None or share in self.shares_reached

    def lasting(self, node: Node, changes: list[Hashable]) -> Test | None:
        index, label, now = self._index, node.label, self._now
        if node.layout.in_share and not is_per_value(label):
            return None  # The node stays awake, since preemption may free that room.
        if isinstance(label, str):
            changes += (index.room_change(label, now), index.limit_change(label, now))
            for nomination in self._nominations.get(label, ()):
                changes += nomination.depends_on
            return self._test(label, node.layout)
        if isinstance(label, Clusters):
            capacity, bits = capacity_of(self._snapshot, label.kind), self._bits(label)
            changes.append(limits_of(label.kind))
            if bits.bit_count() <= _FEW_CLUSTERS:
                changes += map(capacity.account, capacity.table.names_at(capacity.table.rows(bits)))
            else:
                changes.append(label.kind)
            # Room that is kept may move to another cluster at any time.
            return self._on_clusters(label, node.layout, ())
        return None

    def _test(self, label: Constraint, layout: Layout) -> Test | None:
        if (label, layout) not in self._tests:
            self._tests[label, layout] = (
                self._on_account(label, layout)
                if isinstance(label, str)
                else self._on_clusters(label, layout, self._nominations.get(label.kind, ()))
            )
        return self._tests[label, layout]

    def _on_account(self, account: str, layout: Layout) -> Test | None:
        limit, nominations = (
            self._snapshot.limit(account, self._now),
            self._nominations.get(account),
        )
        nominee, kept = (
            (nominations[0].order, nominations[0].kept[account]) if nominations else ("", {})
        )
        freed = self._freed().get(account, {}) if self._freed else {}
        bounds = [
            (position, name, max(room, 0), max(room - kept.get(name, 0), 0))
            for position, name in enumerate(layout.quota, 1)
            if (room := limit.room(name) + freed.get(name, 0)) != inf
        ]

        def fits(least: Vector, order: str) -> bool:
            behind = order > nominee
            for position, name, left, left_over in bounds:
                if least[position] > (left_over if behind else left):
                    if limit.waits_for_time(name):
                        self._index.watches.expect(account, limit.frees_at)
                    return False
            return True

        return fits if bounds else None

    def _on_clusters(
        self, clusters: Clusters, layout: Layout, nominations: Sequence[Nomination]
    ) -> Test | None:
        if not layout.room:
            return None
        capacity, ledger = capacity_of(self._snapshot, clusters.kind), self._snapshot.ledger
        rows, start = capacity.table.rows(self._bits(clusters)), 1 + len(layout.quota)
        nominees = [nomination.order for nomination in nominations]
        tests: dict[int, Callable[[Vector, int], bool]] = {}

        def fits(least: Vector, order: str) -> bool:
            if (ahead := bisect_left(nominees, order)) not in tests:
                kept = kept_by(nominations[:ahead])
                if self._freed:
                    freed = self._freed().items()
                    add_charges(kept, {a: n for a, n in freed if self._snapshot.capacity(a)}, -1)
                with ledger.keeping(kept):
                    tests[ahead] = _takes([capacity.available(name, rows) for name in layout.room])
            return tests[ahead](least[start:-1], least[-1])

        return fits

    def _bits(self, clusters: Clusters) -> Bits:
        bits = self._index.known_clusters(clusters)
        return capacity_of(self._snapshot, clusters.kind).table.all if bits is None else bits


def within(room: Callable[[str], float], names: tuple[str, ...]) -> Test:
    """A test that a vector's amounts of ``names`` are within ``room``."""
    bounds = [(at, max(room(name), 0)) for at, name in enumerate(names, 1)]

    def fits(least: Vector, order: str) -> bool:
        for position, most in bounds:  # noqa: SIM110 (a generator would take twice as long)
            if least[position] > most:
                return False
        return True

    return fits


def kept_by(nominations: Sequence[Nomination]) -> Charges:
    """All the room that is kept. No two nominations keep room on the same account."""
    return {account: kept for each in nominations for account, kept in each.kept.items()}


def _takes(columns: list[NDArray[np.int64]]) -> Callable[[Vector, int], bool]:
    """Whether clusters with these amounts free can take so many copies of something."""
    if len(columns[0]) > _FEW_CLUSTERS:
        free = np.array(columns).T
        free = free[free.all(axis=1)]
        if len(free) > _FEW_CLUSTERS:
            return lambda each, n: np.minimum((free // each).min(axis=1), n).sum() >= n
        columns = list(free.T)
    rows = list(zip(*[c.tolist() for c in columns], strict=True))  # For so few, numpy costs more.
    return lambda each, copies: sum([min(map(floordiv, row, each)) for row in rows]) >= copies


def nothing_fits(least: Vector, order: str) -> bool:
    return False

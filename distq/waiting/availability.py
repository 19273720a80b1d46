"""What the constraints in the wait tree leave room for, at one moment."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import lru_cache
from operator import floordiv
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distq.cache.snapshot import Snapshot
from distq.framework.table import Bits
from distq.limits.accounts import value_of
from distq.limits.share import is_flavored
from distq.model.quantity import Charges
from distq.model.rate import RATE
from distq.waiting.clusters import capacity_of, known_bits
from distq.waiting.indexing import limit_change, room_change
from distq.waiting.min_tree import Test, Vector
from distq.waiting.tree import Clusters, Label, Layout, Node, Search
from distq.waiting.watches import limits_of

_FEW_CLUSTERS = 16


class Nomination(NamedTuple):
    """Room that all who come after a waiter must leave it."""

    order: str
    key: str
    kept: Charges
    depends_on: tuple[Hashable, ...] = ()
    """Changes that could end it, other than on the accounts where it is kept."""


class Availability:
    """It knows only of the nominations that it is told of, and so errs towards "it may fit"."""

    def __init__(self, snapshot: Snapshot, now: int, closed: Collection[str] = ()) -> None:
        """The wait queues in ``closed`` have nothing to give."""
        self._snapshot, self._now, self._closed = snapshot, now, closed
        self._nominations: dict[str, Sequence[Nomination]] = {}
        self._tests: dict[tuple[Hashable, Layout], Test | None] = {}
        self.search = Search(self.test, self.lasting)

    def forget(self) -> None:
        """The snapshot has changed."""
        self._nominations, self._tests = {}, {}

    def note(self, wait_queue: str, nominations: Sequence[Nomination]) -> bool:
        """Returns whether any of them is news."""
        is_news = len(nominations) > len(self._nominations.get(wait_queue, ()))
        if is_news:
            self._nominations[wait_queue] = nominations
            self._tests = {}
        return is_news

    def test(self, node: Node) -> Test | None:
        label = node.label
        if label is None:
            return self.in_share(node.layout)
        if not isinstance(label, str | Clusters):
            return None
        if (label if isinstance(label, str) else label.kind) in self._closed:
            return _nothing_fits
        return self._test(label, node.layout)

    def in_share(self, layout: Layout) -> Test | None:
        share = self._snapshot.shares.by_key.get(layout.share)
        return None if share is None else within(share.room, layout.quota)

    def lasting(self, node: Node, changes: list[Hashable]) -> Test | None:
        snapshot, label, now = self._snapshot, node.label, self._now
        if node.layout.share and not is_own_limit(label):
            return None  # It stays in sight, since preemption may free that room.
        if isinstance(label, str):
            changes += (room_change(snapshot, label, now), limit_change(snapshot, label, now))
            for nomination in self._nominations.get(label, ()):
                changes += nomination.depends_on
            return self._test(label, node.layout)
        if isinstance(label, Clusters):
            capacity, bits = capacity_of(snapshot, label.kind), self._bits(label)
            changes.append(limits_of(label.kind))
            if bits.bit_count() <= _FEW_CLUSTERS:
                changes += map(capacity.account, capacity.table.names_at(capacity.table.rows(bits)))
            else:
                changes.append(label.kind)
            # Room that is kept may move to another cluster at any time.
            return self._on_clusters(label, node.layout, ())
        return None

    def _test(self, label: str | Clusters, layout: Layout) -> Test | None:
        if (label, layout) not in self._tests:
            self._tests[label, layout] = (
                self._on_throttle(label, layout)
                if isinstance(label, str)
                else self._on_clusters(label, layout, self._nominations.get(label.kind, ()))
            )
        return self._tests[label, layout]

    def _on_throttle(self, account: str, layout: Layout) -> Test | None:
        snapshot, nominations = self._snapshot, self._nominations.get(account)
        limits, used = snapshot.limits_and_usage(account, self._now)
        nominee, kept = (
            (nominations[0].order, nominations[0].kept[account]) if nominations else ("", {})
        )
        bounds, rate = [], layout.quota.index(RATE) + 1 if RATE in layout.quota else None
        for position, name in enumerate(layout.quota, 1):
            if name in limits:
                exact_fit = snapshot.settings.throttled_on_equal and name != RATE
                left = limits[name] - used.get(name, 0) - exact_fit
                bounds.append((position, max(left, 0), max(left - kept.get(name, 0), 0)))

        def fits(least: Vector, order: str) -> bool:
            behind = order > nominee
            for position, left, left_over in bounds:
                if least[position] > (left_over if behind else left):
                    if position == rate:
                        room_change(snapshot, account, self._now)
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
                with ledger.keeping(kept_by(nominations[:ahead])):
                    tests[ahead] = _takes([capacity.available(name, rows) for name in layout.room])
            return tests[ahead](least[start:-1], least[-1])

        return fits

    def _bits(self, clusters: Clusters) -> Bits:
        bits = known_bits(self._snapshot, clusters)
        return capacity_of(self._snapshot, clusters.kind).table.all if bits is None else bits


def is_own_limit(label: Label | None) -> bool:
    """Whether it is the account of one value of a throttle's label."""
    return isinstance(label, str) and value_of(label) is not None


def within(room: Callable[[str], float], names: tuple[str, ...]) -> Test:
    """A test of the flavored ones among the amounts that follow a vector's first component."""
    bounds = [(at, max(room(name), 0)) for at, name in flavored_positions(names)]

    def fits(least: Vector, order: str) -> bool:
        for position, most in bounds:  # noqa: SIM110 (a generator would take twice as long)
            if least[position] > most:
                return False
        return True

    return fits


@lru_cache(maxsize=1024)
def flavored_positions(names: tuple[str, ...]) -> list[tuple[int, str]]:
    return [(position, name) for position, name in enumerate(names, 1) if is_flavored(name)]


def kept_by(nominations: Sequence[Nomination]) -> Charges:
    """No two keep room on the same account."""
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


def _nothing_fits(least: Vector, order: str) -> bool:
    return False

"""The waiters, indexed so that serving a wait queue does not walk all of it."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator

import msgspec

from distq.model.quantity import Charges

Position = tuple[str, str]
"""A waiter's rank and key. The best sorts first."""

_PRIORITY_WIDTH = 10


class Wait(msgspec.Struct, frozen=True, kw_only=True):
    """What a waiter waits for. It is stored under the fields' older names."""

    requested: Charges = msgspec.field(default={}, name="ask")
    """What it needs of its throttles, beyond what it holds."""
    cluster_kinds: tuple[str, ...] = msgspec.field(default=(), name="rooms")
    """The kinds of cluster on which it needs room."""
    equivalence_hash: str = msgspec.field(default="", name="like")
    """Shared by waiters that the same clusters would suit. It is the waiter's own key for a gang
    with spare members, which may fit with others than those that it asked for.
    """
    rank: str
    since: int

    @property
    def wait_queues(self) -> list[str]:
        return [*self.requested, *self.cluster_kinds]


def rank_of(priority: int, earlier: Wait | None) -> str:
    """As ``wait_queues.lua`` has it. A newcomer is the last of its priority."""
    arrival = earlier.rank[_PRIORITY_WIDTH:] if earlier else "~"
    return f"{2**31 - 1 - priority:0{_PRIORITY_WIDTH}d}{arrival}"


class WaitQueues:
    """Waiters of one priority that ask for the same form a group. If its first does not fit,
    none of it does; and its first is its oldest.
    """

    def __init__(self) -> None:
        self._groups: dict[Hashable, list[Position]] = {}
        self._by_queue: dict[str, set[Hashable]] = {}

    def add(self, key: str, wait: Wait) -> None:
        group_id = _equivalence_class(key, wait)
        insort(self._groups.setdefault(group_id, []), (wait.rank, key))
        for wait_queue in wait.wait_queues:
            self._by_queue.setdefault(wait_queue, set()).add(group_id)

    def remove(self, key: str, wait: Wait) -> None:
        group_id = _equivalence_class(key, wait)
        group = self._groups[group_id]
        del group[bisect_left(group, (wait.rank, key))]
        if not group:
            del self._groups[group_id]
            for wait_queue in wait.wait_queues:
                self._by_queue[wait_queue].discard(group_id)
                if not self._by_queue[wait_queue]:
                    del self._by_queue[wait_queue]

    def __contains__(self, wait_queue: str) -> bool:
        """Whether anybody waits in it."""
        return wait_queue in self._by_queue

    def groups(self, wait_queue: str) -> Iterator[list[Position]]:
        return (self._groups[group_id] for group_id in self._by_queue.get(wait_queue, ()))

    def position(self, wait_queue: str, position: Position) -> tuple[int, int]:
        """Its number in the wait queue, from 1, and that queue's length."""
        groups = list(self.groups(wait_queue))
        return 1 + sum(bisect_left(group, position) for group in groups), sum(map(len, groups))


def _equivalence_class(key: str, wait: Wait) -> Hashable:
    if wait.cluster_kinds and not wait.equivalence_hash:
        return key  # Whether it fits takes a placement of its own.
    amounts = frozenset((a, *entry) for a, each in wait.requested.items() for entry in each.items())
    return wait.rank[:_PRIORITY_WIDTH], amounts, wait.cluster_kinds, wait.equivalence_hash

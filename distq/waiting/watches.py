"""Who is to be looked at again after which change, or at which time."""

from __future__ import annotations

import heapq
from collections.abc import Hashable, Iterable, Iterator
from itertools import count
from typing import Any


def limits_of(name: str) -> Hashable:
    """The change of a throttle's limits, or of a kind's clusters. The name of an account or of a
    kind of cluster, by itself, stands for room being freed there.
    """
    return "limits", name


class Watches:
    """A watch ends with the first of its changes."""

    def __init__(self) -> None:
        self._watchers: dict[Hashable, set[Any]] = {}
        self._changes: dict[Any, set[Hashable]] = {}
        self._due: dict[Hashable, int] = {}
        self._timers: list[tuple[int, int, Hashable]] = []
        self._ties = count()

    def watch(self, watcher: Hashable, changes: Iterable[Hashable]) -> None:
        self.cancel(watcher)
        self._changes[watcher] = set(changes)
        for change in self._changes[watcher]:
            self._watchers.setdefault(change, set()).add(watcher)

    def cancel(self, watcher: Hashable) -> None:
        for change in self._changes.pop(watcher, ()):
            self._watchers[change].discard(watcher)
            if not self._watchers[change]:
                del self._watchers[change]

    def watchers(self, change: Hashable) -> list[Any]:
        return list(self._watchers.get(change, ()))

    def expect(self, change: Hashable, at: int | None) -> None:
        """Note that time alone brings this change ``at`` that time."""
        if at is not None and at < self._due.get(change, at + 1):
            self._due[change] = at
            heapq.heappush(self._timers, (at, next(self._ties), change))

    @property
    def next_due(self) -> int | None:
        return self._timers[0][0] if self._timers else None

    def due(self, now: int) -> Iterator[Hashable]:
        while self._timers and self._timers[0][0] <= now:
            at, _, change = heapq.heappop(self._timers)
            if self._due.get(change) == at:
                del self._due[change]
                yield change

"""The waiters, indexed so that serving a line does not walk all of it."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator

import msgspec

from distq.model.quantity import Charges

Place = tuple[str, str]
"""A waiter's rank and key. The best sorts first."""

_PRIORITY_WIDTH = 10


class Wait(msgspec.Struct, frozen=True, kw_only=True):
    ask: Charges = {}
    """What it needs of its throttles, beyond what it holds."""
    rooms: tuple[str, ...] = ()
    """The kinds of cluster on which it needs room."""
    like: str = ""
    """Shared by waiters that the same clusters would suit. It is the waiter's own key for a gang
    with spare members, which may fit with others than those that it asked for.
    """
    rank: str
    since: int

    @property
    def lines(self) -> list[str]:
        return [*self.ask, *self.rooms]


def rank_of(priority: int, earlier: Wait | None) -> str:
    """As ``line.lua`` has it. A newcomer is the last of its priority."""
    arrival = earlier.rank[_PRIORITY_WIDTH:] if earlier else "~"
    return f"{2**31 - 1 - priority:0{_PRIORITY_WIDTH}d}{arrival}"


class Lines:
    """Waiters of one priority that ask for the same form a group. If its first does not fit,
    none of it does; and its first is its oldest.
    """

    def __init__(self) -> None:
        self._groups: dict[Hashable, list[Place]] = {}
        self._by_line: dict[str, set[Hashable]] = {}

    def add(self, key: str, wait: Wait) -> None:
        likeness = _likeness(key, wait)
        insort(self._groups.setdefault(likeness, []), (wait.rank, key))
        for line in wait.lines:
            self._by_line.setdefault(line, set()).add(likeness)

    def remove(self, key: str, wait: Wait) -> None:
        likeness = _likeness(key, wait)
        group = self._groups[likeness]
        del group[bisect_left(group, (wait.rank, key))]
        if not group:
            del self._groups[likeness]
            for line in wait.lines:
                self._by_line[line].discard(likeness)
                if not self._by_line[line]:
                    del self._by_line[line]

    def __contains__(self, line: str) -> bool:
        """Whether anybody waits in it."""
        return line in self._by_line

    def groups(self, line: str) -> Iterator[list[Place]]:
        return (self._groups[likeness] for likeness in self._by_line.get(line, ()))

    def position(self, line: str, place: Place) -> tuple[int, int]:
        """Its number in the line, from 1, and the line's length."""
        groups = list(self.groups(line))
        return 1 + sum(bisect_left(group, place) for group in groups), sum(map(len, groups))


def _likeness(key: str, wait: Wait) -> Hashable:
    if wait.rooms and not wait.like:  # Whether it fits takes a placement of its own.
        return key
    amounts = frozenset((a, *entry) for a, asked in wait.ask.items() for entry in asked.items())
    return wait.rank[:_PRIORITY_WIDTH], amounts, wait.rooms, wait.like

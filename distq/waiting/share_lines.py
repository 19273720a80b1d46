"""Who waits for each share.

A *newcomer* is stored, but has had no cycle yet. It is offered room like any waiter, or a cohort
would go to whichever team's work the workers happened to pop first.
"""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from distq.model.quantity import Amounts
from distq.waiting.min_tree import MinTree, Vector


class Pending(NamedTuple):
    order: str
    """As a ``Waiter`` has it."""
    least: Vector
    key: str
    share: str
    request: Amounts
    is_newcomer: bool


class Line:
    def __init__(self, *, is_strict: bool) -> None:
        self.length = 0
        self.in_trees = 0
        self.is_strict = is_strict
        self.trees: dict[tuple[str, ...], MinTree[Pending]] = {}
        """The newcomers by the resources that they request, or all if only the first may go."""

    def holds(self, pending: Pending) -> bool:
        return self.is_strict or pending.is_newcomer

    def head(self) -> Pending:
        return min(map(MinTree.first, self.trees.values()))


class ShareLines:
    """``admission/sharing/filing.py`` brings it up to date before each use."""

    def __init__(self) -> None:
        self.lines: dict[str, Line] = {}
        """By share. None is empty."""
        self.pending: dict[str, Pending] = {}
        self.unfiled: set[str] = set()

    def add(self, pending: Pending, *, is_strict: bool) -> None:
        line = self.lines.get(pending.share)
        if line is None:
            line = self.lines[pending.share] = Line(is_strict=is_strict)
        line.length += 1
        self.pending[pending.key] = pending
        if line.holds(pending):
            line.in_trees += 1
            names = tuple(pending.request)
            (line.trees.get(names) or line.trees.setdefault(names, MinTree())).add(pending)

    def remove(self, key: str) -> None:
        pending = self.pending.pop(key)
        line = self.lines[pending.share]
        line.length -= 1
        if not line.length:
            del self.lines[pending.share]
        elif line.holds(pending):
            line.in_trees -= 1
            (tree := line.trees[names := tuple(pending.request)]).remove(pending)
            if not tree:
                del line.trees[names]

    def has_others(self, key: str, shares: Container[str]) -> bool:
        """Whether anybody but ``key`` waits for one of these."""
        own = self.pending[key].share if key in self.pending else None
        return any(s in shares and line.length > (s == own) for s, line in self.lines.items())

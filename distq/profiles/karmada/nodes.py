"""What fits on the nodes that a cluster's resource models stand for."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from distq.model.quantity import PODS, UNIT, Amounts, add_amounts

Size = tuple[tuple[str, int], ...]
"""Amounts, in a form that can be hashed."""

_MOST_SETS_PLACED = 500


class Grade(NamedTuple):
    """So many nodes, each with this much free."""

    nodes: int
    free: Size


Nodes = tuple[Grade, ...]
"""In the order in which they are filled."""


def total(nodes: Nodes) -> Amounts:
    sums: Amounts = {}
    for count, free in nodes:
        add_amounts(sums, dict(free), count)
    return sums


@lru_cache(maxsize=16384)
def copies(nodes: Nodes, each: Size) -> int:
    return sum(count * _on_one(free, each) for count, free in nodes)


def sets(nodes: Nodes, components: Sequence[tuple[int, Size]], most: int) -> int:
    """How many times over all the components fit, up to ``most``. Very many count as that."""
    for placed in range(min(most, _MOST_SETS_PLACED)):
        for replicas, each in components:
            nodes, left_over = _place(nodes, each, replicas)
            if left_over:
                return placed
    return most


def beside(nodes: Nodes, reserved: Amounts) -> Nodes:
    """What is left of them. Only sums are known, so the reserved pods are taken to be alike."""
    pods = max(reserved.get(PODS, 0) // UNIT, 1)
    each = tuple((name, n // pods) for name, n in reserved.items() if n >= pods)
    return _place(nodes, each, pods)[0] if each else nodes


def _on_one(free: Size, each: Size) -> int:
    amounts = dict(free)
    return min(amounts.get(name, 0) // amount for name, amount in each)


def _place(nodes: Nodes, each: Size, count: int) -> tuple[Nodes, int]:
    """Fill one node after another. Returns the nodes, and how many copies found no room."""
    after, asked = list[Grade](), dict(each)

    def add(number: int, free: Size, held: int) -> None:
        if number:
            left = tuple((name, n - held * asked.get(name, 0)) for name, n in free)
            same = after.pop().nodes if after and after[-1].free == left else 0
            after.append(Grade(same + number, left))

    for number, free in nodes:
        room = _on_one(free, each)
        here = min(count, number * room)
        full, rest = divmod(here, room or 1)
        add(full, free, room)
        add(int(rest > 0), free, rest)
        add(number - full - (rest > 0), free, 0)
        count -= here
    return tuple(after), count

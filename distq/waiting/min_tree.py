"""An ordered collection that finds its first small enough entry without looking at the rest."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from typing import Any, Generic, Protocol, TypeVar

Vector = tuple[int, ...]
Test = Callable[[Vector, str], bool]
"""Takes a vector and an order. A test that fails must fail for all that is no smaller in either."""

LAST = "~"
"""An order after all others."""

_WIDTH = 16


class Entry(Protocol):
    """Neither field may change while the entry is in a tree, and orders are unique."""

    @property
    def order(self) -> str: ...

    @property
    def least(self) -> Vector: ...


E = TypeVar("E", bound=Entry)


class MinTree(Generic[E]):
    """A B-tree in which each subtree knows the least of each component of its entries' vectors."""

    __slots__ = ("_children", "_is_inner", "_least", "_orders")

    def __init__(self, children: list[Any] | None = None, is_inner: bool = False) -> None:
        self._children: list[Any] = children or []
        self._orders: list[str] = [child.order for child in self._children]
        self._is_inner = is_inner
        self._least: Vector | None = None

    def __bool__(self) -> bool:
        return bool(self._children)

    @property
    def order(self) -> str:
        return self._orders[0]

    @property
    def least(self) -> Vector:
        if self._least is None:
            vectors = [child.least for child in self._children]
            self._least = tuple(map(min, *vectors)) if len(vectors) > 1 else vectors[0]
        return self._least

    def first(self) -> E:
        first: E = self._children[0].first() if self._is_inner else self._children[0]
        return first

    def last(self) -> E:
        last: E = self._children[-1].last() if self._is_inner else self._children[-1]
        return last

    def add(self, entry: E) -> None:
        if (sibling := self._add(entry)) is not None:
            self._children = [MinTree(self._children, self._is_inner), sibling]
            self._orders, self._is_inner = [self.order, sibling.order], True

    def remove(self, entry: E) -> None:
        self._least = None
        at = bisect_right(self._orders, entry.order) - 1
        if self._is_inner:
            child = self._children[at]
            child.remove(entry)
            if child:
                self._orders[at] = child.order
                return
        del self._children[at], self._orders[at]
        self._is_inner = self._is_inner and bool(self._children)

    def passing(self, test: Test, before: str = LAST) -> Iterator[E]:
        """Yield the entries that pass, in order. The tree must not change meanwhile."""
        for order, child in zip(self._orders, self._children, strict=True):
            if order >= before:
                return
            if not test(child.least, order):
                continue
            if self._is_inner:
                yield from child.passing(test, before)
            else:
                yield child

    def count(self, is_early: Callable[[str], bool] | None = None) -> int:
        """How many entries there are, or how many come before the first order that is not early."""
        early = len(self._orders)
        if is_early is not None:
            early = bisect_left(self._orders, True, key=lambda order: not is_early(order))
        if not (self._is_inner and early):
            return early
        *whole, last = self._children[:early]
        return int(sum(child.count() for child in whole) + last.count(is_early))

    def _add(self, entry: E) -> MinTree[E] | None:
        """Returns the tree's second half, if the tree had to split."""
        self._least = None
        children, orders = self._children, self._orders
        if self._is_inner:
            at = max(bisect_right(orders, entry.order) - 1, 0)
            new = children[at]._add(entry)
            orders[at], at = children[at].order, at + 1
        else:
            new, at = entry, bisect_left(orders, entry.order)
        if new is not None:
            children.insert(at, new)
            orders.insert(at, new.order)
        if len(children) <= _WIDTH:
            return None
        half = MinTree[E](children[_WIDTH // 2 :], self._is_inner)
        del children[_WIDTH // 2 :], orders[_WIDTH // 2 :]
        return half

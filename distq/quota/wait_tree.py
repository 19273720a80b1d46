"""The waiters as a tree, which finds the best one that fits without looking at those that cannot.

Each node on a path is a *constraint*: a throttle's account, or a choice of clusters. The widely
shared ones come first. The path ends in a *group*, whose waiters differ only in size and age. Every
node knows its best waiter and the least that any asks for, so one test can rule out all below it.

Where a node has many siblings, as a customer's own limit does, testing each again and again would
cost too much. Such a node *sleeps* once it is found blocked, until what blocked it changes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from distq.quota.accounts import value_of
from distq.quota.min_tree import LAST, MinTree, Test, Vector
from distq.quota.wait_queues import FRONT, PRIORITY_WIDTH, Wait
from distq.quota.watches import Watches

_FEW_SIBLINGS = 8
_RANK_WIDTH = PRIORITY_WIDTH + len(FRONT)


class Layout(NamedTuple):
    """A vector is the time since when it waits, its amounts of ``quota``, its amounts of ``room``
    for one copy, and the number of copies.
    """

    quota: tuple[str, ...]
    room: tuple[str, ...]


class Clusters(NamedTuple):
    kind: str
    choice: str | int | None
    """A hash of what selects them, or their bits, or None while it could be any."""


class Group(NamedTuple):
    priority: str
    tenant: str | None


Constraint = str | Clusters


class Filing(NamedTuple):
    """Where a waiter belongs."""

    constraints: frozenset[Constraint]
    layout: Layout
    group: Group
    dormant: bool
    """It is not offered room, though room may be kept for it."""


class Node:
    __slots__ = (
        "asleep",
        "children",
        "depth",
        "filing",
        "label",
        "layout",
        "least",
        "order",
        "parent",
        "tree",
        "turns",
    )

    def __init__(
        self, label: Constraint | Group | None, parent: Node | None, layout: Layout
    ) -> None:
        self.label, self.parent, self.layout = label, parent, layout
        self.depth: int = parent.depth + 1 if parent else 0
        self.children: dict[Hashable, Node] = {}
        self.tree: MinTree[Any] = MinTree()
        """A group's waiters, or else the children that are awake."""
        self.order = ""
        """As its parent's tree has it. Empty if it is not in there."""
        self.least: Vector = ()
        self.asleep = False
        # Only for groups:
        self.filing: Filing | None = None
        self.turns: dict[str, int] = {}

    def in_turn(self, order: str) -> str:
        """A waiter's order among all, from that in its group: it has arrived anew, in effect,
        when its tenant last had a turn.
        """
        rank = order[:_RANK_WIDTH]
        if self.turns:
            return max(rank, f"{rank[:PRIORITY_WIDTH]}{max(self.turns.values()):012x}") + order
        return rank + order

    @property
    def clusters(self) -> Clusters | None:
        """Those that a group waits for."""
        return next((n.label for n in self.path() if isinstance(n.label, Clusters)), None)

    def path(self) -> Iterator[Node]:
        """The constraints above it."""
        node = self.parent
        while node is not None and node.parent is not None:
            yield node
            node = node.parent


class Waiter(NamedTuple):
    order: str
    least: Vector
    key: str
    group: Node


class Found(NamedTuple):
    order: str
    waiter: Waiter


class Search(NamedTuple):
    test: Callable[[Node], Test | None]
    """What a node demands of the waiters below it."""
    lasting: Callable[[Node, list[Hashable]], Test | None]
    """The part of its demand that only a change can lift. It adds those changes to the list."""


class WaitTree:
    def __init__(self, watches: Watches) -> None:
        self.waiters: dict[str, Waiter] = {}
        self.roots: dict[tuple[Layout, bool], Node] = {}
        """By layout, and by whether their waiters are dormant."""
        self.nodes: dict[Constraint, dict[Node, None]] = {}
        self.cluster_choices: dict[Clusters, int | None] = {}
        """Those that somebody waits for, with their bits once these are known."""
        self.tenants: dict[Group, dict[Node, None]] = {}
        self._watches = watches
        self._groups: dict[Filing, Node] = {}
        self._sharing: Counter[Constraint] = Counter()
        self._dirty: dict[int, set[Node]] = {}

    def add(self, key: str, wait: Wait, filing: Filing, vector: Vector) -> None:
        group = self._groups.get(filing) or self._new_group(filing)
        group.tree.add(waiter := Waiter(wait.rank + key, vector, key, group))
        self.waiters[key] = waiter
        if wait.turn and filing.group.tenant is not None:
            group.turns[key] = wait.turn
        self.wake(group)

    def remove(self, key: str) -> None:
        if (waiter := self.waiters.pop(key, None)) is not None:
            waiter.group.tree.remove(waiter)
            waiter.group.turns.pop(key, None)
            self.wake(waiter.group)

    def wake(self, node: Node) -> None:
        if node.asleep:
            node.asleep = False
            self._watches.cancel(node)
        self._dirty.setdefault(node.depth, set()).add(node)

    @property
    def is_settled(self) -> bool:
        return not self._dirty

    def settle(self) -> None:
        """Carry changes up to the roots. It must precede a search."""
        while self._dirty:
            for node in self._dirty.pop(max(self._dirty)):
                self._settle(node)

    def first(self, nodes: Iterable[Node], search: Search, before: str = LAST) -> Found | None:
        """The best waiter below these nodes that passes all tests, if it comes ``before``."""
        best = None
        for node in nodes:
            best = self._first(node, search, [], best.order if best else before) or best
        return best

    def _first(self, node: Node, search: Search, tests: list[Test], before: str) -> Found | None:
        def passes(least: Vector, order: str) -> bool:
            return order < before and all(test(least, order) for test in tests)

        if not node.tree:
            return None
        if (own := search.test(node)) is not None:
            tests = [*tests, own]
        if node.filing is not None:
            if node.in_turn(node.tree.order) >= before:
                return None
            waiters = node.tree.passing(lambda least, order: passes(least, node.in_turn(order)))
            waiter = next(waiters, None)
            return waiter and Found(node.in_turn(waiter.order), waiter)
        best, many = None, len(node.children) > _FEW_SIBLINGS
        for child in node.tree.passing(passes, before):
            if child.asleep or (many and self._falls_asleep(child, search)):
                continue
            if (found := self._first(child, search, tests, before)) is not None:
                best, before = found, found.order
                if before == child.order:  # No later child has a better one.
                    break
        return best

    def _falls_asleep(self, node: Node, search: Search) -> bool:
        if node.filing is not None:
            return False
        changes: list[Hashable] = []
        alone = Search(lambda below: search.lasting(below, changes), search.lasting)
        if self._first(node, alone, [], LAST) is not None:
            return False
        self._dirty.setdefault(node.depth, set()).add(node)
        node.asleep = True
        self._watches.watch(node, changes)
        return True

    def _settle(self, node: Node) -> None:
        parent, order, least = node.parent, "", node.least
        if node.tree and not node.asleep:
            order, least = node.tree.order, node.tree.least
            order = order if node.filing is None else node.in_turn(order)
        if parent is not None and (order, least) != (node.order, node.least):
            if node.order:
                parent.tree.remove(node)
            node.order, node.least = order, least
            if order:
                parent.tree.add(node)
            if node.asleep:  # That makes nobody fit, so a parent may sleep on.
                self._dirty.setdefault(parent.depth, set()).add(parent)
        if not node.tree and not node.children:
            self._drop(node)
        if parent is not None and not node.asleep:
            self.wake(parent)

    def _new_group(self, filing: Filing) -> Node:
        def breadth(constraint: Constraint) -> tuple[int, bool, str]:
            is_own = isinstance(constraint, str) and value_of(constraint) is not None
            return -self._sharing[constraint], is_own, str(constraint)

        layout, root = filing.layout, (filing.layout, filing.dormant)
        node = self.roots.get(root) or self.roots.setdefault(root, Node(None, None, layout))
        for constraint in sorted(filing.constraints, key=breadth):
            self._sharing[constraint] += 1
            if constraint not in node.children:
                node.children[constraint] = child = Node(constraint, node, layout)
                self.nodes.setdefault(constraint, {})[child] = None
                if isinstance(constraint, Clusters):
                    self.cluster_choices.setdefault(constraint, None)
            node = node.children[constraint]
        group = node.children[filing.group] = Node(filing.group, node, layout)
        group.filing, self._groups[filing] = filing, group
        if filing.group.tenant is not None:
            self.tenants.setdefault(filing.group, {})[group] = None
        return group

    def _drop(self, node: Node) -> None:
        label = node.label
        if node.parent is None or label is None:
            self.roots = {key: root for key, root in self.roots.items() if root is not node}
            return
        del node.parent.children[label]
        if not isinstance(label, Group):
            _discard(self.nodes, label, node)
            if isinstance(label, Clusters) and label not in self.nodes:
                del self.cluster_choices[label]
        elif node.filing is not None:
            del self._groups[node.filing]
            if label.tenant is not None:
                _discard(self.tenants, label, node)
            for constraint in node.filing.constraints:
                self._sharing[constraint] -= 1
                if not self._sharing[constraint]:
                    del self._sharing[constraint]


def _discard(index: dict[Any, dict[Node, None]], name: Hashable, node: Node) -> None:
    del index[name][node]
    if not index[name]:
        del index[name]

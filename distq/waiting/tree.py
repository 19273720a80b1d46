"""The waiters as a tree, which finds the best one that fits without looking at those that cannot.

Each node on a path is a *constraint*: an account, or a choice of clusters. The widely shared ones
come first. The path ends in a leaf, whose waiters differ only in size and age. Every node knows its
best waiter and the least that any asks for, so one test can rule out all below it.

Where a node has many siblings, as a customer's own limit does, testing each again and again would
cost too much. Such a node *sleeps* once it is found blocked, until what blocked it changes.

A tenant's turn moves all the waiters of a leaf at once. If a tenant has very many leaves, those
that differ only in narrow constraints hang below one node, and share their turns.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from distq.limits.accounts import is_per_value
from distq.limits.ledger import Wait
from distq.limits.local_queues import is_share
from distq.waiting.min_tree import LAST, MinTree, Test, Vector
from distq.waiting.ranks import FRONT, PRIORITY_WIDTH, order_of
from distq.waiting.watches import Watches

_FEW_SIBLINGS = 8
_FEW_LEAVES = 16
_RANK_WIDTH = PRIORITY_WIDTH + len(FRONT)


class Layout(NamedTuple):
    """The waiters under one root, and what their vectors mean.

    A vector is the time since when the waiter waits, its amounts of ``quota``, its amounts of
    ``room`` for one copy, and the number of copies.
    """

    quota: tuple[str, ...]
    room: tuple[str, ...]
    in_share: bool
    inadmissible: bool
    """Such waiters are not offered room, though room may be kept for them."""


class Clusters(NamedTuple):
    kind: str
    choice: str | int | None
    """A hash of what selects the clusters, or their bits, or None while it could be any."""


class Tenant(NamedTuple):
    """A leaf's label. Tenants take turns within a priority."""

    priority: str
    name: str | None
    """None for waiters that are served by age alone."""


class SharedTurns(NamedTuple):
    tenant: Tenant


Constraint = str | Clusters
Label = Constraint | Tenant | SharedTurns


class Position(NamedTuple):
    """Which leaf a waiter belongs in."""

    constraints: frozenset[Constraint]
    layout: Layout
    tenant: Tenant


class Node:
    __slots__ = (
        "asleep",
        "children",
        "depth",
        "label",
        "layout",
        "least",
        "order",
        "parent",
        "position",
        "tree",
        "turns",
    )

    def __init__(self, label: Label | None, parent: Node | None, layout: Layout) -> None:
        self.label, self.parent, self.layout = label, parent, layout
        self.depth: int = parent.depth + 1 if parent else 0
        self.children: dict[Hashable, Node] = {}
        self.tree: MinTree[Any] = MinTree()
        """A leaf's waiters, or else the children that are awake."""
        self.order = ""
        """The node's order in its parent's tree, or empty if it is not in that tree."""
        self.least: Vector = ()
        self.asleep = False
        self.position: Position | None = None
        """Set only on a leaf."""
        self.turns: Turns | None = parent.turns if parent else None
        """The turns of the one tenant whose waiters are below this node."""

    def in_turn(self, order: str) -> str:
        """Where an order of this node's tree stands among all waiters. In effect, a waiter arrived
        anew when its tenant last had a turn.
        """
        if self.turns is None or not self.turns.recorded:
            return order
        turn = f"{order[:PRIORITY_WIDTH]}{max(self.turns.recorded.values()):012x}"
        return max(order[:_RANK_WIDTH], turn) + order[_RANK_WIDTH:]

    @property
    def clusters(self) -> Clusters | None:
        """The clusters that the waiters below this node wait for."""
        return next((n.label for n in self.path() if isinstance(n.label, Clusters)), None)

    def path(self) -> Iterator[Node]:
        """The nodes above this one, except the root."""
        node = self.parent
        while node is not None and node.parent is not None:
            yield node
            node = node.parent


class Turns(NamedTuple):
    tenant: Tenant
    node: Node
    """The topmost node that the turns apply to."""
    recorded: dict[str, int]
    """The waiters that record a turn, each with its sequence number."""


class Waiter(NamedTuple):
    order: str
    """See ``order_of``."""
    least: Vector
    key: str
    leaf: Node


class Found(NamedTuple):
    order: str
    waiter: Waiter


class Search(NamedTuple):
    test: Callable[[Node], Test | None]
    """What a node demands of the waiters below it."""
    lasting: Callable[[Node, list[Hashable]], Test | None]
    """The part of a node's demand that only a change can lift. Lists those changes."""
    passed: Container[str] = ()
    """Waiters to pass over."""


class WaitTree:
    def __init__(self, watches: Watches) -> None:
        self.waiters: dict[str, Waiter] = {}
        self.roots: dict[Layout, Node] = {}
        self.nodes: dict[Constraint, dict[Node, None]] = {}
        self.cluster_choices: dict[Clusters, int | None] = {}
        """The choices that somebody waits for, with their bits once these are known."""
        self.tenants: dict[Tenant, dict[Node, None]] = {}
        """For each tenant, the topmost nodes of its turns."""
        self._watches = watches
        self._leaves: dict[Position, Node] = {}
        self._sharing: Counter[Hashable] = Counter()
        """How many leaves each constraint has, each tenant, and each pair of the two."""
        self._dirty: dict[int, set[Node]] = {}

    def add(self, key: str, wait: Wait, position: Position, vector: Vector) -> None:
        leaf = self._leaves.get(position) or self._new_leaf(position)
        leaf.tree.add(waiter := Waiter(order_of(wait.rank, key), vector, key, leaf))
        self.waiters[key] = waiter
        if wait.turn and leaf.turns is not None:
            leaf.turns.recorded[key] = wait.turn
        self.wake(leaf)

    def remove(self, key: str) -> None:
        if (waiter := self.waiters.pop(key, None)) is not None:
            waiter.leaf.tree.remove(waiter)
            if waiter.leaf.turns is not None:
                waiter.leaf.turns.recorded.pop(key, None)
            self.wake(waiter.leaf)

    def is_contested(self, constraint: Constraint, tenant: Tenant) -> bool:
        """Whether anybody but this tenant waits for the constraint."""
        return self._sharing[constraint] > self._sharing[constraint, tenant.name]

    def wake(self, node: Node) -> None:
        if node.asleep:
            node.asleep = False
            self._watches.cancel(node)
        self._dirty.setdefault(node.depth, set()).add(node)

    @property
    def is_settled(self) -> bool:
        return not self._dirty

    def settle(self) -> None:
        """Carry changes up to the roots, as is needed before a search."""
        while self._dirty:
            for node in self._dirty.pop(max(self._dirty)):
                self._settle(node)

    def first(self, nodes: Iterable[Node], search: Search, before: str = LAST) -> Found | None:
        """The best waiter below these nodes that passes every test on its path, if ``before``."""
        best = None
        for node in nodes:
            above = list(filter(None, map(search.test, node.path())))
            best = self._first(node, search, above, best.order if best else before) or best
        return best

    def shares_reached(
        self, node: Node, test: Callable[[Node], Test | None], tests: tuple[Test, ...] = ()
    ) -> Iterator[str]:
        """The shares below a node that have a waiter who may pass the constraints above them."""
        if isinstance(node.label, str) and is_share(node.label):
            yield node.label
            return
        tests += tuple(filter(None, [test(node)]))
        for child in node.tree.passing(lambda least, order: all(t(least, order) for t in tests)):
            yield from self.shares_reached(child, test, tests)

    def _first(self, node: Node, search: Search, tests: list[Test], before: str) -> Found | None:
        def passes(least: Vector, order: str) -> bool:
            order = node.in_turn(order)
            if order >= before:
                return False
            for test in tests:  # noqa: SIM110 (a generator would take twice as long)
                if not test(least, order):
                    return False
            return True

        if not node.tree or node.in_turn(node.tree.order) >= before:
            return None
        if (own := search.test(node)) is not None:
            tests = [*tests, own]
        if node.position is not None:
            waiter = next(
                (w for w in node.tree.passing(passes) if w.key not in search.passed), None
            )
            return waiter and Found(node.in_turn(waiter.order), waiter)
        best, many = None, len(node.children) > _FEW_SIBLINGS
        for child in node.tree.passing(passes, before):
            if child.asleep or (many and self._falls_asleep(child, search)):
                continue
            if (found := self._first(child, search, tests, before)) is not None:
                best, before = found, found.order
                if before == node.in_turn(child.order):  # No later child has a better one.
                    break
        return best

    def _falls_asleep(self, node: Node, search: Search) -> bool:
        if node.position is not None:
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
            order = node.in_turn(order) if node.turns and node.turns.node is node else order
        if parent is not None and (order, least) != (node.order, node.least):
            if node.order:
                parent.tree.remove(node)
            node.order, node.least = order, least
            if order:
                parent.tree.add(node)
            if node.asleep:  # Falling asleep makes nobody fit, so a parent may sleep on.
                self._dirty.setdefault(parent.depth, set()).add(parent)
        if not node.tree and not node.children:
            self._drop(node)
        if parent is not None and not node.asleep:
            self.wake(parent)

    def _new_leaf(self, position: Position) -> Node:
        def breadth(constraint: Constraint) -> tuple[int, bool, bool, str]:
            narrow = is_per_value(constraint), is_share(constraint)
            return -self._sharing[constraint], *narrow, str(constraint)

        constraints, layout, tenant = position
        node = self.roots.get(layout) or self.roots.setdefault(layout, Node(None, None, layout))
        own = 0 if tenant.name is None else self._sharing[tenant]
        is_above_share = layout.in_share  # Each share keeps its own turns.
        for constraint in sorted(constraints, key=breadth):
            is_narrow = own > max(_FEW_LEAVES, self._sharing[constraint])
            if is_narrow and node.turns is None and not is_above_share:
                node = self._child(node, SharedTurns(tenant))
            node = self._child(node, constraint)
            is_above_share &= not is_share(constraint)
        self._sharing.update(_shared(position))
        leaf = self._leaves[position] = self._child(node, tenant)
        leaf.position = position
        return leaf

    def _child(self, parent: Node, label: Label) -> Node:
        if label in parent.children:
            return parent.children[label]
        node = parent.children[label] = Node(label, parent, parent.layout)
        if isinstance(label, Tenant | SharedTurns):
            tenant = label if isinstance(label, Tenant) else label.tenant
            if node.turns is None and tenant.name is not None:
                node.turns = Turns(tenant, node, {})
                self.tenants.setdefault(tenant, {})[node] = None
        else:
            self.nodes.setdefault(label, {})[node] = None
            if isinstance(label, Clusters):
                self.cluster_choices.setdefault(label, None)
        return node

    def _drop(self, node: Node) -> None:
        label = node.label
        if node.parent is None or label is None:
            if self.roots.get(node.layout) is node:
                del self.roots[node.layout]
            return
        del node.parent.children[label]
        if node.turns is not None and node.turns.node is node:
            _discard(self.tenants, node.turns.tenant, node)
            node.turns = None
        if isinstance(label, str | Clusters):
            _discard(self.nodes, label, node)
            if isinstance(label, Clusters) and label not in self.nodes:
                del self.cluster_choices[label]
        elif node.position is not None:
            del self._leaves[node.position]
            for name in _shared(node.position):
                self._sharing[name] -= 1
                if not self._sharing[name]:
                    del self._sharing[name]


def _shared(position: Position) -> list[Hashable]:
    if (tenant := position.tenant.name) is None:
        return [*position.constraints]
    return [
        *position.constraints,
        position.tenant,
        *((each, tenant) for each in position.constraints),
    ]


def _discard(index: dict[Any, dict[Any, Any]], name: Hashable, entry: Hashable) -> None:
    del index[name][entry]
    if not index[name]:
        del index[name]

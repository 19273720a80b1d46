"""The waiters as a tree, which finds the best one that fits without looking at those that cannot.

Each node on a path is a *constraint*: a throttle's account, or a choice of clusters. The widely
shared ones come first. The path ends in a *group*, whose waiters differ only in size and age. Every
node knows its best waiter and the least that any asks for, so one test can rule out all below it.

Where a node has many siblings, as a customer's own limit does, testing each again and again would
cost too much. Such a node *sleeps* once it is found blocked, until what blocked it changes.

A tenant's turn moves all the waiters of a group at once. If it has very many groups, those that
differ only in narrow constraints hang below one node, and share their turns.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from distq.limits.accounts import value_of
from distq.waiting.min_tree import LAST, MinTree, Test, Vector
from distq.waiting.ranks import FRONT, PRIORITY_WIDTH
from distq.waiting.watches import Watches

if TYPE_CHECKING:
    from distq.limits.ledger import Wait

_FEW_SIBLINGS = 8
_FEW_GROUPS = 16
_RANK_WIDTH = PRIORITY_WIDTH + len(FRONT)


class Layout(NamedTuple):
    """A vector is the time since when it waits, its amounts of ``quota``, its amounts of ``room``
    for one copy, and the number of copies.
    """

    quota: tuple[str, ...]
    room: tuple[str, ...]
    share: str = ""
    """Each share's waiters have roots of their own. What they ask of it is part of ``quota``."""


class Clusters(NamedTuple):
    kind: str
    choice: str | int | None
    """A hash of what selects them, or their bits, or None while it could be any."""


class Group(NamedTuple):
    priority: str
    tenant: str | None


class SharedTurns(NamedTuple):
    group: Group


Constraint = str | Clusters
Label = Constraint | Group | SharedTurns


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

    def __init__(self, label: Label | None, parent: Node | None, layout: Layout) -> None:
        self.label, self.parent, self.layout = label, parent, layout
        self.depth: int = parent.depth + 1 if parent else 0
        self.children: dict[Hashable, Node] = {}
        self.tree: MinTree[Any] = MinTree()
        """A group's waiters, or else the children that are awake."""
        self.order = ""
        """As its parent's tree has it. Empty if it is not in there."""
        self.least: Vector = ()
        self.asleep = False
        self.filing: Filing | None = None
        """Only a group has one."""
        self.turns: Turns | None = parent.turns if parent else None
        """Those of the one tenant whose waiters are below it."""

    def in_turn(self, order: str) -> str:
        """An order in its tree, among all. A waiter has arrived anew, in effect, when its tenant
        last had a turn.
        """
        if self.turns is None or not self.turns.held:
            return order
        turn = f"{order[:PRIORITY_WIDTH]}{max(self.turns.held.values()):012x}"
        return max(order[:_RANK_WIDTH], turn) + order[_RANK_WIDTH:]

    @property
    def clusters(self) -> Clusters | None:
        """Those that a group waits for."""
        return next((n.label for n in self.path() if isinstance(n.label, Clusters)), None)

    def path(self) -> Iterator[Node]:
        """The nodes above it, but for the root."""
        node = self.parent
        while node is not None and node.parent is not None:
            yield node
            node = node.parent


class Turns(NamedTuple):
    group: Group
    node: Node
    """The topmost that they apply to."""
    held: dict[str, int]
    """The waiters that record one."""


class Waiter(NamedTuple):
    order: str
    """Its rank twice, and its key. A turn replaces the first rank."""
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
    passed: Container[str] = ()
    """Waiters to pass over."""


class WaitTree:
    def __init__(self, watches: Watches) -> None:
        self.waiters: dict[str, Waiter] = {}
        self._roots: dict[str, dict[tuple[Layout, bool], Node]] = {}
        """By share, and then by layout and by whether their waiters are dormant."""
        self.nodes: dict[Constraint, dict[Node, None]] = {}
        self.cluster_choices: dict[Clusters, int | None] = {}
        """Those that somebody waits for, with their bits once these are known."""
        self.tenants: dict[Group, dict[Node, None]] = {}
        """The topmost nodes of their turns."""
        self._watches = watches
        self._groups: dict[Filing, Node] = {}
        self._sharing: Counter[Hashable] = Counter()
        """How many groups each constraint has, each tenant, and each pair of the two."""
        self._dirty: dict[int, set[Node]] = {}

    def add(self, key: str, wait: Wait, filing: Filing, vector: Vector) -> None:
        group = self._groups.get(filing) or self._new_group(filing)
        group.tree.add(waiter := Waiter(wait.rank + wait.rank + key, vector, key, group))
        self.waiters[key] = waiter
        if wait.turn and group.turns is not None:
            group.turns.held[key] = wait.turn
        self.wake(group)

    def remove(self, key: str) -> None:
        if (waiter := self.waiters.pop(key, None)) is not None:
            waiter.group.tree.remove(waiter)
            if waiter.group.turns is not None:
                waiter.group.turns.held.pop(key, None)
            self.wake(waiter.group)

    def roots(self, share: str | None = None, *, with_dormant: bool = True) -> list[Node]:
        """Those of one share, or with "" those of the waiters that have none, or else all."""
        chosen = self._roots.values() if share is None else [self._roots.get(share, {})]
        return [n for roots in chosen for at, n in roots.items() if with_dormant or not at[1]]

    def is_contested(self, constraint: Constraint, group: Group) -> bool:
        """Whether anybody but this tenant waits for it."""
        return self._sharing[constraint] > self._sharing[constraint, group.tenant]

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
        if node.filing is not None:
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
            order = node.in_turn(order) if node.turns and node.turns.node is node else order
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

        layout, root, label = filing.layout, (filing.layout, filing.dormant), filing.group
        roots = self._roots.setdefault(layout.share, {})
        node = roots.get(root) or roots.setdefault(root, Node(None, None, layout))
        own = 0 if label.tenant is None else self._sharing[label]
        for constraint in sorted(filing.constraints, key=breadth):
            if node.turns is None and own > max(_FEW_GROUPS, self._sharing[constraint]):
                node = self._child(node, SharedTurns(label))
            node = self._child(node, constraint)
        self._sharing.update(_shared(filing))
        group = self._groups[filing] = self._child(node, label)
        group.filing = filing
        return group

    def _child(self, parent: Node, label: Label) -> Node:
        if label in parent.children:
            return parent.children[label]
        node = parent.children[label] = Node(label, parent, parent.layout)
        if isinstance(label, Group | SharedTurns):
            group = label if isinstance(label, Group) else label.group
            if node.turns is None and group.tenant is not None:
                node.turns = Turns(group, node, {})
                self.tenants.setdefault(group, {})[node] = None
        else:
            self.nodes.setdefault(label, {})[node] = None
            if isinstance(label, Clusters):
                self.cluster_choices.setdefault(label, None)
        return node

    def _drop(self, node: Node) -> None:
        label = node.label
        if node.parent is None or label is None:
            roots = self._roots.get(share := node.layout.share, {})
            for at in [at for at, root in roots.items() if root is node]:
                _discard(self._roots, share, at)
            return
        del node.parent.children[label]
        if node.turns is not None and node.turns.node is node:
            _discard(self.tenants, node.turns.group, node)
            node.turns = None
        if isinstance(label, str | Clusters):
            _discard(self.nodes, label, node)
            if isinstance(label, Clusters) and label not in self.nodes:
                del self.cluster_choices[label]
        elif node.filing is not None:
            del self._groups[node.filing]
            for name in _shared(node.filing):
                self._sharing[name] -= 1
                if not self._sharing[name]:
                    del self._sharing[name]


def _shared(filing: Filing) -> list[Hashable]:
    if (tenant := filing.group.tenant) is None:
        return [*filing.constraints]
    return [*filing.constraints, filing.group, *((each, tenant) for each in filing.constraints)]


def _discard(index: dict[Any, dict[Any, Any]], name: Hashable, entry: Hashable) -> None:
    del index[name][entry]
    if not index[name]:
        del index[name]

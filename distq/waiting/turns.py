"""Fair turns. A tenant that is served goes behind the other tenants of that priority.

It does so only with the groups of its waiters that could have used the same room. So being served
often on one pool does not keep a tenant at the back for another.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import islice

from distq.cache.snapshot import Snapshot
from distq.limits.accounts import value_of
from distq.limits.local_queues import is_share
from distq.model.quantity import Charges
from distq.waiting.availability import Availability
from distq.waiting.clusters import capacity_of, eligible_clusters
from distq.waiting.indexing import wait_tree
from distq.waiting.min_tree import LAST, Test
from distq.waiting.ranks import PRIORITY_WIDTH
from distq.waiting.tree import Clusters, Constraint, Group, Node, Search, Waiter, WaitTree


def turn_holders(
    snapshot: Snapshot, availability: Availability, served: Waiter, taken: Charges, now: int
) -> list[str]:
    """For each group that has now had its turn, the waiter that is to record it."""
    tree, turns, holders = snapshot.ledger.waiters.tree, served.group.turns, list[str]()
    assert turns is not None
    for node in tree.tenants.get(turns.group, ()):
        if node is turns.node or (
            _could_fit(tree, node, turns.group, availability)
            and _could_use(snapshot, node, taken, now)
        ):
            holders += islice((key for key in _longest_staying(node) if key != served.key), 1)
    return holders


def _could_fit(tree: WaitTree, node: Node, tenant: Group, availability: Availability) -> bool:
    """As far as the limits go that it shares with others. Its own keep no place for it."""
    contested = (
        above
        for above in node.path()
        if isinstance(above.label, str | Clusters) and tree.is_contested(above.label, tenant)
    )
    return all(test(node.least, "") for test in filter(None, map(availability.test, contested)))


def _could_use(snapshot: Snapshot, node: Node, taken: Charges, now: int) -> bool:
    """False if it waits for other clusters of the kind on which room is taken."""
    if (clusters := node.clusters) is None:
        return True
    names = [name for kind, _, name in (a.partition("/") for a in taken) if kind == clusters.kind]
    bits = eligible_clusters(snapshot, next(_latest(node)), now) if names else None
    return bits is None or bool(bits & capacity_of(snapshot, clusters.kind).table.named(names))


def _longest_staying(node: Node) -> Iterator[str]:
    yield from node.turns.held if node.turns else ()
    yield from (waiter.key for waiter in _latest(node))


def _latest(node: Node) -> Iterator[Waiter]:
    """All the waiters below it, starting with a late one."""
    for child in reversed(node.children.values()):
        yield from _latest(child)
    if node.filing is not None and node.tree:
        yield node.tree.last()
        yield from node.tree.passing(lambda least, order: True)


def next_tenants(
    snapshot: Snapshot, now: int, count: int, wait_queue: str | None = None
) -> list[str]:
    """Whose turns come next, in one wait queue or in any. Those at their own limits are skipped."""
    tree, availability = wait_tree(snapshot, now), Availability(snapshot, now)
    tenants: list[str] = []

    def test(node: Node) -> Test | None:
        label = node.label
        if node.turns.group.tenant in tenants if node.turns else isinstance(label, Group):
            return lambda least, order: False
        is_own = isinstance(label, str) and value_of(label) is not None and label != wait_queue
        return availability.test(node) if is_own else None

    nodes, search = _nodes_of(tree, wait_queue), Search(test, availability.lasting)
    while tree.tenants and len(tenants) < count and (found := tree.first(nodes, search)):
        label = found.waiter.group.label
        assert isinstance(label, Group) and label.tenant is not None
        tenants.append(label.tenant)
    return tenants


def tenants_waiting(snapshot: Snapshot, now: int) -> int:
    return len({group.tenant for group in wait_tree(snapshot, now).tenants})


def place_in_line(snapshot: Snapshot, wait_queue: str, key: str, now: int) -> int:
    """From 1, if all were served in their order and turns.

    A tenant's nth waiter goes in the nth round. Those who take no turns go by age, in the first.
    """
    tree, waiters = wait_tree(snapshot, now), snapshot.ledger.waiters
    rank, own = waiters.waits[key].rank, tree.waiters.get(key)
    priority, ahead = rank[:PRIORITY_WIDTH], 0
    lines: dict[str | None, list[Node]] = {}
    for group, label in _groups_below(_nodes_of(tree, wait_queue)):
        if label.priority == priority:
            lines.setdefault(label.tenant, []).append(group)
        elif label.priority < priority:
            ahead += group.tree.count()

    order, rounds = own.group.in_turn(own.order) if own else 2 * rank + key, 0
    if own and own.group.turns:
        groups = lines.pop(own.group.turns.group.tenant, [own.group])
        rounds, order = _count_before(groups, order), _first_order(groups)
    by_age = priority + LAST if rounds else order
    ahead += rounds + _count_before(lines.pop(None, []), by_age)
    for groups in lines.values():
        length = sum(group.tree.count() for group in groups)
        ahead += min(length, rounds) + (length > rounds and _first_order(groups) < order)
    for other, how in waiters.aside.items():  # The hopeless are not in the tree.
        if how == "hopeless" and wait_queue in (wait := waiters.waits[other]).wait_queues:
            ahead += 2 * wait.rank + other < by_age
    return ahead + 1


def _nodes_of(tree: WaitTree, wait_queue: str | None) -> list[Node]:
    if wait_queue is None or is_share(wait_queue):
        return tree.roots(wait_queue)
    choices = (choice for choice in tree.cluster_choices if choice.kind == wait_queue)
    constraints: list[Constraint] = [wait_queue, *choices]
    return [node for each in constraints for node in tree.nodes.get(each, ())]


def _groups_below(nodes: list[Node]) -> Iterator[tuple[Node, Group]]:
    for node in nodes:  # The list grows meanwhile.
        if node.filing is None:
            nodes += node.children.values()
        else:
            yield node, node.filing.group


def _first_order(groups: list[Node]) -> str:
    return min([group.in_turn(group.tree.order) for group in groups])


def _count_before(groups: list[Node], order: str) -> int:
    def is_early(group: Node, other: str) -> bool:
        return group.in_turn(other) < order

    return sum(group.tree.count(partial(is_early, group)) for group in groups)

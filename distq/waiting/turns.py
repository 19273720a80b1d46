"""Fair turns. A tenant that is served goes behind the other tenants of that priority.

Only those of its waiters go behind that could have used the same room. So being served
often on one pool does not keep a tenant at the back for another.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from distq.cache.snapshot import Snapshot
from distq.limits.accounts import is_per_value
from distq.limits.local_queues import is_share
from distq.model.quantity import Charges
from distq.waiting.availability import Availability, nothing_fits
from distq.waiting.clusters import capacity_of
from distq.waiting.index import wait_index, wait_tree
from distq.waiting.min_tree import LAST, Test
from distq.waiting.ranks import PRIORITY_WIDTH, order_of, tenant_of, weight_of
from distq.waiting.tree import Clusters, Constraint, Node, Search, Tenant, Waiter, WaitTree


def ends_turn(snapshot: Snapshot, served: Waiter) -> bool:
    """Count that a waiter is served. Returns whether its tenant now goes to the back."""
    if (turns := served.leaf.turns) is None:
        return False
    counts = wait_index(snapshot).turns_used
    if used := (counts.pop(turns.tenant, 0) + 1) % weight_of(snapshot, served.key):
        counts[turns.tenant] = used
    return not used


def turn_recorders(
    snapshot: Snapshot, availability: Availability, served: Waiter, taken: Charges, now: int
) -> list[str]:
    """For each leaf of the served tenant that has now had its turn, the waiter to record that."""
    tree, turns, keys = wait_tree(snapshot, now), served.leaf.turns, list[str]()
    assert turns is not None
    for node in tree.tenants.get(turns.tenant, ()):
        if node is turns.node or (
            _could_fit(tree, node, turns.tenant, availability)
            and _could_use(snapshot, node, taken, now)
        ):
            keys += islice((key for key in _longest_staying(node) if key != served.key), 1)
    return keys


def _could_fit(tree: WaitTree, node: Node, tenant: Tenant, availability: Availability) -> bool:
    """Whether a node's waiters fit the throttles and clusters that other tenants wait for too."""
    contested = (
        above
        for above in node.path()
        if isinstance(above.label, str | Clusters)
        and not is_share(above.label)
        and tree.is_contested(above.label, tenant)
    )
    return all(test(node.least, "") for test in filter(None, map(availability.test, contested)))


def _could_use(snapshot: Snapshot, node: Node, taken: Charges, now: int) -> bool:
    """False if the node's waiters wait for other clusters of the kind on which room is taken."""
    if (clusters := node.clusters) is None:
        return True
    names = [name for kind, _, name in (a.partition("/") for a in taken) if kind == clusters.kind]
    bits = wait_index(snapshot).eligible_clusters(next(_latest(node)), now) if names else None
    return bits is None or bool(bits & capacity_of(snapshot, clusters.kind).table.named(names))


def _longest_staying(node: Node) -> Iterator[str]:
    yield from node.turns.recorded if node.turns else ()
    yield from (waiter.key for waiter in _latest(node))


def _latest(node: Node) -> Iterator[Waiter]:
    """All the waiters below a node, starting with a late one."""
    for child in reversed(node.children.values()):
        yield from _latest(child)
    if node.position is not None and node.tree:
        yield node.tree.last()
        yield from node.tree.passing(lambda least, order: True)


def alternating(snapshot: Snapshot, priorities: dict[str, int]) -> list[str]:
    """New keys in the order of their tenants' turns, so that free room is shared out in turns."""
    earlier, rounds = Counter[tuple[int, str | None]](), {}
    for key, priority in priorities.items():
        tenant = priority, tenant_of(snapshot, key)
        rounds[key] = -priority, earlier[tenant] // weight_of(snapshot, key)
        earlier[tenant] += 1
    return sorted(rounds, key=rounds.__getitem__)


def next_tenants(
    snapshot: Snapshot,
    now: int,
    count: int,
    wait_queue: str | None = None,
    among: Callable[[Node], bool] | None = None,
) -> list[str]:
    """Whose turns come next, in one wait queue or in any. Skips tenants at their own limits.

    ``among`` tells which leaves count, if not all do.
    """
    tree, availability = wait_tree(snapshot, now), Availability(snapshot, now)
    tenants: list[str] = []

    def test(node: Node) -> Test | None:
        label = node.label
        if node.turns.tenant.name in tenants if node.turns else isinstance(label, Tenant):
            return nothing_fits
        if among and node.position is not None and not among(node):
            return nothing_fits
        is_own = is_per_value(label) and label != wait_queue
        return availability.test(node) if is_own else None

    nodes, search = _nodes_of(tree, wait_queue), Search(test, availability.lasting)
    while tree.tenants and len(tenants) < count and (found := tree.first(nodes, search)):
        label = found.waiter.leaf.label
        assert isinstance(label, Tenant) and label.name is not None
        tenants.append(label.name)
    return tenants


def tenants_waiting(snapshot: Snapshot, now: int) -> int:
    return len({tenant.name for tenant in wait_tree(snapshot, now).tenants})


def place_in_line(
    snapshot: Snapshot, wait_queue: str, key: str, now: int, among: list[Node] | None = None
) -> int:
    """A waiter's place, from 1, if all were served in their order and turns.

    A tenant's nth waiter goes in the nth round. Waiters with no tenant go by age, in the first.
    ``among`` has the leaves that count, if not all of the wait queue does.
    """
    tree, waiters = wait_tree(snapshot, now), snapshot.ledger.waiters
    rank, own = waiters.waits[key].rank, tree.waiters.get(key)
    priority, ahead = rank[:PRIORITY_WIDTH], 0
    lines: dict[str | None, list[Node]] = {}
    for leaf in leaves_in(tree, wait_queue) if among is None else among:
        label = leaf.label
        assert isinstance(label, Tenant)
        if label.priority == priority:
            lines.setdefault(label.name, []).append(leaf)
        elif label.priority < priority:
            ahead += leaf.tree.count()

    order, rounds = own.leaf.in_turn(own.order) if own else order_of(rank, key), 0
    if own and own.leaf.turns:
        leaves = lines.pop(own.leaf.turns.tenant.name, [own.leaf])
        rounds, order = _count_before(leaves, order), _first_order(leaves)
    by_age = priority + LAST if rounds else order
    ahead += rounds + _count_before(lines.pop(None, []), by_age)
    for leaves in lines.values():
        length = sum(leaf.tree.count() for leaf in leaves)
        ahead += min(length, rounds) + (length > rounds and _first_order(leaves) < order)
    aside = wait_index(snapshot).aside if among is None else {}
    for other, how in aside.items():  # Oversized waiters are not in the tree.
        if how == "oversized" and wait_queue in (wait := waiters.waits[other]).wait_queues:
            ahead += order_of(wait.rank, other) < by_age
    return ahead + 1


def _nodes_of(tree: WaitTree, wait_queue: Constraint | None) -> list[Node]:
    if wait_queue is None:
        return list(tree.roots.values())
    choices = (choice for choice in tree.cluster_choices if choice.kind == wait_queue)
    constraints: list[Constraint] = [wait_queue, *choices]
    return [node for each in constraints for node in tree.nodes.get(each, ())]


def leaves_in(tree: WaitTree, wait_queue: Constraint) -> Iterator[Node]:
    nodes = _nodes_of(tree, wait_queue)
    for node in nodes:  # The list grows meanwhile.
        if node.position is None:
            nodes += node.children.values()
        else:
            yield node


def _first_order(leaves: list[Node]) -> str:
    return min([leaf.in_turn(leaf.tree.order) for leaf in leaves])


def _count_before(leaves: list[Node], order: str) -> int:
    def is_early(leaf: Node, other: str) -> bool:
        return leaf.in_turn(other) < order

    return sum(leaf.tree.count(partial(is_early, leaf)) for leaf in leaves)

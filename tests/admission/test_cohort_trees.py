"""Cohorts below cohorts, as they are built and rearranged."""

from itertools import permutations

import pytest

import distq
from tests.builders import cluster_queue, cohort, in_share, pod


def pods(share, count):
    return [pod(f"{share}{n}", 1, **in_share(share)) for n in range(count)]


def admitted(scheduler, share):
    scheduler.advance(10)
    return sum(name.startswith(share) for name in scheduler.named("scheduled"))


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_tree_lends_the_same_in_whatever_order_it_is_applied(scheduler, order):
    parts = [
        [cohort("left", "top", cpu=(1, 3)), cohort("top", cpu=1)],
        [cohort("right", "top", cpu=(0, None, 1))],
        [*cluster_queue("a", "left", cpu=1), *cluster_queue("b", "right", cpu=3)],
    ]
    for position in order:
        scheduler.apply(*parts[position])
    scheduler.apply(*pods("a", 6))
    assert admitted(scheduler, "a") == 4
    scheduler.apply(cohort("right", "top", cpu=0))
    assert admitted(scheduler, "a") == 5
    assert "Cohort/left is at its borrowing limit" in scheduler["a5"]["message"]


def test_a_cohort_that_moves_takes_its_usage_along(scheduler):
    roots = [cohort("old", cpu=2), cohort("new", cpu=3), cohort("team", "old")]
    queues = {"a": "team", "b": "old", "c": "new"}
    scheduler.apply(*roots, *(o for q, c in queues.items() for o in cluster_queue(q, c, cpu=0)))
    scheduler.apply(*pods("a", 2))
    scheduler.apply(cohort("team", "new"))
    scheduler.apply(*pods("b", 3), *pods("c", 3))
    assert [admitted(scheduler, share) for share in "abc"] == [2, 2, 1]
    scheduler.delete("Cohort/team")
    assert admitted(scheduler, "c") == 3


@pytest.mark.parametrize("mended", ["p", "q", "r"])
def test_a_circle_admits_nothing_until_any_link_is_cut(scheduler, mended):
    scheduler.apply(*cluster_queue("a", "p", cpu=0), *cluster_queue("b", "q", cpu=1))
    scheduler.apply(cohort("p", "q", cpu=1), cohort("q", "r", cpu=1), cohort("r", "p", cpu=1))
    scheduler.apply(*pods("a", 5))
    assert (admitted(scheduler, "a"), scheduler["a0"]["reason"]) == (0, "InvalidQueue")
    scheduler.apply(cohort(mended, cpu=1))
    assert admitted(scheduler, "a") == 4


def test_fair_sharing_divides_between_cohorts_and_then_within_them(scheduler):
    tree = [cohort("top", cpu=12), cohort("left", "top"), cohort("right", "top")]
    queues = {"a": "left", "b": "left", "c": "right"}
    scheduler.apply(
        *tree,
        *(o for q, c in queues.items() for o in cluster_queue(q, c, cpu=0)),
        *(each for share in queues for each in pods(share, 12)),
        settings=distq.Settings(fair_sharing=True),
    )
    assert [admitted(scheduler, share) for share in "abc"] == [3, 3, 6]


def test_a_borrower_reclaims_on_its_cohorts_behalf(scheduler):
    tree = [cohort("left", "top", cpu=2), cohort("right", "top")]
    queues = [
        *cluster_queue("a", "left", cpu=1, reclaim="Any"),
        *cluster_queue("b", "right", cpu=0),
    ]
    scheduler.apply(*tree, *queues, *pods("b", 3))
    scheduler.apply(pod("large", 2, **in_share("a")))
    victims = [f"b{n}" for n in range(3) if scheduler[f"b{n}"]["reason"] == "Preempted"]
    scheduler.delete(*(f"Pod/default/{name}" for name in victims))
    assert (len(victims), scheduler["large"]["state"]) == (2, "scheduled")


def test_pods_count_towards_a_dominant_share_only_where_they_have_a_quota(scheduler):
    scheduler.apply(*cluster_queue("a", cpu=1), *cluster_queue("b", cpu=1, pods=2), *pods("a", 1))
    assert scheduler.report()["shares"]["ClusterQueue/a"]["share"] == 0

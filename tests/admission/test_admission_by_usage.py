"""A share whose LocalQueues are admitted by what they have used."""

import pytest

from tests.builders import cluster_queue, in_share, kueue, pod

HOUR = 3600


def share(cpu, weights=None, **spec):
    scope = {"admissionMode": "UsageBasedAdmissionFairSharing"}
    local = (
        kueue("LocalQueue", name, clusterQueue="s", fairSharing={"weight": weight})
        for name, weight in (weights or {"a": 1, "b": 1}).items()
    )
    return [*cluster_queue("s", cpu=cpu, admissionScope=scope, **spec), *local]


def pods(queue, count, **spec):
    return [pod(f"{queue}{n}", 1, **in_share(queue), **spec) for n in range(count)]


def hold(scheduler, queue, seconds):
    scheduler.apply(pod("past", 1, **in_share(queue)))
    scheduler.advance(seconds)
    scheduler.delete("Pod/default/past")


@pytest.mark.parametrize("strategy", ["BestEffortFIFO", "StrictFIFO"])
def test_the_queue_that_has_used_less_goes_before_age_and_priority(scheduler, strategy):
    scheduler.apply(*share(1, queueingStrategy=strategy), *pods("a", 3, priority=9))
    scheduler.apply(*pods("b", 3))
    scheduler.advance(600)
    for ending, following, seconds in [("a0", "b0", 400), ("b0", "b1", 400), ("b1", "a1", 0)]:
        scheduler.delete(f"Pod/default/{ending}")
        assert scheduler.named("scheduled") == {following}
        scheduler.advance(seconds)


def test_free_room_is_divided_by_weight(scheduler):
    scheduler.apply(*share(8, {"a": 1, "b": 3}), *pods("a", 8), *pods("b", 8))
    assert sum(name[0] == "a" for name in scheduler.named("scheduled")) == 2


@pytest.mark.parametrize(("hours", "first"), [(1, "b0"), (3, "a0")])
def test_usage_counts_half_for_each_hour_of_its_age(scheduler, hours, first):
    scheduler.apply(*share(1))
    hold(scheduler, "a", 400)
    scheduler.advance(hours * HOUR)
    hold(scheduler, "b", 100)
    scheduler.apply(*pods("a", 1), *pods("b", 1))
    assert scheduler.named("scheduled") == {first}

import pytest

import distq
from distq.store.requests import Commit
from tests.builders import (
    COSCHEDULING,
    binding,
    crp,
    gang,
    in_gang,
    karmada_cluster,
    managed_cluster,
    member,
    ocm_hub,
    placement,
    pod,
    pod_group,
    priority_class,
    throttle,
)
from tests.support import just_before


def keys(*names):
    return [f"Pod/default/{name}" for name in names]


def test_members_wait_for_their_group_and_for_each_other_and_hold_nothing(scheduler):
    group, a, b = gang("g", 2)
    scheduler.apply(throttle(pods=5), a)
    assert (scheduler["g0"]["state"], scheduler["g0"]["reason"]) == ("waiting", "PodGroupNotFound")
    scheduler.apply(group)
    assert scheduler["g0"]["message"] == "PodGroup/default/g has 1 of its 2 members"
    assert scheduler.used() == {}
    scheduler.apply(b)
    assert (scheduler.named("scheduled"), scheduler.depth) == ({"g0", "g1"}, {})


def test_each_api_group_has_its_own_members(scheduler):
    label = {"scheduling.x-k8s.io/pod-group": "g"}
    scheduler.apply(
        pod_group("g", 2, group=COSCHEDULING), pod("a", labels=label), pod("other", **in_gang("g"))
    )
    assert scheduler.named("scheduled") == set()
    scheduler.apply(pod("b", labels=label))
    assert scheduler.named("scheduled") == {"a", "b"}
    assert distq.delete(scheduler.client, "PodGroup/default/g") == ["PodGroup/default/g"]
    assert distq.delete(scheduler.client, "PodGroup/default/g") == []


def test_two_gangs_with_room_for_one(scheduler):
    first, second = gang("a", 6), gang("b", 6)
    scheduler.apply(
        throttle(pods=8), *(m for pair in zip(first, second, strict=True) for m in pair)
    )
    assert scheduler.named("scheduled") == {f"a{n}" for n in range(6)}
    assert (len(scheduler.named("throttled")), scheduler.used()) == (6, {"pods": "6"})
    scheduler.delete(*keys("a0", "a1", "a2"))
    assert scheduler.used() == {"pods": "3"}
    scheduler.delete(*keys("a3"))
    assert scheduler.used() == {"pods": "8"}


def test_spare_members_do_not_hold_a_gang_back_and_latecomers_go_alone(scheduler):
    scheduler.apply(
        throttle(cpu=3), pod("huge", 9, **in_gang("g"), priority=1), *gang("g", 4, least=2, cpu=1)
    )
    assert scheduler.named("scheduled") == {"g0", "g1", "g2"}
    scheduler.delete(*keys("g0", "g1", "huge"))
    scheduler.delete(*keys("g2"))
    scheduler.apply(pod("late", 1, **in_gang("g")))
    assert scheduler.named("scheduled") == {"g3", "late"}


def test_a_gang_whose_members_are_all_gone_starts_afresh(scheduler):
    scheduler.apply(*gang("g", 2))
    scheduler.apply(
        pod("g0", phase="Succeeded", **in_gang("g")), pod("g1", phase="Failed", **in_gang("g"))
    )
    scheduler.apply(pod("again", **in_gang("g")))
    assert scheduler.named("waiting") == {"again"}


def test_running_members_count_towards_the_minimum(scheduler):
    scheduler.apply(
        pod_group("g", 3), pod("runs", nodeName="n", **in_gang("g")), pod("a", **in_gang("g"))
    )
    assert scheduler.named("waiting") == {"a"}
    scheduler.apply(pod("b", **in_gang("g")))
    assert scheduler.named("scheduled") == {"runs", "a", "b"}


def test_any_kind_can_be_a_member_and_one_that_cannot_be_placed_holds_all(scheduler):
    scheduler.apply(
        *ocm_hub("x"),
        member("m"),
        karmada_cluster("k", 1),
        pod_group("g", 4),
        pod("p", **in_gang("g")),
        crp("f", **in_gang("g")),
        binding("b", 2, **in_gang("g")),
        placement("o", match={"gpu": "y"}, **in_gang("g")),
    )
    assert (scheduler.named("unschedulable"), scheduler.named("waiting")) == (
        {"o", "b"},
        {"p", "f"},
    )
    assert scheduler["f"]["clusters"] == []
    scheduler.apply(managed_cluster("x", labels={"gpu": "y"}))
    scheduler.advance(1)
    assert scheduler.named("unschedulable") == {"b"}
    scheduler.apply(karmada_cluster("k", 2))
    assert scheduler.named("scheduled") == {"o", "b", "p", "f"}


def test_members_share_the_clusters_room_with_each_other(scheduler):
    members = (binding(name, 3, **in_gang("g")) for name in "ab")
    scheduler.apply(karmada_cluster("k", 5), pod_group("g", 2), *members)
    assert scheduler.named("scheduled") == set()


@pytest.mark.parametrize("size", [1, 2])
def test_members_say_when_their_gang_has_timed_out_and_it_may_still_start(scheduler, size):
    scheduler.apply(
        throttle(pods=1), *gang("g", size)[1:], pod_group("g", 2, scheduleTimeoutSeconds=60)
    )
    scheduler.advance(59)
    assert scheduler["g0"]["reason"] != "Timeout"
    scheduler.advance(1)
    assert (scheduler["g0"]["reason"], "timed out" in scheduler["g0"]["message"]) == (
        "Timeout",
        True,
    )
    scheduler.apply(throttle(pods=2), *gang("g", 2)[1:])
    assert scheduler.named("scheduled") == {"g0", "g1"}


def test_a_member_that_leaves_in_mid_cycle_stops_the_whole_commit(scheduler):
    scheduler.store(throttle(pods=9), *gang("g", 3))
    with just_before(scheduler.client, Commit, lambda: scheduler.remove(*keys("g2"))):
        scheduler.worker.step()
    scheduler.settle()
    assert (scheduler.named("waiting"), scheduler.used()) == ({"g0", "g1"}, {})


def test_a_gang_takes_its_turn_by_priority_and_file_order(scheduler):
    urgent = [pod_group("u", 2, priorityClassName="top"), *gang("u", 2)[1:]]
    scheduler.apply(
        throttle(pods=5),
        pod("first"),
        *gang("g", 2),
        pod("last"),
        *urgent,
        priority_class("top", 9),
    )
    assert scheduler.named("throttled") == {"last"}


def test_explain_without_redis_judges_the_whole_gang():
    def state(*objects):
        return distq.explain(objects, "Pod/g0").to_dict()["state"]

    assert state(*gang("g", 2)) == "scheduled"
    assert state(*gang("g", 2), throttle(pods=1)) == "throttled"
    assert state(*gang("g", 1, least=2)) == "waiting"


def test_a_gang_of_a_thousand_is_one_commit(scheduler):
    scheduler.apply(throttle(pods=999), *gang("g", 1000))
    assert scheduler.used() == {}
    scheduler.apply(throttle(pods=1000))
    assert (scheduler.used(), scheduler.cycles) == ({"pods": "1000"}, 2)


def test_a_gang_starts_with_whichever_of_its_members_fit_the_freed_room(scheduler):
    scheduler.apply(throttle(cpu=6), pod("holder", 4), pod("leaves", 2), pod("ahead", 6))
    sizes = {"big": 5, "small-1": 1, "small-2": 1}
    scheduler.apply(
        pod_group("g", 2), *(pod(name, cpu, **in_gang("g")) for name, cpu in sizes.items())
    )
    scheduler.delete(*keys("leaves"))
    assert scheduler.named("scheduled") == {"holder", "small-1", "small-2"}

from contextlib import suppress

import pytest

import distq
from tests.builders import (
    DUPLICATED,
    binding,
    crp,
    karmada_cluster,
    member,
    namespace,
    ocm_hub,
    placement,
    placement_decision,
    pod,
    priority_class,
    threshold,
    throttle,
)


def asking(cpu):
    return {"distq/requests": f"cpu={cpu}"}


def test_kube_throttlers_story(scheduler):
    scheduler.apply(throttle(pods=5, cpu="200m", memory="1Gi"), pod("pod1", "200m"))
    scheduler.apply(pod("pod2", "300m"))
    scheduler.apply(pod("pod1m", requests={"memory": "512Mi"}))
    assert scheduler.named("scheduled") == {"pod1", "pod1m"}
    assert scheduler["pod2"]["reason"] == "pod-requests-exceeds-threshold"
    scheduler.apply(throttle(pods=5, cpu="700m", memory="1Gi"))
    scheduler.apply(pod("pod3", "300m"))
    assert scheduler.named("throttled") == {"pod3"}
    assert scheduler["pod3"]["reason"] == "insufficient"
    assert scheduler.used() == {"pods": "3", "cpu": "500m", "memory": "512Mi"}


@pytest.mark.parametrize("ending", ["delete", "Succeeded", "Failed", "replace"])
def test_freed_quota_admits_the_best_waiter_at_once_and_wakes_no_other(scheduler, ending):
    scheduler.apply(throttle(pods=1), pod("first", uid="1"))
    scheduler.apply(*(pod(f"low-{n}") for n in range(5)))
    scheduler.apply(pod("high", priority=5), pod("high-but-later", priority=5))
    before = scheduler.cycles
    if ending == "delete":
        scheduler.delete("Pod/default/first")
    else:
        scheduler.apply(
            pod("first", uid="2") if ending == "replace" else pod("first", phase=ending)
        )
    assert scheduler.named("scheduled") == {"high"}
    assert scheduler.cycles - before == 1 + (ending == "replace")


def test_freed_room_is_shared_among_the_waiters_that_fit(scheduler):
    scheduler.apply(throttle(cpu=4), pod("holder", 4))
    scheduler.apply(pod("never", 5), pod("three", 3), pod("two", 2), pod("one", 1))
    scheduler.delete("Pod/default/holder")
    assert scheduler.named("scheduled") == {"three", "one"}


def test_a_waiter_needs_room_in_all_its_throttles_and_holds_none_meanwhile(scheduler):
    a, b = {"a": "y"}, {"b": "y"}
    scheduler.apply(throttle("a", match=a, pods=1), throttle("b", match=b, pods=1))
    scheduler.apply(pod("in-a", labels=a), pod("in-b", labels=b), pod("both", labels=a | b))
    scheduler.delete("Pod/default/in-a")
    assert (scheduler.named("throttled"), scheduler.used("Throttle/default/a")) == ({"both"}, {})
    scheduler.delete("Pod/default/in-b")
    assert scheduler.named("scheduled") == {"both"}


def test_lines_that_open_together_are_served_by_rank(scheduler):
    a, b = {"a": "y"}, {"b": "y"}
    scheduler.apply(throttle("a", match=a, pods=1), pod("holder", labels=a | b))
    scheduler.apply(pod("low", labels=a | b))
    scheduler.apply(throttle("b", match=b, pods=1), pod("high", labels=b, priority=1))
    scheduler.delete("Pod/default/holder")
    assert scheduler.named("scheduled") == {"high"}


def test_a_waiter_that_leaves_passes_its_turn_on(scheduler):
    scheduler.apply(throttle(pods=1), pod("a"), pod("b"), pod("c"))
    scheduler.remove("Pod/default/a")
    scheduler.delete("Pod/default/b")
    assert scheduler.named("scheduled") == {"c"}


def test_a_waiter_that_fails_passes_its_turn_on_and_keeps_its_age(scheduler):
    broken = set()

    @distq.cluster_filter("Flaky")
    def flaky(workload, clusters):
        return 1 / (workload.name not in broken)

    scheduler.apply(*ocm_hub("x"), throttle(pods=1), *map(placement, "abcd"))
    broken.add("b")
    scheduler.delete("Placement/default/a")
    assert scheduler.named("scheduled") == {"c"}
    broken.clear()
    scheduler.advance(1)
    scheduler.delete("Placement/default/c")
    assert scheduler.named("scheduled") == {"b"}


def test_a_waiter_that_kills_its_workers_dies_alone_and_passes_its_turn_on(scheduler):
    poison = set()

    @distq.cluster_filter("Poison")
    def kill(workload, clusters):
        if workload.name in poison:
            raise SystemExit
        return True

    scheduler.apply(*ocm_hub("x"), throttle(pods=1), *map(placement, "abc"))
    poison.add("b")
    scheduler.remove("Placement/default/a")
    for _ in range(12):
        with suppress(SystemExit):
            scheduler.new_worker().step()
        scheduler.tick(30)
    assert (scheduler.named("scheduled"), scheduler["b"]["reason"]) == ({"c"}, "Dead")


def test_a_line_too_long_for_one_script_is_still_served_in_order(scheduler):
    scheduler.apply(throttle(pods=0), *(pod(f"old-{n:03}") for n in range(400)))
    scheduler.store(throttle(pods=380))
    scheduler.apply(pod("newcomer"))
    assert scheduler.named("scheduled") == {f"old-{n:03}" for n in range(380)}


def test_what_runs_is_charged_first_and_lowering_evicts_nothing(scheduler):
    scheduler.apply(pod("new", 1, priority=9), throttle(cpu=2), pod("old", 2, nodeName="n"))
    assert scheduler.named("throttled") == {"new"}
    scheduler.apply(throttle(cpu=1))
    assert (scheduler.named("scheduled"), scheduler.used()["cpu"]) == ({"old"}, "2")


def test_existing_decisions_are_charged_before_anything_is_admitted(scheduler):
    scheduler.apply(
        *ocm_hub("x", "y"),
        throttle(pods=2),
        pod("new", priority=9),
        placement("old"),
        placement_decision("old", "x", "y"),
    )
    assert (scheduler.named("scheduled"), scheduler.named("throttled")) == ({"old"}, {"new"})


def test_a_new_throttle_counts_what_was_admitted_before_it(scheduler):
    scheduler.apply(pod("a"), pod("b"))
    scheduler.store(throttle(pods=2), pod("c"))
    assert scheduler.used() == {"pods": "2"}
    scheduler.settle()
    assert scheduler.named("throttled") == {"c"}


def test_a_changed_selector_or_namespace_recounts(scheduler):
    scheduler.apply(throttle(namespaces={"team": "a"}, pods=1), pod("a"), pod("b"))
    scheduler.apply(namespace("default", team="a"), pod("c"))
    assert (scheduler.used("ClusterThrottle/t"), scheduler.named("throttled")) == (
        {"pods": "2"},
        {"c"},
    )
    scheduler.apply(throttle(namespaces={"team": "b"}, pods=1))
    assert (scheduler.used("ClusterThrottle/t"), scheduler.named("throttled")) == ({}, set())


def test_deleting_a_throttle_frees_its_waiters_and_its_successor_counts_anew(scheduler):
    scheduler.apply(throttle(pods=1), pod("a"), pod("b"))
    scheduler.delete("Throttle/default/t")
    scheduler.apply(throttle(pods=1))
    assert (scheduler.named("scheduled"), scheduler.used()) == ({"a", "b"}, {"pods": "2"})


def test_relabelling_moves_the_charge(scheduler):
    scheduler.apply(throttle(match={"in": "y"}, pods=1), pod("a"))
    scheduler.apply(pod("b", labels={"in": "y"}, priority=9), pod("a", labels={"in": "y"}))
    assert scheduler.named("throttled") == {"b"}
    scheduler.apply(pod("a"))
    assert scheduler.named("throttled") == set()


def test_an_override_opens_and_closes_on_time(scheduler):
    window = {"begin": "2026-01-01T00:01:00Z", "end": "2026-01-01T00:02:00Z"}
    scheduler.apply(throttle(pods=1, overrides=[window | {"threshold": threshold(pods=3)}]))
    scheduler.apply(pod("a"), pod("b"))
    scheduler.advance(59.999)
    assert scheduler.named("throttled") == {"b"}
    scheduler.advance(0.001)
    assert scheduler.named("throttled") == set()
    scheduler.clock.advance(60.001)  # No leader has fired since, and the commit still knows.
    scheduler.store(pod("c"))
    scheduler.worker.step()
    assert scheduler.named("throttled") == {"c"}


def test_amounts_beyond_a_double_are_exact_in_the_ledger(scheduler):
    def sized(name, size):
        return pod(name, requests={"memory": str(size)})

    scheduler.apply(throttle(memory=str(10**21)), sized("most", 10**21 - 1), sized("two", 2))
    scheduler.apply(sized("one", 1))
    assert scheduler.named("throttled") == {"two"}
    scheduler.delete("Pod/default/most")
    assert scheduler.used() == {"pods": "2", "memory": "3"}


def test_an_exact_fit_waits_only_with_throttled_on_equal(scheduler):
    scheduler.apply(throttle(cpu=2), pod("a", 2), settings=distq.Settings(throttled_on_equal=True))
    assert scheduler["a"]["reason"] == "insufficient"
    scheduler.apply(settings=distq.Settings())
    scheduler.advance(1)
    assert scheduler.named("scheduled") == {"a"}


def test_settings_say_whose_pods_count(scheduler):
    pods = pod("theirs", nodeName="n"), pod("waits"), pod("ours", schedulerName="mine")
    scheduler.apply(throttle(pods=1), *pods, settings=distq.Settings(scheduler_names=["mine"]))
    assert list(scheduler.report()["workloads"]) == ["Pod/default/ours"]
    scheduler.apply(settings=distq.Settings())
    assert (scheduler.used(), scheduler.named("throttled")) == ({"pods": "2"}, {"waits"})


def test_one_throttle_counts_the_replicas_of_every_kind(scheduler):
    scheduler.apply(
        *ocm_hub("a", "b"),
        *map(member, "cde"),
        *map(karmada_cluster, "fg"),
        throttle(namespaces={}, cpu=100),
        throttle(cpu=100),
        placement("two", annotations=asking(1)),
        crp("three", annotations=asking(2)),
        binding("eight", 4, cpu=3, scheduling=DUPLICATED),
    )
    assert scheduler.used("ClusterThrottle/t") == {"pods": "13", "cpu": "32"}
    assert scheduler.used() == {
        "pods": "10",
        "cpu": "26",
    }  # A Throttle sees no cluster-scoped workload.


def test_rescheduling_pays_the_difference_or_the_old_decision_stands(scheduler):
    scheduler.apply(karmada_cluster("x"), throttle(cpu=5), binding("web", 3), pod("other", 1))
    scheduler.apply(binding("web", 4))
    assert scheduler["web"]["replicas"] == {"x": 4}
    scheduler.apply(binding("web", 5))
    assert (scheduler["web"]["state"], scheduler["web"]["replicas"]) == ("throttled", {"x": 4})
    scheduler.delete("Pod/default/other")
    assert (scheduler["web"]["state"], scheduler["web"]["replicas"]) == ("scheduled", {"x": 5})


def test_a_waiter_asks_again_when_its_placement_shrinks(scheduler):
    scheduler.apply(*ocm_hub("x", "y"), throttle(pods=1), placement("all"))
    assert scheduler.named("throttled") == {"all"}
    scheduler.delete("ManagedCluster/y")
    assert scheduler["all"]["clusters"] == ["x"]


@pytest.mark.parametrize(
    "urgent",
    [
        {"priority": 5},
        {"priorityClassName": "five"},
        {"priorityClassName": "system-node-critical"},
        {"annotations": {"distq/priority": "5"}, "priority": 0},
        {"annotations": {"distq/priority": "five"}},
    ],
)
def test_priority_comes_from_the_field_the_class_or_the_annotation(scheduler, urgent):
    classes = priority_class("five", 5), priority_class("usual", 4, globalDefault=True)
    scheduler.apply(
        throttle(pods=2), pod("three", priority=3), pod("usual"), pod("top", **urgent), *classes
    )
    assert scheduler.named("throttled") == {"three"}
    scheduler.apply(throttle(pods=0), pod("usual-2"), pod("top-2", **urgent))
    scheduler.apply(throttle(pods=3))
    assert scheduler.named("throttled") == {"three", "usual-2"}


def test_a_missing_class_or_a_malformed_throttle_is_reported_until_it_is_mended(scheduler):
    scheduler.apply(
        throttle(match={"not a key": "x"}), pod("a"), pod("b", priorityClassName="gold")
    )
    assert "Throttle/default/t" in scheduler["a"]["message"]
    assert (scheduler.named("misconfigured"), "'gold'" in scheduler["b"]["message"]) == (
        {"a", "b"},
        True,
    )
    scheduler.apply(throttle(), priority_class("gold", 1))
    assert scheduler.named("scheduled") == {"a", "b"}

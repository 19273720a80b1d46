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


def test_kube_throttlers_story(hub):
    hub.apply(throttle(pods=5, cpu="200m", memory="1Gi"), pod("pod1", "200m"))
    hub.apply(pod("pod2", "300m"))
    hub.apply(pod("pod1m", requests={"memory": "512Mi"}))
    assert hub.named("scheduled") == {"pod1", "pod1m"}
    assert hub["pod2"]["reason"] == "pod-requests-exceeds-threshold"
    hub.apply(throttle(pods=5, cpu="700m", memory="1Gi"))
    hub.apply(pod("pod3", "300m"))
    assert hub.named("throttled") == {"pod3"}
    assert hub["pod3"]["reason"] == "insufficient"
    assert hub.used() == {"pods": "3", "cpu": "500m", "memory": "512Mi"}


@pytest.mark.parametrize("ending", ["delete", "Succeeded", "Failed", "replace"])
def test_freed_quota_admits_the_best_waiter_at_once_and_wakes_no_other(hub, ending):
    hub.apply(throttle(pods=1), pod("first", uid="1"))
    hub.apply(*(pod(f"low-{n}") for n in range(5)))
    hub.apply(pod("high", priority=5), pod("high-but-later", priority=5))
    before = hub.cycles
    if ending == "delete":
        hub.delete("Pod/default/first")
    else:
        hub.apply(pod("first", uid="2") if ending == "replace" else pod("first", phase=ending))
    assert hub.named("scheduled") == {"high"}
    assert hub.cycles - before == 1 + (ending == "replace")


def test_freed_room_is_shared_among_the_waiters_that_fit(hub):
    hub.apply(throttle(cpu=4), pod("holder", 4))
    hub.apply(pod("never", 5), pod("three", 3), pod("two", 2), pod("one", 1))
    hub.delete("Pod/default/holder")
    assert hub.named("scheduled") == {"three", "one"}


def test_a_waiter_needs_room_in_all_its_throttles_and_holds_none_meanwhile(hub):
    a, b = {"a": "y"}, {"b": "y"}
    hub.apply(throttle("a", match=a, pods=1), throttle("b", match=b, pods=1))
    hub.apply(pod("in-a", labels=a), pod("in-b", labels=b), pod("both", labels=a | b))
    hub.delete("Pod/default/in-a")
    assert (hub.named("throttled"), hub.used("Throttle/default/a")) == ({"both"}, {})
    hub.delete("Pod/default/in-b")
    assert hub.named("scheduled") == {"both"}


def test_lines_that_open_together_are_served_by_rank(hub):
    a, b = {"a": "y"}, {"b": "y"}
    hub.apply(throttle("a", match=a, pods=1), pod("holder", labels=a | b))
    hub.apply(pod("low", labels=a | b))
    hub.apply(throttle("b", match=b, pods=1), pod("high", labels=b, priority=1))
    hub.delete("Pod/default/holder")
    assert hub.named("scheduled") == {"high"}


def test_a_waiter_that_leaves_passes_its_turn_on(hub):
    hub.apply(throttle(pods=1), pod("a"), pod("b"), pod("c"))
    hub.remove("Pod/default/a")
    hub.delete("Pod/default/b")
    assert hub.named("scheduled") == {"c"}


def test_a_waiter_that_fails_passes_its_turn_on_and_keeps_its_age(hub):
    broken = set()

    @distq.cluster_filter("Flaky")
    def flaky(workload, clusters):
        return 1 / (workload.name not in broken)

    hub.apply(*ocm_hub("x"), throttle(pods=1), *map(placement, "abcd"))
    broken.add("b")
    hub.delete("Placement/default/a")
    assert hub.named("scheduled") == {"c"}
    broken.clear()
    hub.advance(1)
    hub.delete("Placement/default/c")
    assert hub.named("scheduled") == {"b"}


def test_a_waiter_that_kills_its_workers_dies_alone_and_passes_its_turn_on(hub):
    poison = set()

    @distq.cluster_filter("Poison")
    def kill(workload, clusters):
        if workload.name in poison:
            raise SystemExit
        return True

    hub.apply(*ocm_hub("x"), throttle(pods=1), *map(placement, "abc"))
    poison.add("b")
    hub.remove("Placement/default/a")
    for _ in range(12):
        with suppress(SystemExit):
            hub.new_worker().step()
        hub.tick(30)
    assert (hub.named("scheduled"), hub["b"]["reason"]) == ({"c"}, "Dead")


def test_a_line_too_long_for_one_script_is_still_served_in_order(hub):
    hub.apply(throttle(pods=0), *(pod(f"old-{n:03}") for n in range(400)))
    hub.store(throttle(pods=380))
    hub.apply(pod("newcomer"))
    assert hub.named("scheduled") == {f"old-{n:03}" for n in range(380)}


def test_what_runs_is_charged_first_and_lowering_evicts_nothing(hub):
    hub.apply(pod("new", 1, priority=9), throttle(cpu=2), pod("old", 2, nodeName="n"))
    assert hub.named("throttled") == {"new"}
    hub.apply(throttle(cpu=1))
    assert (hub.named("scheduled"), hub.used()["cpu"]) == ({"old"}, "2")


def test_existing_decisions_are_charged_before_anything_is_admitted(hub):
    hub.apply(
        *ocm_hub("x", "y"),
        throttle(pods=2),
        pod("new", priority=9),
        placement("old"),
        placement_decision("old", "x", "y"),
    )
    assert (hub.named("scheduled"), hub.named("throttled")) == ({"old"}, {"new"})


def test_a_new_throttle_counts_what_was_admitted_before_it(hub):
    hub.apply(pod("a"), pod("b"))
    hub.store(throttle(pods=2), pod("c"))
    assert hub.used() == {"pods": "2"}
    hub.settle()
    assert hub.named("throttled") == {"c"}


def test_a_changed_selector_or_namespace_recounts(hub):
    hub.apply(throttle(namespaces={"team": "a"}, pods=1), pod("a"), pod("b"))
    hub.apply(namespace("default", team="a"), pod("c"))
    assert (hub.used("ClusterThrottle/t"), hub.named("throttled")) == ({"pods": "2"}, {"c"})
    hub.apply(throttle(namespaces={"team": "b"}, pods=1))
    assert (hub.used("ClusterThrottle/t"), hub.named("throttled")) == ({}, set())


def test_deleting_a_throttle_frees_its_waiters_and_its_successor_counts_anew(hub):
    hub.apply(throttle(pods=1), pod("a"), pod("b"))
    hub.delete("Throttle/default/t")
    hub.apply(throttle(pods=1))
    assert (hub.named("scheduled"), hub.used()) == ({"a", "b"}, {"pods": "2"})


def test_relabelling_moves_the_charge(hub):
    hub.apply(throttle(match={"in": "y"}, pods=1), pod("a"))
    hub.apply(pod("b", labels={"in": "y"}, priority=9), pod("a", labels={"in": "y"}))
    assert hub.named("throttled") == {"b"}
    hub.apply(pod("a"))
    assert hub.named("throttled") == set()


def test_an_override_opens_and_closes_on_time(hub):
    window = {"begin": "2026-01-01T00:01:00Z", "end": "2026-01-01T00:02:00Z"}
    hub.apply(throttle(pods=1, overrides=[window | {"threshold": threshold(pods=3)}]))
    hub.apply(pod("a"), pod("b"))
    hub.advance(59.999)
    assert hub.named("throttled") == {"b"}
    hub.advance(0.001)
    assert hub.named("throttled") == set()
    hub.clock.advance(60.001)  # No leader has fired since, and the commit still knows.
    hub.store(pod("c"))
    hub.worker.step()
    assert hub.named("throttled") == {"c"}


def test_amounts_beyond_a_double_are_exact_in_the_ledger(hub):
    def sized(name, size):
        return pod(name, requests={"memory": str(size)})

    hub.apply(throttle(memory=str(10**21)), sized("most", 10**21 - 1), sized("two", 2))
    hub.apply(sized("one", 1))
    assert hub.named("throttled") == {"two"}
    hub.delete("Pod/default/most")
    assert hub.used() == {"pods": "2", "memory": "3"}


def test_an_exact_fit_waits_only_with_throttled_on_equal(hub):
    hub.apply(throttle(cpu=2), pod("a", 2), settings=distq.Settings(throttled_on_equal=True))
    assert hub["a"]["reason"] == "insufficient"
    hub.apply(settings=distq.Settings())
    hub.advance(1)
    assert hub.named("scheduled") == {"a"}


def test_settings_say_whose_pods_count(hub):
    pods = pod("theirs", nodeName="n"), pod("waits"), pod("ours", schedulerName="mine")
    hub.apply(throttle(pods=1), *pods, settings=distq.Settings(scheduler_names=["mine"]))
    assert list(hub.report()["workloads"]) == ["Pod/default/ours"]
    hub.apply(settings=distq.Settings())
    assert (hub.used(), hub.named("throttled")) == ({"pods": "2"}, {"waits"})


def test_one_throttle_counts_the_replicas_of_every_kind(hub):
    hub.apply(
        *ocm_hub("a", "b"),
        *map(member, "cde"),
        *map(karmada_cluster, "fg"),
        throttle(namespaces={}, cpu=100),
        throttle(cpu=100),
        placement("two", annotations=asking(1)),
        crp("three", annotations=asking(2)),
        binding("eight", 4, cpu=3, scheduling=DUPLICATED),
    )
    assert hub.used("ClusterThrottle/t") == {"pods": "13", "cpu": "32"}
    assert hub.used() == {"pods": "10", "cpu": "26"}  # A Throttle sees no cluster-scoped workload.


def test_rescheduling_pays_the_difference_or_the_old_decision_stands(hub):
    hub.apply(karmada_cluster("x"), throttle(cpu=5), binding("web", 3), pod("other", 1))
    hub.apply(binding("web", 4))
    assert hub["web"]["replicas"] == {"x": 4}
    hub.apply(binding("web", 5))
    assert (hub["web"]["state"], hub["web"]["replicas"]) == ("throttled", {"x": 4})
    hub.delete("Pod/default/other")
    assert (hub["web"]["state"], hub["web"]["replicas"]) == ("scheduled", {"x": 5})


def test_a_waiter_asks_again_when_its_placement_shrinks(hub):
    hub.apply(*ocm_hub("x", "y"), throttle(pods=1), placement("all"))
    assert hub.named("throttled") == {"all"}
    hub.delete("ManagedCluster/y")
    assert hub["all"]["clusters"] == ["x"]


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
def test_priority_comes_from_the_field_the_class_or_the_annotation(hub, urgent):
    classes = priority_class("five", 5), priority_class("usual", 4, globalDefault=True)
    hub.apply(
        throttle(pods=2), pod("three", priority=3), pod("usual"), pod("top", **urgent), *classes
    )
    assert hub.named("throttled") == {"three"}
    hub.apply(throttle(pods=0), pod("usual-2"), pod("top-2", **urgent))
    hub.apply(throttle(pods=3))
    assert hub.named("throttled") == {"three", "usual-2"}


def test_a_missing_class_or_a_malformed_throttle_is_reported_until_it_is_mended(hub):
    hub.apply(throttle(match={"not a key": "x"}), pod("a"), pod("b", priorityClassName="gold"))
    assert "Throttle/default/t" in hub["a"]["message"]
    assert (hub.named("misconfigured"), "'gold'" in hub["b"]["message"]) == ({"a", "b"}, True)
    hub.apply(throttle(), priority_class("gold", 1))
    assert hub.named("scheduled") == {"a", "b"}

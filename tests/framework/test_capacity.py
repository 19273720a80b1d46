import pytest

import distq
from distq.store.requests import Commit, ReadChanges
from tests.builders import (
    DUPLICATED,
    STATIC,
    binding,
    crp,
    karmada_cluster,
    managed_cluster,
    member,
    ocm_hub,
    placement,
    pod,
    throttle,
)
from tests.support import just_before, race

TWO_CPUS = {"distq/requests": "cpu=2"}


def test_room_for_one_goes_to_one_and_is_not_counted_twice(scheduler):
    scheduler.store(karmada_cluster("x", 4), binding("a", 4), binding("b", 4))
    race(scheduler)
    assert (scheduler.named("scheduled"), scheduler.named("unschedulable")) == ({"b"}, {"a"})
    scheduler.apply(karmada_cluster("x", 7))  # Larger, but it does not show the winner yet.
    assert scheduler.named("unschedulable") == {"a"}
    scheduler.apply(karmada_cluster("x", 8, used=4))
    assert scheduler.named("scheduled") == {"a", "b"}


def test_the_loser_of_a_race_goes_elsewhere(scheduler):
    packed = {"replicaDivisionPreference": "Aggregated"}
    scheduler.store(karmada_cluster("x", 5), karmada_cluster("y", 4))
    scheduler.store(binding("a", 4, scheduling=packed), binding("b", 4, scheduling=packed))
    race(scheduler)
    assert (scheduler["a"]["replicas"], scheduler["b"]["replicas"]) == ({"y": 4}, {"x": 4})


def test_a_status_takes_over_only_as_much_as_it_shows(scheduler):
    scheduler.apply(karmada_cluster("x", 6), binding("a", 4))
    scheduler.apply(karmada_cluster("x", 6, used=1), binding("three", 3), binding("two", 2))
    assert scheduler.named("scheduled") == {"a", "two"}


def test_a_reservation_ends_after_the_lag_even_on_a_quiet_cluster(scheduler):
    scheduler.apply(
        karmada_cluster("x", 4),
        binding("a", 4),
        binding("b", 4),
        settings=distq.Settings(status_lag=20),
    )
    scheduler.advance(19)
    scheduler.apply(karmada_cluster("x", 5))
    assert scheduler.named("unschedulable") == {"b"}
    assert scheduler.explain("ResourceBinding/default/b")["reservations"] == {
        "Cluster/x": {
            "reserved": {"cpu": "4", "pods": "4"},
            "holders": ["ResourceBinding/default/a"],
            "endsInSeconds": 1,
        }
    }
    scheduler.advance(2)
    assert scheduler.named("unschedulable") == set()


def test_a_status_takes_over_more_reservations_than_one_script_can(scheduler):
    scheduler.apply(
        karmada_cluster("x", 350), *(binding(f"b{n}", 1) for n in range(350)), binding("last", 50)
    )
    scheduler.apply(karmada_cluster("x", 400, used=350))
    assert scheduler["last"]["replicas"] == {"x": 50}


@pytest.mark.parametrize("scheduling", [DUPLICATED, STATIC])
def test_bindings_that_ignore_capacity_are_charged_but_never_refused(scheduler, scheduling):
    scheduler.apply(
        karmada_cluster("x", 4), binding("blind", 9, scheduling=scheduling), binding("heeds", 1)
    )
    assert (scheduler["blind"]["replicas"], scheduler.named("unschedulable")) == (
        {"x": 9},
        {"heeds"},
    )
    scheduler.apply(binding("blind", 3, scheduling=scheduling))
    assert scheduler.named("unschedulable") == set()


def test_freed_capacity_goes_to_the_best_waiter_that_fits_before_any_newcomer(scheduler):
    def ranked(name, replicas, priority):
        return binding(name, replicas, schedulePriority={"priority": priority})

    scheduler.apply(karmada_cluster("x", 4), binding("holder", 4))
    scheduler.apply(ranked("too-big", 5, 9), ranked("low", 4, 1))
    scheduler.apply(ranked("high", 4, 2))
    scheduler.store(binding("newcomer", 1))
    newcomers = scheduler.new_worker()
    with just_before(
        scheduler.client, ReadChanges, lambda: scheduler.remove("ResourceBinding/default/holder")
    ):
        newcomers.step()
    scheduler.settle()
    assert scheduler.named("scheduled") == {"high"}


def test_room_that_is_freed_in_mid_cycle_is_not_missed(scheduler):
    scheduler.apply(karmada_cluster("x", 4), binding("a", 4))
    scheduler.store(binding("b", 4))
    with just_before(
        scheduler.client, Commit, lambda: scheduler.remove("ResourceBinding/default/a")
    ):
        scheduler.worker.step()
    while scheduler.worker.step():  # No leader is needed for this.
        pass
    assert scheduler.named("scheduled") == {"b"}


def test_a_waiter_needs_quota_and_capacity_together(scheduler):
    scheduler.apply(karmada_cluster("x", 1), throttle(cpu=2), pod("holder", 1), binding("web", 2))
    scheduler.apply(karmada_cluster("x", 2))
    assert scheduler["web"]["state"] == "throttled"
    scheduler.apply(karmada_cluster("x", 1))
    scheduler.delete("Pod/default/holder")
    assert (scheduler["web"]["state"], scheduler.used()) == ("unschedulable", {})
    scheduler.apply(karmada_cluster("x", 2))
    assert scheduler["web"]["state"] == "scheduled"


@pytest.mark.parametrize("profile", ["ocm", "fleet"])
def test_placements_with_requests_hold_room_for_as_long_as_they_are_placed(scheduler, profile):
    if profile == "ocm":
        make, clusters = placement, ocm_hub(*(managed_cluster(n, cpu=3) for n in "xy"))
    else:
        size = {"resourceUsage": {"allocatable": {"cpu": 3}}}
        make, clusters = crp, [member(name, status=size) for name in "xy"]
    scheduler.store(
        *clusters, make("a", 1, annotations=TWO_CPUS), make("b", 1, annotations=TWO_CPUS)
    )
    race(scheduler)
    assert sorted(scheduler["a"]["clusters"] + scheduler["b"]["clusters"]) == ["x", "y"]
    scheduler.apply(make("c", 2, annotations=TWO_CPUS), make("asks-nothing", 2))
    assert (scheduler["c"]["state"], "Capacity removed 2" in scheduler["c"]["message"]) == (
        "unschedulable",
        True,
    )
    kind = make("a")["kind"] + ("/default" if profile == "ocm" else "")
    for gone, state in (("a", "partial"), ("b", "scheduled")):
        scheduler.delete(f"{kind}/{gone}")
        assert scheduler["c"]["state"] == state


def test_other_placements_filling_a_cluster_is_no_reason_to_decide_again(scheduler):
    scheduler.apply(*ocm_hub(*(managed_cluster(n, cpu=3) for n in "xy")))
    scheduler.apply(*(placement(name, 1, annotations=TWO_CPUS) for name in "ab"))
    scheduler.apply(managed_cluster("x", cpu=3, labels={"an": "edit"}))
    assert scheduler.cycles == 2


def test_a_waiter_that_is_served_in_part_while_it_backs_off_stays_in_the_queue(scheduler):
    faults = []

    @distq.cluster_filter("Flaky")
    def flaky(workload, clusters):
        return faults.pop() if faults else True

    scheduler.apply(*ocm_hub(*(managed_cluster(name, cpu=2) for name in "xy")))
    scheduler.apply(
        *(
            placement(name, n, annotations=TWO_CPUS)
            for name, n in zip("abc", (1, 1, 2), strict=True)
        )
    )
    faults.append(None)
    scheduler.apply(placement("c", 2, annotations=TWO_CPUS, labels={"an": "edit"}))
    assert scheduler.depth == {"backoff": 1}
    scheduler.delete("Placement/default/a")
    assert (scheduler["c"]["state"], scheduler.depth) == ("partial", {"parked": 1})

import pytest

import distq
from distq.store import scripts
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
from tests.support import just_before

TWO_CPUS = {"distq/requests": "cpu=2"}


def race(hub):
    """Two workers decide from the same snapshot, and the second commits first."""
    first, second = hub.new_worker(batch=1), hub.new_worker(batch=1)
    with just_before(hub.client, scripts.COMMIT, second.step):
        first.step()
    hub.settle()


def test_room_for_one_goes_to_one_and_is_not_counted_twice(hub):
    hub.store(karmada_cluster("x", 4), binding("a", 4), binding("b", 4))
    race(hub)
    assert (hub.named("scheduled"), hub.named("unschedulable")) == ({"b"}, {"a"})
    hub.apply(karmada_cluster("x", 7))  # Larger, but it does not show the winner yet.
    assert hub.named("unschedulable") == {"a"}
    hub.apply(karmada_cluster("x", 8, used=4))
    assert hub.named("scheduled") == {"a", "b"}


def test_the_loser_of_a_race_goes_elsewhere(hub):
    packed = {"replicaDivisionPreference": "Aggregated"}
    hub.store(karmada_cluster("x", 5), karmada_cluster("y", 4))
    hub.store(binding("a", 4, scheduling=packed), binding("b", 4, scheduling=packed))
    race(hub)
    assert (hub["a"]["replicas"], hub["b"]["replicas"]) == ({"y": 4}, {"x": 4})


def test_a_status_takes_over_only_as_much_as_it_shows(hub):
    hub.apply(karmada_cluster("x", 6), binding("a", 4))
    hub.apply(karmada_cluster("x", 6, used=1), binding("three", 3), binding("two", 2))
    assert hub.named("scheduled") == {"a", "two"}


def test_a_status_that_comes_after_the_lag_ends_the_reservation_whatever_it_shows(hub):
    hub.apply(
        karmada_cluster("x", 4),
        binding("a", 4),
        binding("b", 4),
        settings=distq.Settings(status_lag=20),
    )
    hub.advance(19)
    hub.apply(karmada_cluster("x", 5))
    hub.advance(3600)
    assert hub.named("unschedulable") == {"b"}
    hub.apply(karmada_cluster("x", 4))
    assert hub.named("unschedulable") == set()


def test_a_status_takes_over_more_reservations_than_one_script_can(hub):
    hub.apply(
        karmada_cluster("x", 350), *(binding(f"b{n}", 1) for n in range(350)), binding("last", 50)
    )
    hub.apply(karmada_cluster("x", 400, used=350))
    assert hub["last"]["replicas"] == {"x": 50}


@pytest.mark.parametrize("scheduling", [DUPLICATED, STATIC])
def test_bindings_that_ignore_capacity_are_charged_but_never_refused(hub, scheduling):
    hub.apply(
        karmada_cluster("x", 4), binding("blind", 9, scheduling=scheduling), binding("heeds", 1)
    )
    assert (hub["blind"]["replicas"], hub.named("unschedulable")) == ({"x": 9}, {"heeds"})
    hub.apply(binding("blind", 3, scheduling=scheduling))
    assert hub.named("unschedulable") == set()


def test_freed_capacity_goes_to_the_best_waiter_that_fits_before_any_newcomer(hub):
    def ranked(name, replicas, priority):
        return binding(name, replicas, schedulePriority={"priority": priority})

    hub.apply(karmada_cluster("x", 4), binding("holder", 4))
    hub.apply(ranked("too-big", 5, 9), ranked("low", 4, 1))
    hub.apply(ranked("high", 4, 2))
    hub.store(binding("newcomer", 1))
    newcomers = hub.new_worker()
    with just_before(
        hub.client, scripts.CHANGES, lambda: hub.remove("ResourceBinding/default/holder")
    ):
        newcomers.step()
    hub.settle()
    assert hub.named("scheduled") == {"high"}


def test_room_that_is_freed_in_mid_cycle_is_not_missed(hub):
    hub.apply(karmada_cluster("x", 4), binding("a", 4))
    hub.store(binding("b", 4))
    with just_before(hub.client, scripts.COMMIT, lambda: hub.remove("ResourceBinding/default/a")):
        hub.worker.step()
    while hub.worker.step():  # No leader is needed for this.
        pass
    assert hub.named("scheduled") == {"b"}


def test_a_waiter_needs_quota_and_capacity_together(hub):
    hub.apply(karmada_cluster("x", 1), throttle(cpu=2), pod("holder", 1), binding("web", 2))
    hub.apply(karmada_cluster("x", 2))
    assert hub["web"]["state"] == "throttled"
    hub.apply(karmada_cluster("x", 1))
    hub.delete("Pod/default/holder")
    assert (hub["web"]["state"], hub.used()) == ("unschedulable", {})
    hub.apply(karmada_cluster("x", 2))
    assert hub["web"]["state"] == "scheduled"


@pytest.mark.parametrize("dialect", ["ocm", "fleet"])
def test_placements_with_requests_hold_room_for_as_long_as_they_are_placed(hub, dialect):
    if dialect == "ocm":
        make, clusters = placement, ocm_hub(*(managed_cluster(n, cpu=3) for n in "xy"))
    else:
        size = {"resourceUsage": {"allocatable": {"cpu": 3}}}
        make, clusters = crp, [member(name, status=size) for name in "xy"]
    hub.store(*clusters, make("a", 1, annotations=TWO_CPUS), make("b", 1, annotations=TWO_CPUS))
    race(hub)
    assert sorted(hub["a"]["clusters"] + hub["b"]["clusters"]) == ["x", "y"]
    hub.apply(make("c", 2, annotations=TWO_CPUS), make("asks-nothing", 2))
    assert (hub["c"]["state"], "Capacity removed 2" in hub["c"]["message"]) == (
        "unschedulable",
        True,
    )
    kind = make("a")["kind"] + ("/default" if dialect == "ocm" else "")
    for gone, state in (("a", "partial"), ("b", "scheduled")):
        hub.delete(f"{kind}/{gone}")
        assert hub["c"]["state"] == state


def test_other_placements_filling_a_cluster_is_no_reason_to_decide_again(hub):
    hub.apply(*ocm_hub(*(managed_cluster(n, cpu=3) for n in "xy")))
    hub.apply(*(placement(name, 1, annotations=TWO_CPUS) for name in "ab"))
    hub.apply(managed_cluster("x", cpu=3, labels={"an": "edit"}))
    assert hub.cycles == 2


def test_a_waiter_that_is_served_in_part_while_it_backs_off_stays_in_the_queue(hub):
    faults = []

    @distq.cluster_filter("Flaky")
    def flaky(workload, clusters):
        return faults.pop() if faults else True

    hub.apply(*ocm_hub(*(managed_cluster(name, cpu=2) for name in "xy")))
    hub.apply(
        *(
            placement(name, n, annotations=TWO_CPUS)
            for name, n in zip("abc", (1, 1, 2), strict=True)
        )
    )
    faults.append(None)
    hub.apply(placement("c", 2, annotations=TWO_CPUS, labels={"an": "edit"}))
    assert hub.depth == {"backoff": 1}
    hub.delete("Placement/default/a")
    assert (hub["c"]["state"], hub.depth) == ("partial", {"parked": 1})

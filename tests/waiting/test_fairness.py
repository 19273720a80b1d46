import pytest

import distq
from distq.queue.admin import read_moves
from distq.store.requests import Commit, ReadChanges
from distq.visibility.status import explain_stored
from tests.builders import (
    binding,
    crp,
    gang,
    karmada_cluster,
    managed_cluster,
    member,
    ocm_hub,
    placement,
    pod,
    threshold,
    throttle,
)
from tests.support import SteppedScheduler, just_before

A, B = {"a": "y"}, {"b": "y"}


@pytest.mark.parametrize("moment", [ReadChanges, Commit])
@pytest.mark.parametrize("place", ["parked", "backoff"])
def test_the_freed_slot_goes_to_the_waiter_though_a_newcomer_acts_first(scheduler, place, moment):
    faults = []

    @distq.cluster_filter("Flaky")
    def flaky(workload, clusters):
        return faults.pop() if faults else True

    urgent = {"distq/priority": "9"}
    scheduler.apply(*ocm_hub("x"), throttle(pods=2), pod("one"), pod("two"))
    scheduler.apply(placement("high", annotations=urgent))
    faults += [None] * (place == "backoff")
    scheduler.apply(placement("high", annotations=urgent, labels=A))
    assert scheduler.depth == {place: 1}
    scheduler.store(*(pod(f"low{n}") for n in range(3)))
    with just_before(scheduler.client, moment, lambda: scheduler.remove("Pod/default/one")):
        scheduler.new_worker().step()
    scheduler.settle()
    assert scheduler.named("scheduled") == {"two", "high"}


def test_a_newcomer_of_higher_priority_need_not_wait_for_the_line(scheduler):
    scheduler.apply(throttle(pods=1), pod("holder"), pod("waiter"))
    scheduler.store(pod("urgent", priority=1))
    with just_before(scheduler.client, Commit, lambda: scheduler.remove("Pod/default/holder")):
        scheduler.worker.step()
    scheduler.settle()
    assert scheduler.named("scheduled") == {"urgent"}


def test_room_from_an_override_is_the_lines_even_if_the_leader_is_late(scheduler):
    later = {"begin": "2026-01-01T00:01:00Z", "threshold": threshold(pods=1)}
    scheduler.apply(throttle(pods=0, overrides=[later]), pod("waiter"))
    scheduler.clock.advance(60)
    scheduler.apply(pod("newcomer"))
    assert scheduler.named("scheduled") == {"waiter"}


def trickle(scheduler, seconds):
    """Every 10 s the oldest small pod ends and a new one comes. Yields the time passed."""
    for n in range(10, 10 + seconds // 10):
        scheduler.advance(10)
        scheduler.apply(pod(f"s{n}", 1, labels=A), pod(f"elsewhere{n}", 1))
        scheduler.delete(f"Pod/default/s{n - 10}")
        yield 10 * (n - 9)


def test_a_big_pod_behind_a_trickle_runs_within_the_wait_plus_the_longest_run(scheduler):
    scheduler.apply(
        throttle(match=A, cpu=10),
        throttle("all", cpu=1000),
        *(pod(f"s{n}", 1, labels=A) for n in range(10)),
    )
    scheduler.apply(pod("never", 11, labels=A), pod("big", 8, labels=A))
    started = next(
        passed for passed in trickle(scheduler, 400) if scheduler["big"]["state"] == "scheduled"
    )
    assert started == 300 + 70
    assert not any(name.startswith("elsewhere") for name in scheduler.named("throttled"))
    assert "never fit" in scheduler["never"]["message"]


def test_what_can_never_fit_holds_nothing_back(scheduler):
    scheduler.apply(throttle(cpu=10), throttle("b", match=B, pods=0), pod("holder", 5))
    scheduler.apply(pod("too-big", 11), pod("shut-out", 8, labels=B))
    scheduler.advance(300)
    scheduler.apply(pod("small", 1))
    assert scheduler.named("scheduled") == {"holder", "small"}


def test_kept_room_stops_only_lower_ranks_and_only_its_own_resources(scheduler):
    settings = distq.Settings(keep_room_after=10)
    scheduler.apply(throttle(cpu=10, memory=10), pod("holder", 5), pod("big", 8), settings=settings)
    scheduler.advance(10)
    scheduler.apply(
        pod("small", 1), pod("urgent", 1, priority=1), pod("memory", requests={"memory": 9})
    )
    assert scheduler.named("throttled") == {"big", "small"}
    assert "keeps 8 for Pod/default/big" in scheduler["small"]["message"]
    scheduler.delete("Pod/default/big")
    assert scheduler.named("throttled") == set()


def test_two_starving_workloads_do_not_deadlock(scheduler):
    scheduler.apply(
        throttle("a", match=A, cpu=4), throttle("b", match=B, cpu=4), pod("holder", 1, labels=A | B)
    )
    scheduler.apply(pod("first", 4, labels=A | B), *gang("g", 2, cpu=2, labels=A | B))
    scheduler.advance(300)
    scheduler.delete("Pod/default/holder")
    assert scheduler.named("scheduled") == {"first"}
    scheduler.delete("Pod/default/first")
    assert scheduler.named("scheduled") == {"g0", "g1"}


@pytest.mark.parametrize(
    ("edit", "rechecks"),
    [({"strategy": {"type": "External"}}, 0), ({"labels": {"an": "edit"}}, 10_000)],
)
def test_a_new_placement_goes_ahead_of_a_bulk_edit_that_moves_nothing(real, clock, edit, rechecks):
    scheduler = SteppedScheduler(real, clock)
    scheduler.apply(*map(member, "abc"), *(crp(f"p{n}", 2) for n in range(10_000)))
    scheduler.apply(member("d"))
    before = scheduler.report()["workloads"]
    scheduler.store(*(crp(f"p{n}", 2, **edit) for n in range(10_000)))
    scheduler.store(crp("new", 2))
    assert scheduler.depth == {"ready": rechecks + 1}
    scheduler.new_worker(batch=1).step()
    assert scheduler.report()["workloads"].keys() - before.keys() == {
        "ClusterResourcePlacement/new"
    }
    assert scheduler["new"]["clusters"] == ["c", "d"]
    scheduler.settle()
    after = scheduler.report()["workloads"]
    assert all(each | {"labels": edit.get("labels", {})} == after[k] for k, each in before.items())


def test_draining_ten_thousand_through_ten_takes_two_cycles_each(real, clock):
    scheduler = SteppedScheduler(real, clock)
    scheduler.apply(throttle(pods=10), *(pod(f"p{n}") for n in range(10_000)))
    for start in range(0, 10_000, 10):
        scheduler.remove(*(f"Pod/default/p{n}" for n in range(start, start + 10)))
        scheduler.worker.step()
    assert scheduler.worker.results == {"waiting": 9990, "stored": 10_000, "served": 999}
    assert (scheduler.depth, scheduler.violations()) == ({}, [])


def test_moves_are_counted_under_the_change_that_caused_them(scheduler):
    taint = {"key": "k", "effect": "NoSelect"}
    scheduler.apply(
        *ocm_hub("x"), karmada_cluster("k", 1), placement("a", match=A), binding("b", 2)
    )
    for change in (managed_cluster("x", labels=A), managed_cluster("x", labels=A, taints=[taint])):
        scheduler.advance(10)
        scheduler.apply(change)
    scheduler.apply(karmada_cluster("k", 2))
    scheduler.advance(300)
    moves = read_moves(scheduler.space)
    assert moves["served"] == {"cluster_capacity_changed": 1}
    causes = "cluster_labels_changed", "cluster_taints_changed", "unschedulable_timeout"
    assert [moves["ready"][cause] for cause in causes] == [1, 1, 1]


def test_explain_says_what_blocks_who_holds_and_where_it_stands(scheduler):
    scheduler.apply(
        throttle(cpu=4),
        pod("most", 3),
        pod("less", 1),
        pod("ahead", 1),
        pod("mine", 2),
        pod("behind", 1),
    )
    scheduler.advance(90)
    assert explain_stored(scheduler.space, "Pod/mine").to_dict()["waiting"] == {
        "throttles": [
            {
                "throttle": "Throttle/default/t",
                "resource": "cpu",
                "used": "4",
                "asked": "2",
                "limit": "4",
                "keptFor": None,
                "holders": {"Pod/default/most": "3", "Pod/default/less": "1"},
                "holderCount": 2,
                "account": "Throttle/default/t",
            }
        ],
        "filters": {},
        "gang": None,
        "line": {"name": "Throttle/default/t", "place": 2, "length": 3},
        "waitedSeconds": 90,
        "startsInSeconds": None,
        "wakesOn": "room is freed in Throttle/default/t, or the threshold rises",
    }
    assert explain_stored(scheduler.space, "Pod/most").to_dict()["waiting"] is None


def test_explain_counts_filters_and_missing_members(scheduler):
    scheduler.apply(*ocm_hub("x", "y"), placement("p", match=A), *gang("g", 2, least=5))
    scheduler.advance(400)
    unplaced, lonely = (
        explain_stored(scheduler.space, k).to_dict()["waiting"] for k in ("Placement/p", "Pod/g0")
    )
    assert (unplaced["filters"], unplaced["waitedSeconds"]) == ({"Predicate": 2}, 400)
    assert (lonely["gang"]["missing"], lonely["waitedSeconds"]) == (3, 400)

"""Without a hub nothing evicts a Pod, so these tests end the victims themselves."""

import json
from collections import Counter

import pytest

import distq
from distq.scheduler.limit_metrics import limit_metrics
from distq.store.requests import Commit
from tests.admission.test_shares import pods, why
from tests.builders import (
    binding,
    cluster_queue,
    gang,
    in_share,
    karmada_cluster,
    pod,
    throttle,
)
from tests.support import SteppedScheduler, just_before

TEAMS = [*cluster_queue("a", cpu=2, reclaim="Any"), *cluster_queue("b", cpu=2, reclaim="Any")]


def victims(scheduler):
    workloads = scheduler.report()["workloads"].items()
    return {key.rpartition("/")[2] for key, w in workloads if w["reason"] == "Preempted"}


def end_victims(scheduler):
    scheduler.delete(*(f"Pod/default/{name}" for name in victims(scheduler)))


def test_room_is_free_only_once_the_victims_have_ended_and_is_kept_till_then(scheduler):
    scheduler.apply(*TEAMS, *pods("a", 1, 1, 1, 1, 1))
    scheduler.apply(*pods("b", 2))
    assert (victims(scheduler), why(scheduler, "b0")) == ({"a2", "a3"}, ("throttled", "Preempting"))
    assert (scheduler.worker.scheduled, scheduler.worker.evicted) == (4, 2)
    scheduler.delete("Pod/default/a3")
    scheduler.apply(pod("urgent", 1, priority=99, **in_share("a")))
    assert scheduler.named("throttled") == {"a4", "b0", "urgent"}
    scheduler.delete("Pod/default/a2")
    assert scheduler.named("scheduled") == {"a0", "a1", "b0"}


def test_victims_are_spared_if_their_preemptor_goes(scheduler):
    scheduler.apply(*TEAMS, *pods("a", 2, 1, 1, 1))
    scheduler.apply(*pods("b", 2))
    scheduler.delete("Pod/default/a2", "Pod/default/b0")
    assert (victims(scheduler), scheduler.named("scheduled")) == (set(), {"a0", "a1", "a3"})


def test_a_victim_that_changes_before_the_commit_is_not_marked(scheduler):
    scheduler.apply(*TEAMS, *pods("a", 2, 2))
    scheduler.store(*pods("b", 2))
    scheduler.worker.step()
    with just_before(scheduler.client, Commit, lambda: scheduler.remove("Pod/default/a1")):
        scheduler.worker.step()
    scheduler.settle()
    assert (victims(scheduler), scheduler.named("scheduled")) == (set(), {"a0", "b0"})


def test_a_gang_is_one_victim(scheduler):
    scheduler.apply(*TEAMS, *gang("g", 4, cpu=1, **in_share("a")))
    scheduler.apply(*pods("b", 1))
    assert victims(scheduler) == {"g0", "g1", "g2", "g3"}


def test_nothing_is_evicted_for_one_that_its_throttle_would_stop(scheduler):
    scheduler.apply(*TEAMS, throttle(match={"t": "t"}, pods=1), pod("other", labels={"t": "t"}))
    scheduler.apply(*pods("a", 2, 2))
    scheduler.apply(pod("b0", 1, **in_share("b", t="t")))
    assert victims(scheduler) == set()
    scheduler.delete("Pod/default/other")
    assert victims(scheduler) == {"a1"}


def test_the_victim_is_one_that_also_frees_the_preemptors_pool(scheduler):
    pools = [distq.pool(name, capacity={"cpu": 2}, labels={"at": name}) for name in ("eu", "us")]
    scheduler.apply(*TEAMS, *pools)
    for name, share, pool in ("old", "a", "eu"), ("new", "a", "us"), ("b0", "b", "eu"):
        job = {"requests": {"cpu": 2}, "pool_selector": {"at": pool}, "preemptible": True}
        scheduler.submit(job_id=name, share=share, **job)
        scheduler.settle()
        scheduler.advance(1)
    assert scheduler.named("scheduled") == {"new", "b0"}


def test_a_binding_is_never_a_victim_and_so_stays_within_its_guarantee(scheduler):
    scheduler.apply(*TEAMS, karmada_cluster("k"))
    scheduler.apply(*(binding(name, 2, **in_share("a")) for name in ("first", "second")))
    assert scheduler.named("throttled") == {"second"}
    scheduler.apply(*cluster_queue("a", cpu=2, within="LowerPriority"), *pods("b", 2))
    scheduler.apply(*pods("a", 1, priority=9))
    assert (victims(scheduler), scheduler.named("scheduled")) == (set(), {"first", "b0"})


def test_nothing_is_evicted_before_it_has_run_for_the_minimum(scheduler):
    scheduler.apply(*TEAMS, *pods("a", 2, 2), settings=distq.Settings(min_run_time=600))
    scheduler.apply(*pods("b", 1))
    scheduler.advance(599)
    assert (victims(scheduler), "first 600 s" in scheduler["b0"]["message"]) == (set(), True)
    scheduler.advance(1)
    assert victims(scheduler) == {"a1"}


def test_a_victim_does_not_come_back_ahead_of_its_preemptor(scheduler):
    scheduler.apply(*TEAMS, distq.pool("p"), *pods("a", 2, 1, priority=9))
    scheduler.submit(job_id="job", share="a", requests={"cpu": 1}, priority=9, preemptible=True)
    scheduler.settle()
    scheduler.apply(*pods("b", 2))
    scheduler.advance(1)
    assert [why(scheduler, name) for name in ("job", "a1", "b0")] == [
        ("throttled", "Preempted"),
        ("scheduled", "Preempted"),
        ("throttled", "Preempting"),
    ]
    scheduler.delete("Pod/default/a1")
    assert scheduler.named("scheduled") == {"a0", "b0"}


@pytest.mark.parametrize("weights", [(1, 1), (0, 0), (0, 1), ("0.000000001", 1), (10**6, 10**6)])
@pytest.mark.parametrize("sizes", [(3, 3), (4, 1)])
def test_fair_sharing_does_not_loop_whatever_the_weights(real, clock, weights, sizes):
    scheduler, fair = SteppedScheduler(real, clock), distq.Settings(fair_sharing=True)
    for name, weight in zip("ab", weights, strict=True):
        scheduler.store(*cluster_queue(name, cpu=0, reclaim="Any", weight=weight))
    scheduler.apply(*cluster_queue("idle", cpu=4), settings=fair)
    scheduler.apply(*pods("a", sizes[0]))
    scheduler.apply(*pods("b", sizes[1]))
    evicted = victims(scheduler)
    end_victims(scheduler)
    scheduler.apply(*pods("a", sizes[0]), *pods("b", sizes[1]))  # As a controller would.
    is_tie = weights[0] == weights[1] and sizes[0] == sizes[1]
    assert (evicted, victims(scheduler)) == (set() if is_tie else {"a0"}, set())


def test_explain_status_top_and_the_metrics_show_who_borrows_and_who_preempts(
    cli, url, real, clock
):
    def run(*arguments):
        return " ".join(cli(*arguments, "--redis", url).stdout.split())

    scheduler = SteppedScheduler(real, clock)
    scheduler.apply(*TEAMS, *pods("a", 2, 2))
    scheduler.apply(*pods("b", 1))
    assert "Borrowing: a (2 cpu). It preempts Pod/default/a1" in run("explain", "Pod/b0")
    assert "It was preempted by Pod/default/b0, which takes back" in run("explain", "Pod/a1")
    sharing = json.loads(run("explain", "Pod/b0", "-o", "json"))["sharing"]
    assert (sharing["verdict"], sharing["shares"]) == ("preempt", {"a": 500, "b": 0})
    for command in ["status"], ["top", "--interval=0.1"], ["get", "clusterqueues"]:
        assert "a c cpu 2 4 2 - 500" in run(*command)
    (informer := scheduler.worker._informer).sync()
    families = limit_metrics(informer.snapshot, informer.now, Counter(), [])
    samples = {s.name: s.value for f in families for s in f.samples if s.labels.get("share") != "b"}
    names = "guaranteed", "used", "borrowed", "dominant"
    assert [samples[f"distq_share_{name}"] for name in names] == [2, 4, 2, 500]
    assert samples["distq_preemptors"] == 1

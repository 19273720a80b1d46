"""A stored row that does not decode is set aside, shown and deletable, and admits nothing."""

import json

import msgpack
import pytest

import distq
from distq.queue.admin import Admin
from distq.scheduler.requeuer import Requeuer
from distq.store.excerpt import Excerpt
from distq.store.informer import Informer
from distq.store.repair import repair
from tests.builders import (
    gang,
    managed_cluster,
    namespace,
    ocm_hub,
    placement,
    placement_decision,
    pod,
    priority_class,
    throttle,
)
from tests.support import ROOT

pytestmark = pytest.mark.slow_on_fakeredis

P = "distq:{partition:default}:"
A = "Pod/default/a"

DAMAGE = [
    ("objects", b"\xc1 not msgpack"),
    ("objects", b""),
    ("objects", msgpack.packb([1, 2])),
    ("objects", msgpack.packb(pod("a", "lots", namespace="default"))),
    ("objects", msgpack.packb(pod("another", namespace="default"))),
    ("decisions", b"\xc1"),
    ("decisions", msgpack.packb({"state": "from the future"})),
    ("claims", b"{not json"),
    ("claims", b'{"held": {"Throttle/default/t": {"pods": "many"}}}'),
    ("claims", b'{"wait": {"ask": 5}}'),
    ("claims", b"7"),
]


def damage(scheduler, key, part="objects", value=b"\xc1"):
    """And restart the processes, so that none has a good copy."""
    scheduler.client.hset(P + part, key, value)
    scheduler.worker, scheduler.requeuer = (
        scheduler.new_worker(),
        Requeuer(Informer(scheduler.space)),
    )
    scheduler.client.hset(P + "meta", "cursor", "0-0")


def held_back(scheduler):
    workloads = scheduler.report()["workloads"]
    return {key.rpartition("/")[2] for key, w in workloads.items() if w["reason"] == "Undecodable"}


@pytest.mark.parametrize(("part", "value"), DAMAGE)
def test_a_workload_keeps_its_quota_until_it_is_deleted(scheduler, part, value):
    scheduler.apply(throttle(pods=2), pod("a"))
    damage(scheduler, A, part, value)
    scheduler.apply(pod("b"), pod("c"), throttle("brings-a-recount", namespaces={"x": "y"}))
    assert (scheduler.named("scheduled"), held_back(scheduler)) == ({"b"}, {"a"})
    assert list(scheduler.report()["undecodable"]) == [A]
    assert any(line.startswith(f"{A}: its stored") for line in scheduler.violations())

    assert distq.delete(scheduler.client, A) == [A]
    assert bool(repair(scheduler.space)) == (part == "claims")
    scheduler.advance(10)
    assert (scheduler.named("scheduled"), "undecodable" in scheduler.report()) == (
        {"b", "c"},
        False,
    )


@pytest.mark.parametrize(("part", "value"), DAMAGE)
def test_a_waiter_passes_its_turn_on_and_is_mended_by_applying_it(scheduler, part, value):
    scheduler.apply(throttle(pods=1), pod("holder"), pod("a"), pod("b"))
    damage(scheduler, A, part, value)
    scheduler.delete("Pod/default/holder")
    assert scheduler.named("scheduled") == {"b"}
    assert scheduler.store(pod("a")) == {A: "configured"}
    repair(scheduler.space)
    scheduler.delete("Pod/default/b")
    assert scheduler.named("scheduled") == {"a"}


def test_a_queued_key_ends_as_dead_with_the_cause(scheduler):
    scheduler.store(pod("a"), pod("b"))
    damage(scheduler, A)
    scheduler.settle()
    (dead,) = Admin(scheduler.space).inspect(9)["keys"]["dead"]
    assert (dead["key"], "does not decode" in dead["reason"]) == (A, True)
    scheduler.delete(A)
    assert (scheduler.named("scheduled"), scheduler.depth) == ({"b"}, {})


@pytest.mark.parametrize("mend", ["apply", "delete"])
@pytest.mark.parametrize(
    ("key", "policy", "selected"),
    [
        ("Throttle/default/t", throttle(match={"x": "y"}, pods=9), {"plain", "own", "classy"}),
        ("ClusterThrottle/t", throttle(namespaces={}, pods=9), {"plain", "own", "classy", "away"}),
        ("Namespace/other", namespace("other", team="a"), {"away"}),
        ("PriorityClass/high", priority_class("high", 5), {"plain", "away"}),
        ("PriorityClass/low", priority_class("low", 1), {"plain", "classy", "away"}),
        (
            "Settings/distq",
            {"apiVersion": "distq/v1", "kind": "Settings", "metadata": {"name": "distq"}},
            {"plain", "own", "classy", "away"},
        ),
    ],
)
def test_a_policy_holds_back_all_that_it_could_select(scheduler, key, policy, selected, mend):
    scheduler.apply(priority_class("low", 1), pod("before"))
    scheduler.apply(policy)
    damage(scheduler, key)
    classy = pod("classy", priorityClassName="low")
    scheduler.apply(pod("plain"), pod("own", priority=3), classy, pod("away", namespace="other"))
    assert held_back(scheduler) == selected
    assert scheduler.named("scheduled") == {"before", "plain", "own", "classy", "away"} - selected
    assert key in scheduler["plain" if "plain" in selected else "away"]["message"]
    assert list(Excerpt(scheduler.space).snapshot.undecodable) == [key]

    scheduler.apply(policy) if mend == "apply" else scheduler.delete(key)
    without_a_class = {"classy"} if (key, mend) == ("PriorityClass/low", "delete") else set()
    assert (held_back(scheduler), scheduler.named("misconfigured")) == (set(), without_a_class)


def test_a_namespace_that_cannot_be_read_stays_charged_to_what_could_select_it(scheduler):
    shared = throttle(namespaces={"team": "a"}, pods=1)
    scheduler.apply(shared, *(namespace(name, team="a") for name in ("one", "two")))
    scheduler.apply(pod("a", namespace="one"))
    damage(scheduler, "Namespace/one")
    scheduler.apply(throttle("brings-a-recount", pods=9), pod("b", namespace="two"))
    assert scheduler.named("throttled") == {"b"}
    scheduler.apply(namespace("one", team="a"))


@pytest.mark.parametrize("key", ["ManagedCluster/x", "ManagedClusterSet/all"])
def test_nothing_moves_for_want_of_a_cluster_or_its_set(scheduler, key):
    scheduler.apply(*ocm_hub("x"), placement("a", 1))
    scheduler.apply(managed_cluster("y"))
    damage(scheduler, key)
    scheduler.settle()
    assert (scheduler["a"]["clusters"], held_back(scheduler)) == (["x"], {"a"})
    scheduler.apply(*ocm_hub("x"))
    assert (scheduler["a"]["clusters"], scheduler["a"]["state"]) == (["x"], "scheduled")


def test_a_gang_waits_for_its_group_or_member(scheduler):
    scheduler.store(*gang("g", 2), *gang("h", 2))
    damage(scheduler, "PodGroup/default/g")
    damage(scheduler, "Pod/default/h0")
    scheduler.settle()
    assert scheduler.named("waiting") == {"g0", "g1", "h1"}
    scheduler.apply(*gang("g", 2), *gang("h", 2))
    assert scheduler.named("scheduled") == {"g0", "g1", "h0", "h1"}


def test_a_held_job_can_be_deleted(scheduler):
    job = scheduler.submit(job_id="j")
    damage(scheduler, "Job/default/j")
    scheduler.delete("Job/default/j")
    assert (job.get_status(), scheduler.report()["workloads"]) == ("canceled", {})


def test_a_row_that_a_worker_with_a_good_copy_overwrites_comes_back(scheduler):
    scheduler.apply(pod("a"))
    scheduler.client.hset(P + "decisions", A, b"\xc1")
    (newcomer := Informer(scheduler.space)).sync()
    assert list(newcomer.snapshot.undecodable) == [A]
    Admin(scheduler.space).add([A], 0)
    scheduler.settle()
    newcomer.sync()
    assert (newcomer.snapshot.undecodable, list(newcomer.snapshot.workloads)) == ({}, [A])


def test_limits_that_do_not_decode_admit_nothing(scheduler):
    scheduler.apply(throttle(pods=5))
    damage(scheduler, "Throttle/default/t", "limits", b"[[0]]")
    scheduler.apply(pod("a"))
    assert (scheduler.named("scheduled"), "admits nothing" in scheduler.violations()[0]) == (
        set(),
        True,
    )
    scheduler.remove("Throttle/default/t")
    scheduler.apply(throttle(pods=5))
    assert scheduler.named("scheduled") == {"a"}


def test_every_command_goes_on_and_says_what_is_set_aside(cli, url, real, spawn):
    def run(*arguments, **options):
        return cli(*arguments, "--redis", url, **options)

    run("apply", ROOT / "examples")
    keys = ["Pod/ml/sweep", "Widget/\u00e9"]
    for key in keys:
        real.hset(P + "objects", key, b"\xc1")
        real.hset(P + "versions", key, 1)
    spawn("-m", "distq", "worker", "--redis", url)
    run("wait", "--timeout", 60)
    assert list(json.loads(run("status", "-o", "json").stdout)["undecodable"]) == keys
    assert "SET ASIDE" in run("status").stdout
    assert [line.partition(":")[0] for line in run("check", code=1).stdout.splitlines()] == keys
    assert "does not decode" in run("explain", keys[0], code=1).stderr
    pods = run("get", "pods", "-n", "ml")
    assert ("retrain" in pods.stdout, "sweep is left out" in pods.stderr) == (True, True)
    run("delete", "Widget/other", code=2)
    assert run("delete", *keys).stdout == "".join(f"{key} deleted\n" for key in keys)
    run("check")


@pytest.mark.parametrize("mended", [throttle(pods=9), throttle(pods=8)])
def test_a_leader_with_a_good_copy_notices_that_a_policy_is_mended(scheduler, mended):
    scheduler.apply(throttle(pods=9))
    scheduler.client.hset(P + "objects", "Throttle/default/t", b"\xc1")
    scheduler.worker = scheduler.new_worker()
    scheduler.apply(pod("a"))
    assert held_back(scheduler) == {"a"}
    scheduler.apply(mended)
    assert scheduler.named("scheduled") == {"a"}


def test_a_throttle_that_cannot_be_read_stays_charged(scheduler):
    scheduler.apply(throttle(pods=2), pod("a"))
    good_copy = scheduler.worker
    damage(scheduler, "Throttle/default/t")
    scheduler.apply(throttle("brings-a-recount", pods=9), pod("a", labels={"edited": "yes"}))
    scheduler.store(pod("runs", nodeName="n"), pod("b"))
    good_copy.step()
    assert "Pod/default/b" not in good_copy._informer.snapshot.decisions
    scheduler.apply(throttle(pods=2))
    assert scheduler.named("throttled") == {"b"}


def test_a_placement_stays_where_a_decision_that_cannot_be_read_has_put_it(scheduler):
    observed = placement_decision("a", "y")
    scheduler.store(*ocm_hub("x", "y"), placement("a", 1), observed)
    damage(scheduler, "PlacementDecision/default/a-1")
    scheduler.settle()
    assert (scheduler["a"]["clusters"], "a-1" in scheduler["a"]["message"]) == ([], True)
    scheduler.store(observed)
    scheduler.advance(10)
    assert scheduler["a"]["clusters"] == ["y"]


def test_mending_a_decision_does_not_give_its_quota_to_a_waiter(scheduler):
    scheduler.apply(throttle(pods=1), pod("a"), pod("b"))
    damage(scheduler, A, "decisions")
    scheduler.apply(pod("a"))
    assert scheduler.named("scheduled") == {"a"}

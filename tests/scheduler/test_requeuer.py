"""The leader queues what a change affects, and nothing else."""

import distq
from distq.scheduler.requeuer import Requeuer
from distq.store.informer import Informer
from distq.store.requests import Commit
from tests.builders import (
    OCM,
    add_on_score,
    managed_cluster,
    manifest,
    ocm_hub,
    placement,
    placement_decision,
)
from tests.support import just_before

GPU = {"gpu": "yes"}


def scored_by(coordinate):
    return {"mode": "Exact", "configurations": [{"scoreCoordinate": coordinate}]}


BY_ADD_ON = scored_by({"type": "AddOn", "addOn": {"resourceName": "r", "scoreName": "s"}})


def test_a_label_change_queues_only_the_placements_whose_feasible_set_changes(scheduler):
    scheduler.apply(*ocm_hub("x", "y"), placement("any", 1), placement("gpu", match=GPU))
    scheduler.advance(1)
    before = scheduler.cycles
    scheduler.apply(managed_cluster("y", labels=GPU))
    assert (scheduler["gpu"]["clusters"], scheduler.cycles - before) == (["y"], 1)


def test_a_label_is_followed_up_wherever_a_placement_reads_it(scheduler):
    gpus = {"labelSelector": {"matchLabels": GPU}}
    by_label = gpus | {"selectorType": "LabelSelector"}
    groups = {"decisionGroups": [{"groupName": "first", "groupClusterSelector": gpus}]}
    missing = {"labelSelector": {"matchExpressions": [{"key": "gpu", "operator": "DoesNotExist"}]}}
    cel = {"celSelector": {"celExpressions": ["'gpu' in managedCluster.metadata.labels"]}}
    scheduler.apply(
        *ocm_hub(managed_cluster("x", labels={"old": "label"})),
        manifest(f"{OCM}/v1beta2", "ManagedClusterSet", "gpus", clusterSelector=by_label),
        manifest(f"{OCM}/v1beta2", "ManagedClusterSet", "own"),
        *(manifest(f"{OCM}/v1beta2", "ManagedClusterSetBinding", name) for name in ("gpus", "own")),
        placement("set", clusterSets=["gpus"]),
        placement("exclusive-set", clusterSets=["own"]),
        placement("group", clusterSets=["all"], decisionStrategy={"groupStrategy": groups}),
        placement("absent", clusterSets=["all"], predicates=[{"requiredClusterSelector": missing}]),
        placement("cel", clusterSets=["all"], predicates=[{"requiredClusterSelector": cel}]),
        placement("removed", clusterSets=["all"], match={"old": "label"}),
    )
    scheduler.advance(1)
    before = scheduler.cycles
    scheduler.apply(managed_cluster("x", labels=GPU | {f"{OCM}/clusterset": "own"}))
    placed = {
        key.rpartition("/")[2]
        for key, w in scheduler.report()["workloads"].items()
        if w["clusters"]
    }
    assert (placed, scheduler.cycles - before) == ({"set", "exclusive-set", "group", "cel"}, 6)


def test_a_label_is_followed_up_for_a_users_filter(scheduler):
    @distq.cluster_filter("HasGpu")
    def has_gpu(workload, clusters):
        return clusters.label("gpu") == "yes"

    scheduler.apply(*ocm_hub("x"), placement("p"))
    scheduler.advance(1)
    scheduler.apply(managed_cluster("x", labels=GPU))
    assert scheduler["p"]["clusters"] == ["x"]


def test_drift_heartbeats_and_expiry_queue_nothing(scheduler):
    balanced = scored_by({"builtIn": "Balance"})
    scheduler.apply(
        *ocm_hub("x", "y"),
        add_on_score("y", 50, "2026-01-01T00:01:00Z"),
        placement("by-score", 1, prioritizerPolicy=BY_ADD_ON),
        *(placement(f"p{n}", 1, prioritizerPolicy=balanced) for n in range(4)),
    )
    scheduler.delete("Placement/default/p0", "Placement/default/p2")
    scheduler.advance(120)
    scheduler.apply(managed_cluster("x", status={"conditions": [{"type": "Available"}]}))
    scheduler.apply(managed_cluster("x", cpu=8, labels={"unrelated": "label"}))
    scheduler.apply(placement("p1", 1, prioritizerPolicy=balanced, sortBy="Score"))
    assert (scheduler.cycles, scheduler["by-score"]["clusters"]) == (5, ["y"])


def test_a_new_score_or_size_moves_the_placements_that_rank_by_it(scheduler):
    by_cpu = scored_by({"builtIn": "ResourceAllocatableCPU"})
    scheduler.apply(
        *ocm_hub(managed_cluster("x", cpu=8), managed_cluster("y", cpu=4)),
        placement("a", 1, prioritizerPolicy=BY_ADD_ON),
        placement("b", 1, prioritizerPolicy=by_cpu),
    )
    scheduler.apply(add_on_score("y", 10))
    assert (scheduler["a"]["clusters"], scheduler["b"]["clusters"]) == (["y"], ["x"])
    scheduler.apply(managed_cluster("y", cpu=16))
    scheduler.delete("AddOnPlacementScore/y/r")
    assert (scheduler["a"]["clusters"], scheduler["b"]["clusters"]) == (["x"], ["y"])


def test_a_change_in_mid_attempt_is_followed_up_after_the_backoff(scheduler):
    def change():
        scheduler.store(managed_cluster("y", labels=GPU))
        scheduler.requeuer.step()

    scheduler.apply(*ocm_hub("x"))
    scheduler.store(placement("a", match=GPU))
    with just_before(scheduler.client, Commit, change):
        scheduler.worker.step()
    scheduler.advance(0.999)
    assert scheduler["a"]["state"] == "unschedulable"
    scheduler.advance(0.001)
    assert scheduler["a"]["clusters"] == ["y"]


def test_a_state_that_only_a_worker_saw_is_followed_up(scheduler):
    scheduler.apply(*ocm_hub("x"))
    scheduler.store(managed_cluster("x", labels=GPU), placement("a", match=GPU))
    scheduler.worker.step()
    scheduler.apply(managed_cluster("x"))
    assert scheduler["a"]["state"] == "unschedulable"


def test_a_new_leader_follows_up_what_the_old_one_did_not(scheduler):
    scheduler.apply(*ocm_hub("x"), placement("all"), placement("none", 0, match=GPU))
    scheduler.store(managed_cluster("y"))
    scheduler.requeuer = Requeuer(Informer(scheduler.space))
    scheduler.settle()
    assert (scheduler["all"]["clusters"], scheduler.cycles) == (["x", "y"], 3)


def test_hopeless_placements_stay_parked_through_other_changes(scheduler):
    urgent = {"distq/priority": "100"}
    scheduler.apply(
        *ocm_hub("x"), *(placement(f"p{n}", match=GPU, annotations=urgent) for n in range(50))
    )
    for beat in range(5):
        scheduler.advance(2)
        scheduler.apply(managed_cluster("x", cpu=beat, labels={"beat": str(beat)}))
    scheduler.apply(placement("fits"))
    assert (scheduler.named("scheduled"), scheduler.cycles) == ({"fits"}, 51)


def test_a_toleration_that_runs_out_moves_the_placement(scheduler):
    taint = {"key": "down", "effect": "NoSelect", "timeAdded": "2026-01-01T00:00:00Z"}
    tolerations = [{"key": "down", "operator": "Exists", "tolerationSeconds": 600}]
    scheduler.apply(*ocm_hub("x", "y"), placement("a", 1, tolerations=tolerations))
    scheduler.apply(managed_cluster("x", taints=[taint]))
    scheduler.advance(599.999)
    assert scheduler["a"]["clusters"] == ["x"]
    scheduler.advance(0.001)
    assert (scheduler["a"]["clusters"], scheduler.depth) == (["y"], {})


def test_a_removed_cluster_or_binding_withdraws_the_decision(scheduler):
    scheduler.apply(*ocm_hub("x", "y"), placement("a", 1))
    scheduler.delete("ManagedCluster/x")
    assert scheduler["a"]["clusters"] == ["y"]
    scheduler.delete("ManagedClusterSetBinding/default/all")
    assert (scheduler["a"]["clusters"], scheduler["a"]["reason"]) == (
        [],
        "NoManagedClusterSetBindings",
    )


def test_decisions_in_the_input_are_the_start_and_go_with_their_placement(scheduler):
    scheduler.apply(*ocm_hub("x", "y"), placement_decision("a", "y"), placement("a", 1))
    assert scheduler["a"]["clusters"] == ["y"]
    scheduler.delete("Placement/default/a")
    scheduler.apply(placement("a", 1))
    assert scheduler["a"]["clusters"] == ["x"]

"""The leader queues what a change affects, and nothing else."""

import distq
from distq.runtime.follower import Follower
from distq.store import scripts
from distq.store.mirror import Mirror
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


def test_a_label_change_queues_only_the_placements_whose_feasible_set_changes(hub):
    hub.apply(*ocm_hub("x", "y"), placement("any", 1), placement("gpu", match=GPU))
    hub.advance(1)
    before = hub.cycles
    hub.apply(managed_cluster("y", labels=GPU))
    assert (hub["gpu"]["clusters"], hub.cycles - before) == (["y"], 1)


def test_a_label_is_followed_up_wherever_a_placement_reads_it(hub):
    gpus = {"labelSelector": {"matchLabels": GPU}}
    by_label = gpus | {"selectorType": "LabelSelector"}
    groups = {"decisionGroups": [{"groupName": "first", "groupClusterSelector": gpus}]}
    missing = {"labelSelector": {"matchExpressions": [{"key": "gpu", "operator": "DoesNotExist"}]}}
    cel = {"celSelector": {"celExpressions": ["'gpu' in managedCluster.metadata.labels"]}}
    hub.apply(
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
    hub.advance(1)
    before = hub.cycles
    hub.apply(managed_cluster("x", labels=GPU | {f"{OCM}/clusterset": "own"}))
    placed = {
        key.rpartition("/")[2] for key, w in hub.report()["workloads"].items() if w["clusters"]
    }
    assert (placed, hub.cycles - before) == ({"set", "exclusive-set", "group", "cel"}, 6)


def test_a_label_is_followed_up_for_a_users_filter(hub):
    @distq.cluster_filter("HasGpu")
    def has_gpu(workload, clusters):
        return clusters.label("gpu") == "yes"

    hub.apply(*ocm_hub("x"), placement("p"))
    hub.advance(1)
    hub.apply(managed_cluster("x", labels=GPU))
    assert hub["p"]["clusters"] == ["x"]


def test_drift_heartbeats_and_expiry_queue_nothing(hub):
    balanced = scored_by({"builtIn": "Balance"})
    hub.apply(
        *ocm_hub("x", "y"),
        add_on_score("y", 50, "2026-01-01T00:01:00Z"),
        placement("by-score", 1, prioritizerPolicy=BY_ADD_ON),
        *(placement(f"p{n}", 1, prioritizerPolicy=balanced) for n in range(4)),
    )
    hub.delete("Placement/default/p0", "Placement/default/p2")
    hub.advance(120)
    hub.apply(managed_cluster("x", status={"conditions": [{"type": "Available"}]}))
    hub.apply(managed_cluster("x", cpu=8, labels={"unrelated": "label"}))
    hub.apply(placement("p1", 1, prioritizerPolicy=balanced, sortBy="Score"))
    assert (hub.cycles, hub["by-score"]["clusters"]) == (5, ["y"])


def test_a_new_score_or_size_moves_the_placements_that_rank_by_it(hub):
    by_cpu = scored_by({"builtIn": "ResourceAllocatableCPU"})
    hub.apply(
        *ocm_hub(managed_cluster("x", cpu=8), managed_cluster("y", cpu=4)),
        placement("a", 1, prioritizerPolicy=BY_ADD_ON),
        placement("b", 1, prioritizerPolicy=by_cpu),
    )
    hub.apply(add_on_score("y", 10))
    assert (hub["a"]["clusters"], hub["b"]["clusters"]) == (["y"], ["x"])
    hub.apply(managed_cluster("y", cpu=16))
    hub.delete("AddOnPlacementScore/y/r")
    assert (hub["a"]["clusters"], hub["b"]["clusters"]) == (["x"], ["y"])


def test_a_change_in_mid_attempt_is_followed_up_after_the_backoff(hub):
    def change():
        hub.store(managed_cluster("y", labels=GPU))
        hub.follower.step()

    hub.apply(*ocm_hub("x"))
    hub.store(placement("a", match=GPU))
    with just_before(hub.client, scripts.COMMIT, change):
        hub.worker.step()
    hub.advance(0.999)
    assert hub["a"]["state"] == "unschedulable"
    hub.advance(0.001)
    assert hub["a"]["clusters"] == ["y"]


def test_a_state_that_only_a_worker_saw_is_followed_up(hub):
    hub.apply(*ocm_hub("x"))
    hub.store(managed_cluster("x", labels=GPU), placement("a", match=GPU))
    hub.worker.step()
    hub.apply(managed_cluster("x"))
    assert hub["a"]["state"] == "unschedulable"


def test_a_new_leader_follows_up_what_the_old_one_did_not(hub):
    hub.apply(*ocm_hub("x"), placement("all"), placement("none", 0, match=GPU))
    hub.store(managed_cluster("y"))
    hub.follower = Follower(Mirror(hub.space))
    hub.settle()
    assert (hub["all"]["clusters"], hub.cycles) == (["x", "y"], 3)


def test_hopeless_placements_stay_parked_through_other_changes(hub):
    urgent = {"distq/priority": "100"}
    hub.apply(
        *ocm_hub("x"), *(placement(f"p{n}", match=GPU, annotations=urgent) for n in range(50))
    )
    for beat in range(5):
        hub.advance(2)
        hub.apply(managed_cluster("x", cpu=beat, labels={"beat": str(beat)}))
    hub.apply(placement("fits"))
    assert (hub.named("scheduled"), hub.cycles) == ({"fits"}, 51)


def test_a_toleration_that_runs_out_moves_the_placement(hub):
    taint = {"key": "down", "effect": "NoSelect", "timeAdded": "2026-01-01T00:00:00Z"}
    tolerations = [{"key": "down", "operator": "Exists", "tolerationSeconds": 600}]
    hub.apply(*ocm_hub("x", "y"), placement("a", 1, tolerations=tolerations))
    hub.apply(managed_cluster("x", taints=[taint]))
    hub.advance(599.999)
    assert hub["a"]["clusters"] == ["x"]
    hub.advance(0.001)
    assert (hub["a"]["clusters"], hub.depth) == (["y"], {})


def test_a_removed_cluster_or_binding_withdraws_the_decision(hub):
    hub.apply(*ocm_hub("x", "y"), placement("a", 1))
    hub.delete("ManagedCluster/x")
    assert hub["a"]["clusters"] == ["y"]
    hub.delete("ManagedClusterSetBinding/default/all")
    assert (hub["a"]["clusters"], hub["a"]["reason"]) == ([], "NoManagedClusterSetBindings")


def test_decisions_in_the_input_are_the_start_and_go_with_their_placement(hub):
    hub.apply(*ocm_hub("x", "y"), placement_decision("a", "y"), placement("a", 1))
    assert hub["a"]["clusters"] == ["y"]
    hub.delete("Placement/default/a")
    hub.apply(placement("a", 1))
    assert hub["a"]["clusters"] == ["x"]

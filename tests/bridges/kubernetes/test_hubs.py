"""OCM's, Karmada's and KubeFleet's objects, through create, edit and delete."""

import json

import distq
from distq.bridges.kubernetes.client import events
from distq.bridges.kubernetes.intake import Endpoint
from tests import builders
from tests.bridges.kubernetes.objects import (
    binding,
    conditions,
    crp,
    member,
    messages,
    ours,
    pages,
    policy_snapshot,
    replicas,
    said,
)
from tests.builders import (
    DUPLICATED,
    OCM,
    STATIC,
    karmada_cluster,
    managed_cluster,
    ocm_hub,
    placement,
)
from tests.support import wait_for

FLEET = "placement.kubernetes-fleet.io/v1beta1"


def test_a_placement_gets_its_decisions_and_status(live):
    web = live.create(*ocm_hub("x", "y", "z"), placement("theirs"), ours("web", 2))
    live.start(), live.start()
    live.until(
        lambda: conditions(live.get(web)).get("PlacementSatisfied"),
        ("True", "AllDecisionsScheduled"),
    )
    (page,) = live.list(f"{OCM}/v1beta1", "PlacementDecision")
    assert page["metadata"]["ownerReferences"][0]["uid"] == web["metadata"]["uid"]
    assert (pages(live, "web"), pages(live, "theirs")) == ({"web-decision-1": ["x", "y"]}, {})

    assert messages(live.get(web))["PlacementSatisfied"] == "All cluster decisions scheduled"
    live.until(
        lambda: said(live),
        {("web", r) for r in ("DecisionCreate", "DecisionUpdate", "ScoreUpdate")},
    )

    live.patch(
        web,
        spec={
            "numberOfClusters": 4,
            "decisionStrategy": {"groupStrategy": {"clustersPerDecisionGroup": 2}},
        },
    )
    live.until(lambda: pages(live, "web"), {"web-decision-1": ["x", "y"], "web-decision-2": ["z"]})
    live.delete(managed_cluster("x"))
    live.until(lambda: pages(live, "web"), {"web-decision-1": ["y", "z"]})
    live.until(lambda: live.get(web)["status"]["numberOfSelectedClusters"], 2)
    assert conditions(live.get(web))["PlacementSatisfied"] == ("False", "NotAllDecisionsScheduled")

    live.delete(page)  # Somebody else's doing is put right.
    live.until(lambda: pages(live, "web"), {"web-decision-1": ["y", "z"]})
    live.patch(web, spec={"prioritizerPolicy": {"mode": "Wrong"}})
    live.until(lambda: pages(live, "web"), {"web-decision-1": []})
    live.until(
        lambda: conditions(live.get(web))["PlacementMisconfigured"], ("True", "Misconfigured")
    )
    live.delete(web)
    live.until(lambda: distq.status(live.client).to_dict()["workloads"], {})


def test_no_cluster_drops_out_while_it_crosses_a_page_boundary(live):
    names = [f"c{n:03}" for n in range(150)]
    live.create(*ocm_hub(*names), placement("all"))
    live.start("--all-placements")
    live.until(lambda: [len(page) for page in pages(live, "all").values()], [100, 50])
    path = Endpoint(f"{OCM}/v1beta1", "PlacementDecision").path()
    seen, watch = (
        pages(live, "all"),
        live.server.admin.watch(path, live.server.admin.list(path)[1], 60),
    )
    live.create(managed_cluster("a-first"))
    for event in events(watch):
        page = event["object"]
        seen[page["metadata"]["name"]] = [d["clusterName"] for d in page["status"]["decisions"]]
        assert set(names) <= {name for page in seen.values() for name in page}
        assert max(map(len, seen.values())) <= 100
        if sum(map(len, seen.values())) == 151 and "a-first" in seen["all-decision-1"]:
            break
    assert [len(page) for page in seen.values()] == [100, 51]


def test_a_spare_page_is_in_a_decision_group(live):
    def in_group(name):
        selector = {"labelSelector": {"matchLabels": {"is": name}}}
        return {"groupName": f"group-{name}", "groupClusterSelector": selector}

    def strategy(*names):
        return {"groupStrategy": {"decisionGroups": list(map(in_group, names))}}

    clusters = (managed_cluster(name, labels={"is": name}) for name in "xy")
    web = live.create(*ocm_hub(*clusters), ours("web", decisionStrategy=strategy("x", "y")))
    live.start()
    live.until(lambda: pages(live, "web"), {"web-decision-1": ["x"], "web-decision-2": ["y"]})
    path = Endpoint(f"{OCM}/v1beta1", "PlacementDecision").path()
    watch = live.server.admin.watch(path, live.server.admin.list(path)[1], 60)
    live.patch(web, spec={"decisionStrategy": strategy("y", "x")})
    for event in events(watch):
        labels = event["object"]["metadata"]["labels"]
        assert {f"{OCM}/decision-group-index", f"{OCM}/decision-group-name"} <= labels.keys()
        if event["type"] == "DELETED":
            break
    assert pages(live, "web") == {"web-decision-1": ["y"], "web-decision-2": ["x"]}


def test_a_binding_gets_its_clusters_annotation_and_status(live):
    web, copied = binding("web", 4, scheduling=STATIC), binding("copied", 1, scheduling=DUPLICATED)
    copied["kind"] = "ClusterResourceBinding"
    theirs = binding("theirs", 1, schedulerName="default-scheduler")
    live.create(karmada_cluster("x"), karmada_cluster("y"), web, copied, theirs)
    live.start()
    live.until(lambda: conditions(live.get(web)), {"Scheduled": ("True", "Success")})
    stored = live.get(web)
    assert stored["status"]["schedulerObservedGeneration"] == stored["metadata"]["generation"]
    applied = stored["metadata"]["annotations"]["policy.karmada.io/applied-placement"]
    assert (json.loads(applied), replicas(live, web)) == (
        stored["spec"]["placement"],
        {"x": 2, "y": 2},
    )
    assert messages(stored) == {"Scheduled": "Binding has been scheduled successfully."}
    wait_for(lambda: ("web", "ScheduleBindingSucceed") in said(live))

    live.patch(web, spec={"replicas": 6})
    live.until(lambda: replicas(live, web), {"x": 3, "y": 3})
    live.delete(karmada_cluster("x"))
    live.until(lambda: (replicas(live, web), replicas(live, copied)), ({"y": 6}, {"y": 1}))
    generation = live.patch(web, spec={"propagateDeps": True})["metadata"]["generation"]
    live.until(lambda: live.get(web)["status"]["schedulerObservedGeneration"], generation)

    # An eviction, as Karmada's taint manager makes it.
    live.patch(karmada_cluster("y"), spec={"taints": [{"key": "down", "effect": "NoExecute"}]})
    live.settle()
    live.patch(web, spec={"clusters": None})
    live.until(lambda: conditions(live.get(web)), {"Scheduled": ("False", "NoClusterFit")})
    live.settle()
    assert (replicas(live, web), replicas(live, theirs)) == ({}, {})
    assert messages(live.get(web))["Scheduled"].startswith("0/1 clusters are available: 1 cluster")
    wait_for(lambda: ("web", "ScheduleBindingFailed") in said(live))
    before = live.versions()
    live.settle()
    assert live.versions() == before
    live.delete(web)
    live.until(
        lambda: list(distq.status(live.client).to_dict()["workloads"]),
        ["ClusterResourceBinding/copied"],
    )


def bindings(live):
    specs = (body["spec"] for body in live.list(FLEET, "ClusterResourceBinding"))
    return {
        spec["targetCluster"]: (spec["state"], spec["schedulingPolicySnapshotName"])
        for spec in specs
    }


def test_a_kubefleet_placement_gets_its_bindings_and_loses_them(live):
    web = crp("web", 2)
    first = policy_snapshot(web, 0)
    live.create(member("a", labels={"eu": "y"}), member("b"), member("c"), web, first)
    live.start("--kubefleet")
    live.until(
        lambda: conditions(live.get(first)), {"Scheduled": ("True", "SchedulingPolicyFulfilled")}
    )
    assert bindings(live) == dict.fromkeys("bc", ("Scheduled", "web-0"))
    status = live.get(first)["status"]
    assert [(t["clusterName"], t["selected"]) for t in status["targetClusters"]] == [
        ("b", True),
        ("c", True),
        ("a", False),
    ]
    assert status["observedCRPGeneration"] == 7

    on_b = next(
        b for b in live.list(FLEET, "ClusterResourceBinding") if b["spec"]["targetCluster"] == "b"
    )
    live.patch(on_b, spec={"state": "Bound"})
    wait_for(
        lambda: (
            b"Bound"
            in live.client.hget(
                live.space.key("objects"),
                f"ClusterResourceBinding.{FLEET[:-8]}/{on_b['metadata']['name']}",
            )
        )
    )
    live.patch(web, spec={"policy": {"numberOfClusters": 1}})
    live.until(lambda: bindings(live), {"b": ("Bound", "web-0"), "c": ("Unscheduled", "web-0")})

    edited = crp("web", 3, policy={"tolerations": [{"operator": "Exists"}]})
    live.patch(web, spec=edited["spec"])
    live.patch(first, metadata={"labels": {"kubernetes-fleet.io/is-latest-snapshot": "false"}})
    live.create(policy_snapshot(edited, 1))
    live.until(
        lambda: bindings(live),
        dict.fromkeys("ac", ("Scheduled", "web-1")) | {"b": ("Bound", "web-1")},
    )
    live.delete(web)
    live.until(lambda: (bindings(live), live.list(FLEET, "ClusterResourcePlacement")), ({}, []))


def test_a_drained_member_stays_empty_and_a_throttled_placement_lets_its_bindings_go(live):
    def evict(cluster):
        listed = live.list(FLEET, "ClusterResourceBinding")
        live.delete(next(b for b in listed if b["spec"]["targetCluster"] == cluster))

    web = crp("web", 2)
    live.create(*map(member, "abc"), web, policy_snapshot(web, 0))
    live.start("--kubefleet")
    live.until(lambda: set(bindings(live)), {"b", "c"})
    live.settle()
    live.patch(member("c"), spec={"taints": [{"key": "cordon", "effect": "NoSchedule"}]})
    wait_for(lambda: b"cordon" in live.client.hget(live.space.key("objects"), "MemberCluster/c"))
    evict("c")
    live.until(lambda: set(bindings(live)), {"a", "b"})

    live.create(builders.throttle("none", namespaces={}, pods=0))
    wait_for(lambda: distq.status(live.client).to_dict()["throttles"])
    live.settle()
    evict("b")
    live.until(lambda: set(bindings(live)), {"a"})
    live.settle()
    (workload,) = distq.status(live.client).to_dict()["workloads"].values()
    assert (workload["state"], set(bindings(live))) == ("throttled", {"a"})


def test_a_namespaced_placement_gets_namespaced_bindings(live):
    web = crp("web", 1) | {"kind": "ResourcePlacement"}
    snapshot = policy_snapshot(web, 0) | {"kind": "SchedulingPolicySnapshot"}
    live.create(member("a"), web, snapshot, twin := crp("web", 1), policy_snapshot(twin, 0))
    live.start("--kubefleet")
    fulfilled = {"Scheduled": ("True", "SchedulingPolicyFulfilled")}
    live.until(lambda: (conditions(live.get(snapshot)), set(bindings(live))), (fulfilled, {"a"}))
    (made,) = live.list(FLEET, "ResourceBinding")
    assert (made["metadata"]["namespace"], made["spec"]["targetCluster"]) == ("default", "a")
    assert messages(live.get(snapshot))["Scheduled"].endswith("found 1 cluster(s)")
    live.delete(web)
    live.until(lambda: (live.list(FLEET, "ResourceBinding"), set(bindings(live))), ([], {"a"}))


def test_shadow_mode_writes_nothing_and_reports_the_differences(live, cli):
    def differences():
        report = distq.status(live.client, partition="shadow").to_dict()
        return {key: d["mayBeEstimation"] for key, d in report.get("differences", {}).items()}

    agreed, wrong = (
        builders.placement_decision("agreed", "y"),
        builders.placement_decision("wrong", "gone"),
    )
    for page in (agreed, wrong):
        page["status"]["decisions"][0]["reason"] = ""
    live.create(*ocm_hub("x", "y"), placement("agreed", 1), placement("wrong", 1), agreed, wrong)
    live.create(karmada_cluster("k"), binding("web", 2, schedulerName="default-scheduler"))
    before = live.versions()
    live.start("--shadow")
    live.until(differences, {"Placement/default/wrong": False, "ResourceBinding/default/web": True})
    cli("wait", "--redis", live.url, "--partition", "shadow", "--timeout", 45)
    table = cli("status", "--redis", live.url, "--partition", "shadow").stdout
    assert "the hub has gone, and distq would have x" in table
    assert (live.versions(), live.client.keys("distq:{partition:default}*")) == (before, [])
    live.patch(wrong, "/status", status={"decisions": [{"clusterName": "x", "reason": ""}]})
    live.until(differences, {"ResourceBinding/default/web": True})
    kubeconfig = f"--kubeconfig={live.server.kubeconfig}"
    refusal = cli(
        "worker", "--kubernetes", kubeconfig, "--redis", live.url, "--partition", "shadow", code=2
    )
    assert "a shadow's" in refusal.stderr

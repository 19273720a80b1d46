import pytest

import distq
from tests.builders import crp, manifest, member, throttle

EU = {"region": "eu"}
PARENT = {"kubernetes-fleet.io/parent-CRP": "web"}
GROUP = "placement.kubernetes-fleet.io/v1beta1"


def bound(cluster, snapshot):
    spec = {"state": "Bound", "targetCluster": cluster, "schedulingPolicySnapshotName": snapshot}
    return manifest(GROUP, "ClusterResourceBinding", f"web-{cluster}", labels=PARENT, **spec)


def test_picks_stay_until_the_policy_is_edited(scheduler):
    scheduler.apply(member("a", labels=EU), member("b", labels=EU), crp("web", 2, match=EU))
    scheduler.apply(member("b"), member("c", labels=EU), member("d", labels=EU))
    scheduler.apply(crp("web", 3, match=EU))
    assert scheduler["web"]["clusters"] == ["a", "b", "d"]
    scheduler.apply(crp("web", 2, match=EU, policy={"tolerations": [{"operator": "Exists"}]}))
    assert scheduler["web"]["clusters"] == ["a", "d"]  # Obsolete picks win ties, so a beats c.


def test_a_departure_is_made_good_and_a_newcomer_joins_only_who_wants_more(scheduler):
    scheduler.apply(member("a"), member("b"), crp("all"), crp("one", 1))
    scheduler.apply(member("c"))
    assert (scheduler["all"]["clusters"], scheduler["one"]["clusters"], scheduler.cycles) == (
        list("abc"),
        ["b"],
        3,
    )
    scheduler.delete("MemberCluster/b")
    assert (scheduler["all"]["clusters"], scheduler["one"]["clusters"]) == (["a", "c"], ["c"])


def test_a_heartbeat_matters_only_if_it_makes_a_cluster_eligible(scheduler):
    scheduler.apply(member("a", heartbeat="2025-12-31T00:00:00Z"), crp("web", 2))
    scheduler.advance(1)
    scheduler.apply(member("a", heartbeat="2026-01-01T00:00:00Z"))
    scheduler.advance(10)
    scheduler.apply(member("a", heartbeat="2026-01-01T00:00:10Z"))
    assert (scheduler["web"]["clusters"], scheduler.cycles) == (["a"], 2)


@pytest.mark.parametrize(
    ("existing", "clusters"),
    [
        ([bound("a", "web-3")], ["a"]),
        ([bound("a", "web-2"), bound("gone", "web-3")], ["b"]),
        (
            [
                bound("a", "web-3"),
                manifest(GROUP, "ClusterSchedulingPolicySnapshot", "web-3", labels=PARENT),
            ],
            ["b"],
        ),
    ],
)
def test_bindings_of_an_older_policy_are_obsolete(existing, clusters):
    objects = [member("a"), member("b", labels=EU), crp("web", 1, match=EU), *existing]
    assert distq.explain(objects, "ClusterResourcePlacement/web").to_dict()["clusters"] == clusters


def test_an_unreadable_property_is_named():
    selector = {"matchExpressions": [{"name": "cost", "operator": "Lt", "values": ["5"]}]}
    terms = {"clusterSelectorTerms": [{"propertySelector": selector}]}
    affinity = {"clusterAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    objects = [
        member("a", status={"properties": {"cost": {"value": "cheap"}}}),
        crp("web", policy={"affinity": affinity}),
    ]
    result = distq.explain(objects, "ClusterResourcePlacement/web").to_dict()
    assert result["state"] == "misconfigured"
    assert result["message"] == "the property cost of a is not a quantity"


def test_a_pick_ends_with_its_binding(scheduler):
    scheduler.apply(member("a"), member("b"), crp("web", 1), bound("b", "web-0"))
    scheduler.apply(member("b", taints=[{"key": "cordon", "effect": "NoSchedule"}]))
    assert scheduler["web"]["clusters"] == ["b"]
    scheduler.delete(f"ClusterResourceBinding.{GROUP.partition('/')[0]}/web-b")
    assert scheduler["web"]["clusters"] == ["a"]


def test_the_picks_that_are_left_stay_charged(scheduler):
    members = member("a"), member("b"), member("c")
    scheduler.apply(*members, crp("web", 2), bound("b", "web-0"), bound("c", "web-0"))
    scheduler.apply(throttle(namespaces={}, pods=1))
    scheduler.delete(f"ClusterResourceBinding.{GROUP.partition('/')[0]}/web-b")
    assert (scheduler["web"]["clusters"], scheduler.used("ClusterThrottle/t")) == (
        ["c"],
        {"pods": "1"},
    )


def test_a_namespaced_placement_avoids_members_that_lack_its_namespace():
    collected = [{"type": "NamespaceCollectionSucceeded", "status": "True"}]
    members = [
        member(name, status={"conditions": collected, "namespaces": {namespace: "work"}})
        for name, namespace in (("a", "shop"), ("b", "bank"))
    ]
    web = crp("web", namespace="shop") | {"kind": "ResourcePlacement"}
    report = distq.simulate([*members, member("silent"), web]).to_dict()
    assert report["workloads"]["ResourcePlacement/shop/web"]["clusters"] == ["a", "silent"]

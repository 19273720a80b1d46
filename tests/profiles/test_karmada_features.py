"""Resource models, dependencies, and what upstream keeps behind a feature gate."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import distq
from distq.profiles.karmada.nodes import Grade, beside, copies, sets, total
from tests.builders import DUPLICATED, binding, karmada_cluster, modelled_cluster, throttle
from tests.support import race

ONE_CLUSTER = {"spreadConstraints": [{"spreadByField": "cluster", "minGroups": 1, "maxGroups": 1}]}


def features(*names):
    return distq.Settings(karmada_features=names)


def grouped(name, **groups):
    return binding(
        name, 1, scheduling=DUPLICATED, placement=ONE_CLUSTER, workloadAffinityGroups=groups
    )


def composite(name, **components):
    body = binding(
        name, 0, scheduling={"replicaDivisionPreference": "Aggregated"}, placement=ONE_CLUSTER
    )
    del body["spec"]["replicaRequirements"]
    body["spec"]["components"] = [
        {"name": part, "replicas": n, "replicaRequirements": {"resourceRequest": {"cpu": cpu}}}
        for part, (n, cpu) in components.items()
    ]
    return body


def test_a_replica_must_fit_on_one_node_beside_what_is_reserved(scheduler):
    scheduler.apply(
        modelled_cluster("x", nodes=3, cpu=4), binding("wide", 1, 8), binding("first", 2, 3)
    )
    scheduler.apply(binding("second", 2, 3))  # Six CPUs are left, but only one node has three.
    assert scheduler.named("scheduled") == {"first"}
    scheduler.apply(binding("small", 6, 1))
    assert scheduler.named("scheduled") == {"first", "small"}
    scheduler.delete("ResourceBinding/default/first", "ResourceBinding/default/small")
    assert scheduler.named("scheduled") == {"second"}
    scheduler.apply(modelled_cluster("y", nodes=1, cpu=8))
    assert scheduler["wide"]["replicas"] == {"y": 1}


def test_a_status_with_fewer_free_nodes_takes_over_the_reservation(scheduler):
    scheduler.apply(modelled_cluster("x", nodes=3, cpu=4), binding("first", 2, 4))
    scheduler.apply(modelled_cluster("x", nodes=1, cpu=4, used=8))
    scheduler.apply(binding("one", 1, 4), binding("other", 1, 4))
    assert scheduler.named("scheduled") == {"first", "one"}


def test_the_last_node_goes_to_one_of_two_that_race(scheduler):
    scheduler.store(modelled_cluster("x", nodes=1, cpu=4), binding("a", 1, 3), binding("b", 1, 3))
    race(scheduler)
    assert (scheduler.named("scheduled"), scheduler.named("unschedulable")) == ({"b"}, {"a"})


@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 9))), st.integers(1, 5), st.integers(1, 9)
)
def test_what_is_placed_on_nodes_leaves_exactly_the_rest(grades, size, count):
    nodes = tuple(Grade(n, (("cpu", cpu), ("pods", 110_000))) for n, cpu in grades)
    each = ("cpu", size), ("pods", 1000)
    room = sum(n * (cpu // size) for n, cpu in grades)
    left, placed = beside(nodes, {"cpu": size * count, "pods": 1000 * count}), min(count, room)
    assert (copies(nodes, each), copies(left, each)) == (room, room - placed)
    assert total(left).get("cpu", 0) == total(nodes).get("cpu", 0) - placed * size
    assert sets(nodes, [(count, each)], 100) == min(room // count, 100)


def test_a_binding_that_is_only_required_by_others_is_not_scheduled():
    dependency = binding("settings", 0, requiredBy=[{"name": "web", "clusters": [{"name": "x"}]}])
    del dependency["spec"]["placement"]
    assert distq.simulate([karmada_cluster("x"), dependency]).to_dict()["workloads"] == {}


@pytest.mark.parametrize(("kind", "clusters"), [("antiAffinityGroup", 2), ("affinityGroup", 1)])
def test_workload_affinity_holds_even_in_a_race(scheduler, kind, clusters):
    scheduler.apply(
        karmada_cluster("x", 10), karmada_cluster("y", 9), settings=features("WorkloadAffinity")
    )
    a, b = grouped("a", **{kind: "g"}), grouped("b", **{kind: "g"})
    if clusters == 1:  # Left alone, they would part.
        b["spec"]["placement"] = b["spec"]["placement"] | {
            "clusterAffinity": {"clusterNames": ["y"]}
        }
    scheduler.store(a, b)
    race(scheduler)
    assert scheduler.named("scheduled") == {"a", "b"}
    assert len({*scheduler["a"]["clusters"], *scheduler["b"]["clusters"]}) == clusters


def test_anti_affinity_is_within_a_namespace_and_ends_with_the_other_binding(scheduler):
    foreign = grouped("foreign", antiAffinityGroup="g")
    foreign["metadata"]["namespace"] = "other"
    twins = (grouped(name, antiAffinityGroup="g") for name in "ab")
    scheduler.apply(karmada_cluster("x"), foreign, *twins, settings=features("WorkloadAffinity"))
    assert (scheduler.named("scheduled"), scheduler["b"]["reason"]) == (
        {"a", "foreign"},
        "NoClusterFit",
    )
    scheduler.delete("ResourceBinding/default/a")
    scheduler.advance(301)
    assert scheduler["b"]["clusters"] == ["x"]


def test_components_go_whole_to_one_cluster_and_are_reserved_and_charged(scheduler):
    on = features("MultiplePodTemplatesScheduling")
    scheduler.apply(karmada_cluster("x", 6), karmada_cluster("y", 8), throttle(cpu=99), settings=on)
    scheduler.apply(composite("first", manager=(1, 1), workers=(3, 2)))
    scheduler.apply(composite("second", manager=(1, 1), workers=(3, 2)))
    assert (scheduler["first"]["clusters"], scheduler["second"]["state"]) == (
        ["y"],
        "unschedulable",
    )
    assert scheduler.used()["cpu"] == "7"
    scheduler.delete("ResourceBinding/default/first")
    assert scheduler["second"]["clusters"] == ["y"]


@pytest.mark.parametrize(
    ("body", "feature", "without", "within"),
    [
        (binding("web", 0), "EmptyWorkloadPropagation", [], ["x"]),
        (composite("web", a=(1, 1), b=(200, 1)), "MultiplePodTemplatesScheduling", ["x"], []),
        (grouped("web", antiAffinityGroup="g"), "WorkloadAffinity", ["x"], ["x"]),
    ],
)
def test_a_feature_that_is_used_but_off_gets_a_warning(body, feature, without, within):
    objects, key = [karmada_cluster("x"), body], "ResourceBinding/default/web"
    off, on = (distq.explain(objects, key, settings=s).to_dict() for s in (None, features(feature)))
    assert (off["clusters"], on["clusters"], "warnings" in on) == (without, within, False)
    assert off["warnings"][0].endswith(f"karmadaFeatures lacks {feature}")

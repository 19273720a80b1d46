import json
import os
import subprocess

import pytest

import distq
from tests.builders import (
    DUPLICATED,
    binding,
    crp,
    karmada_cluster,
    managed_cluster,
    member,
    ocm_hub,
    placement,
)
from tests.support import ROOT

GOLD = {"tier": "gold"}


def test_one_filter_serves_every_profile(scheduler):
    @distq.cluster_filter("Gold")
    def gold(workload, clusters):
        return clusters.label("tier") == "gold"

    makers = managed_cluster, member, karmada_cluster
    clusters = [make(n, labels=GOLD if n == "b" else {}) for make in makers for n in "abc"]
    scheduler.apply(
        *ocm_hub(), *clusters, placement("o"), crp("f"), binding("k", 1, scheduling=DUPLICATED)
    )
    assert [scheduler[name]["clusters"] for name in "ofk"] == [["b"]] * 3
    scheduler.apply(*(make("c", labels=GOLD) for make in makers))
    assert [scheduler[name]["clusters"] for name in "ofk"] == [["b", "c"]] * 3


def test_a_prioritizer_is_weighted_and_can_be_named_by_a_placement():
    @distq.prioritizer("Long", weight=3, kinds=["Placement"])
    def long_names(workload, clusters):
        return [len(cluster.name) for cluster in clusters]

    def explained(**spec):
        objects = [*ocm_hub("a", "bbb"), placement("p", 1, **spec)]
        return distq.explain(objects, "Placement/default/p").to_dict()

    assert explained()["prioritizers"]["Long"] == {"weight": 3, "scores": {"a": 1, "bbb": 3}}
    assert explained()["clusters"] == ["bbb"]
    against = {"configurations": [{"scoreCoordinate": {"builtIn": "Long"}, "weight": -1}]}
    assert explained(prioritizerPolicy=against)["clusters"] == ["a"]
    assert explained(prioritizerPolicy={"mode": "Exact"})["prioritizers"] == {}


@pytest.mark.parametrize("fault", [lambda: 1 / 0, lambda: [True] * 7, lambda: None])
def test_a_faulty_plugin_fails_only_its_own_key(scheduler, fault):
    @distq.cluster_filter("Faulty")
    def faulty(workload, clusters):
        return fault() if workload.name == "b" else True

    scheduler.apply(*ocm_hub("x"), *map(placement, "abc"))
    assert scheduler.named("scheduled") == {"a", "c"}
    assert (scheduler["b"]["reason"], "Faulty" in scheduler["b"]["message"]) == ("Error", True)


@pytest.mark.parametrize("how", ["entry point", "option"])
def test_the_template_plugins_load(tmp_path, spawn, how):
    if how == "entry point":
        (info := tmp_path / "mine-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[distq.plugins]\nmine = my_plugins\n")
    clusters = [
        managed_cluster("a", labels={"region": "eu"}),
        managed_cluster("b", labels={"region": "eu", "power": "renewable"}),
        managed_cluster("0", labels={"region": "us", "power": "renewable"}),
    ]
    objects = [*ocm_hub(*clusters), placement("p", 1, labels={"residency": "eu"})]
    process = spawn(
        *["-m", "distq", "run", "-", "-o", "json"],
        *(["--plugin", "my_plugins"] if how == "option" else []),
        env=os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT / 'workers'}"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    report = json.loads(process.communicate(json.dumps(objects))[0])
    assert report["workloads"]["Placement/default/p"]["clusters"] == ["b"]

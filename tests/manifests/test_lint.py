"""No field that could change a decision is ignored in silence, and no other gets a warning."""

import json

import pytest
from local_crds import CRDS

import distq
from distq.manifests.harmless import harmless_fields
from distq.manifests.kinds import kind_of
from distq.manifests.shapes import fields_of
from tests.builders import (
    controller,
    placement,
    pod,
    pod_group,
    propagation_policy,
    throttle,
)

DEDENTED = [{"requiredClusterSelector": {"labelSelector": {"matchLabels": None, "env": "dev"}}}]
NOT_IMPLEMENTED = {"spec.affinity", "spec.spreadPolicy"}
OF_OLDER_VERSIONS = {"spec.resource.replicas", "spec.resource.resourcePerReplicas"}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (
            placement("p", predicates=DEDENTED),
            "labelSelector.env is ignored. Should it be under matchLabels?",
        ),
        (
            placement("p") | {"numberOfClusters": 0},
            "numberOfClusters is ignored. Should it be under spec?",
        ),
        (pod("a") | {"metadata": {"name": "a", "team": "ml"}}, "metadata.team is ignored"),
        (pod("a") | {"spec": {"containers": [{"requests": {"cpu": 1}}]}}, "under resources?"),
        (pod_group("g", 2, minResources={"cpu": 1}), "spec.minResources is ignored, as"),
        (controller("Deployment", "a", replica=3), "Did you mean replicas?"),
        (propagation_policy("p", clusterAffinity={"clusterNames": ["x"]}), "under placement?"),
    ],
)
def test_a_field_that_is_misplaced_or_not_implemented_gets_a_warning(caplog, body, words):
    distq.simulate([body])
    assert words in caplog.text


def test_one_warning_stands_for_all_that_have_it(caplog):
    distq.simulate([pod(f"p{n}", future="on") for n in range(3)])
    assert len(caplog.records) == 1
    assert "Pod/default/p0 and 2 more: spec.future is ignored" in caplog.text


def unread(schema, shape, path=""):
    fields = fields_of(shape)
    for name, inner in schema.get("items", schema).get("properties", {}).items():
        if name not in fields and name not in harmless_fields(shape):
            yield path + name
        elif fields.get(name) and name != "status":
            yield from unread(inner, fields[name], f"{path}{name}.")


@pytest.mark.skipif(not any(CRDS.glob("*/crds")), reason="it needs upstream's CRDs in DISTQ_CRDS")
def test_every_field_of_upstreams_is_read_or_harmless_or_gets_a_warning():
    found = set()
    for spec in (crd["spec"] for crd in distq.load(CRDS.glob("*/crds"))):
        if kind := kind_of({"apiVersion": f"{spec['group']}/v1", "kind": spec["names"]["kind"]}):
            for version in spec["versions"]:
                found.update(unread(version["schema"]["openAPIV3Schema"], kind))
    assert found == NOT_IMPLEMENTED | OF_OLDER_VERSIONS


def test_strict_and_require_scheduled_fail_and_a_strict_apply_stores_nothing(cli, url, real):
    def run(*arguments, objects, code):
        return cli(*arguments, "-", input=json.dumps(objects), code=code)

    slip, held = [pod("a", prioritty=1)], [throttle(pods=0), pod("a")]
    run("run", objects=slip, code=0)
    assert "1 scheduled" in run("run", "--strict", objects=slip, code=1).stdout
    run("run", "--strict", objects=held, code=0)
    assert "Pod/default/a" in run("run", "--require-scheduled", objects=held, code=1).stderr
    run("run", "--require-scheduled", objects=held[:1], code=1)
    for objects in (slip, [controller("Job", "a", paralelism=2)]):
        run("apply", "--strict", "--derive", "--redis", url, objects=objects, code=1)
    assert real.keys() == []

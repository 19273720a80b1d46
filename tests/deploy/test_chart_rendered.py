"""What Helm makes of the chart with no cluster at hand."""

import base64
import json
import re
import shutil
import tomllib
from dataclasses import fields

import pytest
import yaml
from helm_chart import CHART, HelmError, helm, render
from kubernetes import client

from distq.bridges.kubernetes.intake import Options, endpoints
from distq.cli.processes import worker
from tests.deploy.values import EVERYTHING
from tests.support import ROOT

ADMISSION = "admissionregistration.k8s.io"
HUB = {"enabled": True, "kueue": True}
pytestmark = pytest.mark.skipif(not shutil.which("helm"), reason="helm is not on PATH")


def of_kind(objects, kind):
    return [body for body in objects if body["kind"].startswith(kind)]


def test_the_chart_is_sound_and_has_the_packages_version():
    helm("lint", "--strict", str(CHART))
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    for body in of_kind(render(), "Deployment"):
        assert body["spec"]["template"]["spec"]["containers"][0]["image"] == f"distq:{version}"


def test_each_rendering_has_new_secrets_and_restarts_all_that_use_them():
    def rendered():
        objects = render()
        data = {k: v for body in of_kind(objects, "Secret") for k, v in body["data"].items()}
        secrets = {key: base64.b64decode(value).decode() for key, value in data.items()}
        assert f":{secrets['redis-password']}@" in secrets["redis-url"]
        owners = of_kind(objects, ("Deployment", "StatefulSet"))
        marks = [body["spec"]["template"]["metadata"]["annotations"] for body in owners]
        (mark,) = {each["checksum/redis"] for each in marks}
        return [secrets["token"], secrets["redis-password"], mark]

    made = rendered() + rendered()
    assert len(set(made)) == 6 and min(map(len, made)) >= 40


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"workers": {}}, "workers"),
        ({"redis": {"enable": False}}, "enable"),
        ({"gate": {"webhook": {"replica": 1}}}, "replica"),
        ({"worker": {"resources": {"limit": {}}}}, "limit"),
        ({"dashboard": {"allowFrom": [{"podselector": {}}]}}, "podselector"),
        ({"dashboard": {"allowChanges": "false"}}, "allowChanges"),
        ({"gate": {"method": "policy"}}, "method"),
        ({"redis": {"enabled": False}}, "redis.existingSecret"),
        ({"kubernetes": {"kueue": True}}, "kubernetes.enabled"),
        ({"kubernetes": HUB | {"pods": False}}, "kubernetes.pods"),
        ({"kubernetes": HUB, "partitions": ["team-*"]}, "one name"),
        ({"autoscaling": {"method": "keda"}}, "prometheusUrl"),
        ({"autoscaling": {"minReplicas": 9}}, "maxReplicas"),
    ],
)
def test_a_mistake_in_the_values_is_refused(values, said):
    with pytest.raises(HelmError, match=said):
        render(**values)


def test_the_newest_policy_that_is_served_is_taken_and_otherwise_the_webhook():
    def mutating(*versions):
        served = (f"--api-versions={ADMISSION}/{v}/MutatingAdmissionPolicy" for v in versions)
        return of_kind(render(*served, kubernetes=HUB), "Mutating")

    stable, beta = mutating("v1beta1", "v1"), mutating("v1beta1")
    assert [body["kind"] for body in mutating("v1alpha1")] == ["MutatingWebhookConfiguration"]
    assert len(beta) == 4 and {body["apiVersion"] for body in beta} == {f"{ADMISSION}/v1beta1"}
    assert stable == [body | {"apiVersion": f"{ADMISSION}/v1"} for body in beta]
    api = client.ApiClient()
    for body in stable:  # The client's classes come from Kubernetes' schema, and drop other fields.
        typed = api.deserialize(json.dumps(body), f"V1{body['kind']}", "application/json")
        assert api.sanitize_for_serialization(typed) == body


@pytest.mark.parametrize("hub", [{"shadow": True}, {"pods": False}, {"kubeconfigSecret": "hub"}])
def test_no_gate_is_added_that_the_workers_would_not_lift(hub):
    objects = render(kubernetes={"enabled": True} | hub, gate={"method": "webhook"})
    assert of_kind(objects, ("Mutating", "Validating")) == []


@pytest.mark.parametrize("shadow", [False, True])
@pytest.mark.parametrize("system", ["pods", "kueue", "volcano", "ocm", "karmada", "kubefleet"])
def test_the_role_may_watch_just_what_the_workers_arguments_have_it_watch(system, shadow):
    hub = {"enabled": True, "shadow": shadow, "pods": system == "kueue", system: True}
    objects = {(body["kind"], body["metadata"]["name"]): body for body in render(kubernetes=hub)}
    (container,) = objects["Deployment", "distq-worker"]["spec"]["template"]["spec"]["containers"]
    given = worker.make_context("worker", container["args"][1:]).params
    options = Options(**{f.name: given[f.name] for f in fields(Options) if f.name in given})
    assert {
        (group, resource)
        for rule in objects["ClusterRole", "distq-read"]["rules"]
        if "watch" in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    } == {
        (each.api_version.rpartition("/")[0], each.path().rpartition("/")[2])
        for each in endpoints(options)
    }


def test_monitoring_has_the_shipped_files_and_selectors_find_their_pods():
    objects = render(**EVERYTHING["webhook"])
    (rules,) = of_kind(objects, "PrometheusRule")
    assert rules["spec"] == yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    (board,) = (body for body in objects if "grafana_dashboard" in body["metadata"]["labels"])
    assert board["data"] == {"distq.json": (CHART / "files/grafana.json").read_text()}
    owners = of_kind(objects, ("Deployment", "StatefulSet"))
    pods = {body["metadata"]["name"]: body["spec"]["template"] for body in owners}
    for body in of_kind(objects, ("Service", "PodMonitor", "PodDisruptionBudget", "NetworkPolicy")):
        if body["kind"] == "ServiceAccount":
            continue
        spec, name = body["spec"], body["metadata"]["name"]
        selector = spec.get("selector") or spec["podSelector"]
        wanted = selector.get("matchLabels", selector).items()
        assert [n for n, pod in pods.items() if wanted <= pod["metadata"]["labels"].items()] == [
            name
        ]
        (port,) = pods[name]["spec"]["containers"][0]["ports"]
        named = re.findall(r'"(?:port|targetPort)": "(\w+)"', json.dumps(spec))
        assert set(named) <= {port["name"]}

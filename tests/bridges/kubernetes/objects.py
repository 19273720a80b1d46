"""The builders' manifests, with what a real API server also insists on."""

from distq.bridges.kubernetes.intake import GATE, OCM_DISABLED
from tests import builders
from tests.builders import OCM

NOW = "2026-01-01T00:00:00Z"


def ours(name, count=None, **spec):
    return builders.placement(name, count, annotations={OCM_DISABLED: "true"}, **spec)


def pages(live, owner):
    listed = live.list(f"{OCM}/v1beta1", "PlacementDecision")
    return {
        page["metadata"]["name"]: [
            d["clusterName"] for d in page.get("status", {}).get("decisions", ())
        ]
        for page in listed
        if page["metadata"]["labels"][f"{OCM}/placement"] == owner
    }


def conditions(body):
    return {
        c["type"]: (c["status"], c["reason"]) for c in body.get("status", {}).get("conditions", ())
    }


def pod(name, cpu=1, gates=(GATE,), **spec):
    body = builders.pod(name, cpu, schedulingGates=[{"name": gate} for gate in gates], **spec)
    body["spec"]["containers"][0]["image"] = "image"
    return body | {"status": None}


def gated(live):
    pods = live.list("v1", "Pod")
    return {
        p["metadata"]["name"]
        for p in pods
        if {"name": GATE} in p["spec"].get("schedulingGates", ())
    }


def binding(name, replicas, schedulerName="distq", **spec):  # noqa: N803
    return builders.binding(name, replicas, "1", schedulerName=schedulerName, **spec)


def member(name, **spec):
    body = builders.member(name, identity={"kind": "ServiceAccount", "name": "agent"}, **spec)
    for condition in body["status"]["agentStatus"][0]["conditions"]:
        condition |= {"reason": "Fine", "message": "", "lastTransitionTime": NOW}
    return body | {"status": body["status"] | {"conditions": []}}


def crp(name, count, **spec):
    selectors = [{"group": "", "version": "v1", "kind": "Namespace", "name": "work"}]
    body = builders.crp(name, count, resourceSelectors=selectors, **spec)
    return body | {"apiVersion": "placement.kubernetes-fleet.io/v1beta1"}


def policy_snapshot(placement, index):
    """As KubeFleet's own controller would make it."""
    name, prefix = placement["metadata"]["name"], "kubernetes-fleet.io/"
    return builders.manifest(
        placement["apiVersion"],
        "ClusterSchedulingPolicySnapshot",
        f"{name}-{index}",
        labels={f"{prefix}parent-CRP": name, f"{prefix}is-latest-snapshot": "true"},
        annotations={f"{prefix}CRP-generation": "7"},
        policy=placement["spec"]["policy"],
        policyHash="aGFzaA==",
    )

"""The builders' manifests, with what a real API server also insists on, and ways to read them."""

from contextlib import contextmanager

from distq.bridges.kubernetes.intake import GATE, OCM_DISABLED
from distq.bridges.kubernetes.protocol import ApiError
from tests import builders
from tests.builders import OCM, manifest
from tests.support import wait_for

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


def replicas(live, body):
    targets = live.get(body)["spec"].get("clusters", ())
    return {target["name"]: target.get("replicas") for target in targets}


def said(live):
    return {(e["involvedObject"]["name"], e["reason"]) for e in live.list("v1", "Event")}


def messages(body):
    return {c["type"]: c["message"] for c in body["status"]["conditions"]}


@contextmanager
def admission_policy(live, *bodies, is_in_force):
    try:
        live.create(*bodies)
        wait_for(is_in_force)
        yield
    finally:
        for body in bodies:
            live.delete(body)


def refusing_edits(live, body, allowed):
    """The API server refuses edits of such objects, unless the CEL expression ``allowed`` holds."""
    group, _, version = body["apiVersion"].rpartition("/")
    rule = {"apiGroups": [group], "apiVersions": [version], "operations": ["UPDATE"]}
    rule["resources"] = [f"{body['kind'].lower()}s"]
    checks = [{"expression": f"{allowed} && !request.dryRun", "message": "not this one"}]
    api, name = "admissionregistration.k8s.io/v1", body["metadata"]["name"]

    def refuses():
        try:
            live.patch(body, "?dryRun=All&", metadata={"labels": {"a": "b"}})
        except ApiError as error:
            return "not this one" in str(error)

    return admission_policy(
        live,
        manifest(
            api,
            "ValidatingAdmissionPolicy",
            name,
            matchConstraints={"resourceRules": [rule]},
            validations=checks,
        ),
        manifest(
            api,
            "ValidatingAdmissionPolicyBinding",
            name,
            policyName=name,
            validationActions=["Deny"],
        ),
        is_in_force=refuses,
    )

"""Gated pods, throttles and PodGroups."""

import pytest
from local_kubernetes import stand_in_crd

import distq
from distq.bridges.kubernetes.protocol import ApiError
from tests.bridges.kubernetes.objects import conditions, gated, pod
from tests.builders import COSCHEDULING, in_gang, manifest, pod_group, throttle
from tests.support import wait_for

POLICIES = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"


def said(live):
    return {
        (event["involvedObject"]["name"], event["reason"]) for event in live.list("v1", "Event")
    }


def test_a_throttles_options_survive_the_server_and_a_bad_one_admits_nothing(live):
    always = [{"timeZone": "Europe/Berlin", "count": 2}]
    limit = distq.throttle("each", per="customer", count=1, rate="3/h", windows=always)
    limit["metadata"]["annotations"]["distq/fair-by"] = "customer"
    pods = {
        name: pod(name, labels={"customer": name[0]}) for name in ("a0", "a1", "a2", "a3", "b0")
    }
    live.create(limit, *pods.values())
    live.start()
    live.until(lambda: gated(live), {"a2", "a3"})
    for name in ("a0", "a1"):
        live.delete(pods[name])
    live.until(lambda: gated(live), {"a3"})
    live.settle()
    assert (gated(live), "turns" in distq.status(live.client).to_dict()) == ({"a3"}, True)

    live.patch(limit, metadata={"annotations": {"distq/rate": "lots"}})
    wait_for(lambda: ("a3", "InvalidThrottle") in said(live))
    live.patch(limit, metadata={"annotations": {"distq/rate": None}})
    live.until(lambda: gated(live), set())


def test_a_gated_pod_is_bound_by_kube_scheduler_once_it_is_admitted(live):
    size = {"cpu": "8", "pods": "9"}
    node = live.create(manifest("v1", "Node", "node", {"capacity": size, "allocatable": size}))
    scheduler = live.server.run(
        "kube-scheduler",
        f"--kubeconfig={live.server.admin_kubeconfig}",
        "--leader-elect=false",
        "--secure-port=0",
    )
    try:
        limit, everywhere = throttle(cpu="2"), throttle("all", namespaces={}, pods=9)
        runs, first, second = (
            pod("runs", gates=()),
            pod("first"),
            pod("second", gates=["distq/admission", "x/other"]),
        )
        live.create(limit, everywhere, runs, first, second)
        live.start()
        live.until(lambda: live.get(first)["spec"].get("nodeName"), "node")
        wait_for(lambda: ("second", "Throttled") in said(live))
        used = {"resourceCounts": {"pod": 2}, "resourceRequests": {"cpu": "2"}}
        live.until(
            lambda: [live.get(t).get("status", {}).get("used") for t in (limit, everywhere)],
            [used] * 2,
        )
        assert live.get(limit)["status"]["throttled"]["resourceRequests"] == {"cpu": True}
        assert gated(live) == {"second"}

        live.patch(first, "/status", status={"phase": "Succeeded"})
        live.until(lambda: live.get(second)["spec"]["schedulingGates"], [{"name": "x/other"}])
        live.create(pod("third"), pod("fourth"))
        live.patch(limit, spec={"threshold": {"resourceRequests": {"cpu": "3"}}})
        live.until(lambda: gated(live), {"fourth"})
        live.delete(limit)
        live.until(lambda: gated(live), set())
    finally:
        scheduler.kill()
        live.delete(node)


def test_pod_groups_start_whole_even_from_a_crd_that_is_installed_later(live):
    def phase(group):
        return live.get(group).get("status", {}).get("phase")

    godel, lonely = pod_group("g", 2), pod_group("lonely", 2, scheduleTimeoutSeconds=1)
    label = {"labels": {"scheduling.x-k8s.io/pod-group": "late"}}
    live.create(
        godel, lonely, pod("g0", **in_gang("g")), pod("l0", **in_gang("lonely")), pod("x0", **label)
    )
    live.start()
    wait_for(
        lambda: (
            {("g0", "MissingMembers"), ("l0", "Timeout"), ("x0", "PodGroupNotFound")} <= said(live)
        )
    )
    live.until(lambda: (phase(godel), phase(lonely)), ("Pending", "Timeout"))
    live.create(pod("g1", **in_gang("g")))
    live.until(lambda: (gated(live), phase(godel)), ({"l0", "x0"}, "Scheduled"))
    live.patch(lonely, spec={"minMember": 1})
    live.until(lambda: gated(live), {"x0"})

    live.server.install(stand_in_crd(COSCHEDULING, "PodGroup", "Namespaced"))
    late = live.create(pod_group("late", 1, group=COSCHEDULING))
    live.until(lambda: (gated(live), phase(late)), (set(), "Scheduling"))
    live.delete(late)
    live.create(pod("x1", **label))
    wait_for(lambda: ("x1", "PodGroupNotFound") in said(live))


@pytest.fixture
def stuck_gates(live):
    """The API server refuses every edit of a pod named "stuck"."""
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["UPDATE"],
        "resources": ["pods"],
    }
    refusal = {"expression": "object.metadata.name != 'stuck'", "message": "not this one"}
    specs = {
        "ies": ("", {"matchConstraints": {"resourceRules": [rule]}, "validations": [refusal]}),
        "ybindings": ("Binding", {"policyName": "stuck", "validationActions": ["Deny"]}),
    }
    for plural, (kind, spec) in specs.items():
        body = manifest(
            "admissionregistration.k8s.io/v1", f"ValidatingAdmissionPolicy{kind}", "stuck", **spec
        )
        live.server.admin.request("POST", POLICIES + plural, body)

    def refused():
        try:
            live.patch(pod("stuck"), "?dryRun=All&", metadata={"labels": {"a": "b"}})
        except ApiError as error:
            return "not this one" in str(error)

    live.create(pod("stuck"))
    wait_for(refused)
    yield
    for plural in specs:
        live.server.admin.request("DELETE", f"{POLICIES}{plural}/stuck")


@pytest.mark.parametrize("unanswered_attempt", [False, True])
def test_a_gate_that_will_not_lift_is_shown_and_then_frees_the_quota(
    live, stuck_gates, unanswered_attempt
):
    def stuck():
        return distq.status(live.client).to_dict()["workloads"].get("Pod/default/stuck", {})

    if unanswered_attempt:
        live.client.hset(live.space.key("doubts"), "Pod/default/stuck", 1)
    live.create(throttle(pods=1), pod("waits"))
    live.start()
    wait_for(lambda: stuck().get("reason") == "DeliveryFailed")
    assert ("not this one" in stuck()["message"], gated(live)) == (True, {"stuck", "waits"})
    live.until(lambda: gated(live), {"stuck"})
    assert (stuck()["state"], stuck()["reason"]) == ("unschedulable", "GateNotLifted")
    assert ("distq/Admitted" in conditions(live.get(pod("stuck")))) == unanswered_attempt
    wait_for(lambda: ("stuck", "GateNotLifted") in said(live))

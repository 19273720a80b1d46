"""Gated pods, throttles and PodGroups."""

import pytest
from helm_chart import gate_policies
from local_crds import minimal_crd

import distq
from distq.bridges.kubernetes.intake import GATE
from tests.bridges.kubernetes.objects import (
    admission_policy,
    conditions,
    gated,
    pod,
    refusing_edits,
    said,
)
from tests.builders import COSCHEDULING, in_gang, manifest, namespace, pod_group, throttle
from tests.support import wait_for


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
    scheduler = live.server.run_component("kube-scheduler")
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
    live.start("--pod-group-phase")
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

    live.server.install(minimal_crd(COSCHEDULING, "v1alpha1", "Namespaced", "PodGroup"))
    late = live.create(pod_group("late", 1, group=COSCHEDULING))
    live.until(lambda: (gated(live), phase(late)), (set(), "Scheduling"))
    live.delete(late)
    live.create(pod("x1", **label))
    wait_for(lambda: ("x1", "PodGroupNotFound") in said(live))


@pytest.fixture
def stuck_gates(live):
    """The API server refuses every edit of a pod named "stuck"."""
    with refusing_edits(live, live.create(pod("stuck")), "object.metadata.name != 'stuck'"):
        yield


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
    live.settle()
    assert (stuck()["state"], stuck()["reason"]) == ("unschedulable", "GateNotLifted")
    assert ("distq/Admitted" in conditions(live.get(pod("stuck")))) == unanswered_attempt
    wait_for(lambda: ("stuck", "GateNotLifted") in said(live))


def test_a_pod_groups_phase_is_left_alone_and_terminating_members_do_not_count(live):
    group = live.create(throttle(pods=3), pod_group("g", 3))
    old = [pod(f"old{n}", gates=(), nodeName="n", **in_gang("g")) for n in range(2)]
    for body in old:
        live.create(body)
        live.server.admin.request(
            "DELETE", f"/api/v1/namespaces/default/pods/{body['metadata']['name']}"
        )
    live.create(*(pod(f"new{n}", **in_gang("g")) for n in range(3)))
    live.start()
    wait_for(lambda: ("new0", "Throttled") in said(live))
    live.settle()
    assert len(gated(live)) == 3
    for body in old:
        live.delete(body)
    live.until(lambda: gated(live), set())
    live.settle()
    assert live.get(group) == group


def test_a_shrink_in_place_frees_quota_once_the_node_has_done_it(live):
    def size(cpu):
        return {"name": "main", "resources": {"requests": {"cpu": cpu}}}

    def node_reports(cpu):
        status = size(cpu) | {"allocatedResources": {"cpu": cpu}, "image": "image", "imageID": ""}
        live.patch(
            big,
            "/status",
            status={"containerStatuses": [status | {"ready": True, "restartCount": 0}]},
        )

    big = pod("big", gates=(), nodeName="n")
    big["spec"]["containers"][0] |= size("4")
    (container,) = live.create(throttle(cpu="4"), big)["spec"]["containers"]
    node_reports("4")
    live.patch(big, "/resize", spec={"containers": [container | size("1")]})
    live.create(pod("next", 3))
    live.start()
    wait_for(lambda: ("next", "Throttled") in said(live))
    node_reports("1")
    live.until(lambda: gated(live), set())


def test_only_what_is_read_of_a_pod_reaches_redis(live):
    body = pod("a", annotations={"a-copy": "hunter2"})
    body["spec"]["containers"][0] |= {
        "env": [{"name": "P", "value": "hunter2"}],
        "args": ["hunter2"],
    }
    body["spec"]["initContainers"] = [body["spec"]["containers"][0] | {"name": "first"}]
    live.create(throttle(pods=0), body)
    live.start()
    wait_for(lambda: ("a", "Throttled") in said(live))
    stored = live.client.hget(live.space.key("objects"), "Pod/default/a")
    assert (b"cpu" in stored, b"hunter2" in stored) == (True, False)
    live.delete(throttle())
    live.until(lambda: gated(live), set())
    assert live.get(body)["spec"]["containers"][0]["args"] == ["hunter2"]


def test_the_shipped_policy_gates_the_pods_of_labelled_namespaces(live):
    def gates(where, **spec):
        path = f"/api/v1/namespaces/{where}/pods"
        made = live.server.admin.request(
            "POST", path, pod("a", **{"gates": ()} | spec), dryRun="All"
        )
        return sorted(gate["name"] for gate in made["spec"].get("schedulingGates", ()))

    live.create(namespace("gated", **{GATE: "enabled"}))
    policy = gate_policies()
    with admission_policy(live, *policy, is_in_force=lambda: gates("gated")):
        assert gates("gated") == gates("gated", gates=[GATE]) == [GATE]
        assert gates("gated", gates=["x/other"]) == [GATE, "x/other"]
        assert gates("default") == gates("gated", nodeName="n") == []


def test_volcanos_gangs_count_only_when_asked(live):
    live.server.install(minimal_crd("scheduling.volcano.sh", "v1beta1", "Namespaced", "PodGroup"))
    member = {"annotations": {"scheduling.k8s.io/group-name": "g"}}
    group = live.create(manifest("scheduling.volcano.sh/v1beta1", "PodGroup", "g", minMember=3))
    live.create(pod("a", **member))
    first = live.start()
    live.until(lambda: gated(live), set())
    first.terminate()
    first.wait()
    live.create(pod("b", **member))
    live.start("--volcano")
    wait_for(lambda: ("b", "MissingMembers") in said(live))
    live.create(pod("c", **member))
    live.until(lambda: gated(live), set())
    live.delete(group)

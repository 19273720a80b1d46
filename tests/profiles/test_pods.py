"""What a Pod is charged, in each of its states."""

import pytest

import distq
from tests.builders import gang, pod, throttle

INFEASIBLE = [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]
DELETED = "2026-01-01T00:00:00Z"


def asking(name="main", **requests):
    return {"name": name, "resources": {"requests": requests}}


def granted(in_force, allocated, name="main"):
    return asking(name, cpu=in_force) | {"allocatedResources": {"cpu": allocated}}


@pytest.mark.parametrize(
    ("spec", "status", "expected"),
    [
        ({}, {"containerStatuses": [granted(4, 4)]}, {"cpu": "4"}),
        ({}, {"containerStatuses": [granted(4, 2)]}, {"cpu": "4"}),
        ({}, {"containerStatuses": [granted(1, 3)]}, {"cpu": "3"}),
        ({}, {"containerStatuses": [granted(1, 1)]}, {"cpu": "2"}),
        ({}, {"containerStatuses": [granted(1, 1)], "conditions": INFEASIBLE}, {"cpu": "1"}),
        ({}, {"containerStatuses": [{"name": "main"}]}, {"cpu": "2"}),
        (
            {"initContainers": [asking("side", cpu=1) | {"restartPolicy": "Always"}]},
            {"initContainerStatuses": [granted(3, 3, "side")]},
            {"cpu": "5"},
        ),
        (
            {"initContainers": [asking("once", cpu=1)]},
            {"initContainerStatuses": [granted(9, 9, "once")]},
            {"cpu": "2"},
        ),
        ({"resources": {"requests": {"cpu": 3}}}, granted(6, 6), {"cpu": "6"}),
        (
            {"resources": {"limits": {"cpu": 8, "hugepages-2Mi": "4Mi"}}, "overhead": {"cpu": 1}},
            {},
            {"cpu": "3", "hugepages-2Mi": "4Mi"},
        ),
    ],
)
def test_a_pod_holds_what_kube_scheduler_counts(spec, status, expected):
    body = pod("a", nodeName="n") | {"status": status}
    body["spec"] |= {"containers": [asking(cpu=2)]} | spec
    report = distq.simulate([throttle(cpu=99, **{"hugepages-2Mi": "1Gi"}), body]).to_dict()
    assert report["throttles"]["Throttle/default/t"]["used"] == expected | {"pods": "1"}


def test_terminating_members_hold_quota_but_do_not_keep_their_gang_started(scheduler):
    group, *members = gang("g", 5, least=3, cpu=1)
    for old in members[:2]:
        old["metadata"]["deletionTimestamp"], old["spec"]["nodeName"] = DELETED, "n"
    scheduler.apply(throttle(cpu=3), group, *members)
    scheduler.delete("Pod/default/g0")
    assert (scheduler.named("scheduled"), scheduler.used()["cpu"]) == ({"g1"}, "1")
    scheduler.delete("Pod/default/g1")
    assert scheduler.named("scheduled") == {"g2", "g3", "g4"}


def test_only_a_condition_that_bears_on_the_charge_causes_a_cycle(scheduler):
    def cycles_after(conditions):
        scheduler.apply(pod("a") | {"status": {"conditions": conditions}})
        return scheduler.cycles

    before = cycles_after([])
    assert cycles_after([{"type": "distq/Admitted", "reason": "GateNotLifted"}]) == before
    assert cycles_after(INFEASIBLE) == before + 1

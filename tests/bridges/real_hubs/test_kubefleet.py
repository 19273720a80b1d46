"""Beside KubeFleet's real eviction controller.

The program is any that runs that controller without KubeFleet's scheduler, takes --kubeconfig, and
listens on no port. The test does the little that is needed of the other controllers.
"""

import os
import shutil
from pathlib import Path

import pytest

import distq
from tests.bridges.kubernetes.objects import conditions, crp, member, policy_snapshot
from tests.builders import manifest

PROGRAM = "kubefleet-eviction-controller"
SOURCE = os.environ.get("DISTQ_FLEET_SOURCE", "")
FLEET = "placement.kubernetes-fleet.io/v1beta1"

pytestmark = [
    pytest.mark.skipif(not shutil.which(PROGRAM), reason=f"not on PATH: {PROGRAM}"),
    pytest.mark.skipif(not SOURCE, reason="set DISTQ_FLEET_SOURCE to KubeFleet's source folder"),
]


def bindings(live):
    return [
        body | {"apiVersion": FLEET, "kind": "ClusterResourceBinding"}
        for body in live.list(FLEET, "ClusterResourceBinding")
    ]


def targets(live):
    found = {}
    for body in bindings(live):
        owner = body["metadata"]["labels"]["kubernetes-fleet.io/parent-CRP"]
        found[owner] = sorted([*found.get(owner, ()), body["spec"]["targetCluster"]])
    return found


def test_a_drained_member_stays_empty_until_it_is_uncordoned(live):
    hub = live.server
    hub.start()
    hub.install(*distq.load(Path(SOURCE, "config/crd/bases").glob("*.kubernetes-fleet.io_*")))
    hub.run(PROGRAM, f"--kubeconfig={hub.admin_kubeconfig}")
    live.create(member("a"), member("b"), member("c"))
    for placement in (crp("two", 2), crp("all", None, policy={"placementType": "PickAll"})):
        live.create(placement, policy_snapshot(placement, 0))
    live.start("--kubefleet")
    live.until(lambda: targets(live), {"two": ["b", "c"], "all": ["a", "b", "c"]})
    for body in bindings(live):
        live.patch(body, spec={"state": "Bound"})

    live.patch(member("c"), spec={"taints": [{"key": "cordon", "effect": "NoSchedule"}]})
    for name in ("two", "all"):
        spec = {"placementName": name, "clusterName": "c"}
        eviction = live.create(manifest(FLEET, "ClusterResourcePlacementEviction", name, **spec))
        executed = "True", "ClusterResourcePlacementEvictionExecuted"
        live.until(lambda body=eviction: conditions(live.get(body)).get("Executed"), executed)
    drained = {"two": ["a", "b"], "all": ["a", "b"]}
    live.until(lambda: targets(live), drained)
    live.settle()
    assert targets(live) == drained

    live.patch(member("c"), spec={"taints": None})
    live.until(lambda: targets(live), drained | {"all": ["a", "b", "c"]})

"""Beside OCM's real placement controller."""

import shutil

import pytest
from local_redis import free_port

from distq.bridges.kubernetes.intake import OCM_DISABLED
from tests.bridges.real_hubs.support import conditions, events, listed, stop, until_alike
from tests.builders import OCM, managed_cluster, manifest, namespace, ocm_hub, placement
from tests.support import wait_for

pytestmark = [
    pytest.mark.skipif(not shutil.which("placement"), reason="not on PATH: placement"),
    pytest.mark.timeout(300),
]

API = f"{OCM}/v1beta1"
EARLY, LATE = "early", "late"  # First decided by OCM, and by distq.
# Balance is left out, since by it one twin would move the other.
BY_CPU = {
    "mode": "Exact",
    "configurations": [{"scoreCoordinate": {"builtIn": "ResourceAllocatableCPU"}, "weight": 1}],
}
PLACEMENTS = {
    "largest": {"count": 2},
    "labelled": {"match": {"region": "eu"}},
    "grouped": {"decisionStrategy": {"groupStrategy": {"clustersPerDecisionGroup": 2}}},
    "too-many": {"count": 4},
    "unmatched": {"match": {"region": "moon"}},
    "unbound": {"clusterSets": ["absent"]},
}


def start_controller(server):
    return server.run(
        "placement",
        "controller",
        f"--kubeconfig={server.admin_kubeconfig}",
        "--namespace=default",
        "--disable-leader-election",
        f"--listen=127.0.0.1:{free_port()}",
    )


def place_all(live, where, **annotations):
    binding = manifest(f"{OCM}/v1beta2", "ManagedClusterSetBinding", "all", clusterSet="all")
    binding["metadata"]["namespace"] = where
    live.create(namespace(where), binding)
    return [
        placement(name, namespace=where, annotations=annotations, **spec)
        for name, spec in (
            (name, {"prioritizerPolicy": BY_CPU} | spec) for name, spec in PLACEMENTS.items()
        )
    ]


def pages(live, where):
    return {
        name: (page["metadata"]["labels"], page.get("status"))
        for name, page in listed(live, API, "PlacementDecision", where).items()
    }


def chosen(live, where, page):
    _, status = pages(live, where).get(page, (None, None))
    return [decision["clusterName"] for decision in (status or {}).get("decisions") or ()]


def statuses(live, where):
    return {
        name: {"numberOfSelectedClusters": 0}
        | body.get("status", {})
        | {"conditions": conditions(body)}
        for name, body in listed(live, API, "Placement", where).items()
    }


def assert_twins(live):
    until_alike(live, pages, EARLY, LATE)
    until_alike(live, statuses, EARLY, LATE)
    until_alike(live, lambda *place: dict.fromkeys(events(*place), True), EARLY, LATE)


def written(live, *namespaces):
    """A Placement's own version is no guide, since to annotate it changes that."""
    found = {}
    for where in namespaces:
        for name, body in listed(live, API, "Placement", where).items():
            found[where, name] = body["status"]
        for name, page in listed(live, API, "PlacementDecision", where).items():
            found[where, name] = page["metadata"]["resourceVersion"]
    return found


def wait_for_controller(live, name):
    """It takes its queue in order. The first of these may overtake what it lists as it starts."""
    for marker in (placement(f"{name}-1"), placement(f"{name}-2")):
        live.create(marker)
        wait_for(lambda marker=marker: conditions(live.get(marker)))


@pytest.mark.parametrize("route", ["annotation", "all-placements"])
def test_twins_agree_and_a_hand_over_rewrites_nothing(live, route):
    hub, annotations = live.server, {OCM_DISABLED: "true"} if route == "annotation" else {}
    hub.start("ocm")
    eu = {"region": "eu"}
    sized = managed_cluster("x", cpu=1, labels=eu), managed_cluster("y", cpu=2, labels=eu)
    live.create(*ocm_hub(*sized, managed_cluster("z", cpu=4)))
    early, late = place_all(live, EARLY), place_all(live, LATE, **annotations)
    live.create(*early)
    controller = start_controller(hub)
    wait_for_controller(live, "started")
    assert chosen(live, EARLY, "largest-decision-1") == ["y", "z"]

    before = written(live, EARLY)
    if annotations:
        live.start()
        for body in early:
            live.patch(body, metadata={"annotations": annotations})
    else:
        stop(controller)
        live.start("--all-placements")
    live.create(*late)
    assert_twins(live)
    live.settle()
    assert written(live, EARLY) == before

    live.create(managed_cluster("w", cpu=8, labels=eu))
    live.until(lambda: chosen(live, EARLY, "largest-decision-1"), ["w", "z"])
    live.settle()
    assert_twins(live)

    # The controller decides everything anew, so it would rewrite whatever it disagrees with.
    before = written(live, EARLY, LATE)
    if annotations:
        for body in early + late:
            live.patch(body, metadata={"annotations": {OCM_DISABLED: None}})
    else:
        stop(live.workers[0])
        start_controller(hub)
    wait_for_controller(live, "back")
    assert written(live, EARLY, LATE) == before
    live.delete(managed_cluster("w"))
    live.until(lambda: chosen(live, LATE, "largest-decision-1"), ["y", "z"])
    assert_twins(live)

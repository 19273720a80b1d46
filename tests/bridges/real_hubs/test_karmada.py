"""Beside a real Karmada control plane. A namespace is named for the scheduler of its policies."""

import json

import pytest
from local_karmada import CLUSTERS, LocalKarmada, what_is_missing
from local_redis import free_port

import distq
from tests.bridges.real_hubs.support import conditions, events, listed, stop, until_alike
from tests.builders import DUPLICATED, DYNAMIC, manifest, namespace
from tests.support import fetch, wait_for

pytestmark = [
    pytest.mark.skipif(bool(what_is_missing()), reason=what_is_missing() or ""),
    pytest.mark.timeout(600),
]

KARMADA = "reference"  # Stays with a karmada-scheduler throughout.
SWITCHED = "default-scheduler"  # Goes from a karmada-scheduler to distq, and back.
DISTQ = "distq"
POLICY, WORK = "policy.karmada.io/v1alpha1", "work.karmada.io/v1alpha2"
WEIGHTS = [
    {"targetCluster": {"clusterNames": [name]}, "weight": weight}
    for name, weight in {"m1": 3, "m2": 2, "m3": 1}.items()
]
STATIC = {"weightPreference": {"staticWeightList": WEIGHTS}}
AGGREGATED = {"replicaDivisionPreference": "Aggregated"}


@pytest.fixture
def server(tmp_path):
    """Room is as 4:2:1, and so ample that no reservation tips a division, and none is a tie."""
    with LocalKarmada(tmp_path) as server:
        server.start()
        server.join("m1", nodes=8, cpu=128)
        server.join("m2", nodes=8, cpu=64)
        server.join("m3", nodes=64, cpu=4)
        for name in (KARMADA, SWITCHED):  # The third came with the service account.
            server.create(namespace(name))
        server.start_scheduler(KARMADA)
        yield server


def deploy(live, where, name, replicas, scheduling, *, cpu=2, on=(), pod=None, **options):
    """Other keyword arguments go to the placement, or with `policy` to the policy's spec."""
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
    spec = {"schedulerName": where, "resourceSelectors": [target]} | options.pop("policy", {})
    spec["placement"] = {"replicaScheduling": scheduling, "clusterAffinity": {"clusterNames": on}}
    spec["placement"] |= options
    policy = manifest(POLICY, "PropagationPolicy", name, **spec)
    live.server.admin.request(
        "POST", f"/apis/{POLICY}/namespaces/{where}/propagationpolicies", policy
    )
    container = {"name": "main", "image": "image", "resources": {"requests": {"cpu": cpu}}}
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]} | (pod or {})}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    live.create(manifest("apps/v1", "Deployment", name, namespace=where, **spec))


def deploy_all(live, where):
    deploy(live, where, "duplicated", 1, DUPLICATED)
    deploy(live, where, "static", 6, STATIC)
    deploy(live, where, "dynamic", 7, DYNAMIC)
    deploy(live, where, "aggregated", 2, AGGREGATED, on=["m2", "m3"])
    two = {"spreadByField": "cluster", "minGroups": 2, "maxGroups": 2}
    deploy(live, where, "spread", 1, DUPLICATED, spreadConstraints=[two])
    # m3 has CPUs enough for these two, but on no single node.
    deploy(live, where, "large", 6, DYNAMIC, cpu=8)
    deploy(live, where, "too-large", 1, DYNAMIC, cpu=8, on=["m3"])
    # Karmada runs its filters in no fixed order, so only one of them may refuse.
    anything = [{"operator": "Exists"}]
    deploy(live, where, "nowhere", 1, DUPLICATED, on=["absent"], clusterTolerations=anything)
    live.create(manifest("v1", "ConfigMap", "settings", namespace=where))
    mount = {"volumes": [{"name": "settings", "configMap": {"name": "settings"}}]}
    deploy(live, where, "mounting", 1, AGGREGATED, pod=mount, policy={"propagateDeps": True})


def scale(live, namespaces, **replicas):
    for where in namespaces:
        for name, count in replicas.items():
            deployment = manifest("apps/v1", "Deployment", name, namespace=where)
            live.patch(deployment, spec={"replicas": count})


def bindings(live, where):
    found = listed(live, WORK, "ResourceBinding", where)
    return {body["spec"]["resource"]["name"]: body for body in found.values()}


def clusters(live, where):
    return {
        name: {c["name"]: c.get("replicas") for c in body["spec"].get("clusters", ())}
        for name, body in bindings(live, where).items()
    }


def verdicts(live, where):
    return {name: conditions(body).get("Scheduled") for name, body in bindings(live, where).items()}


def reasons(live, where):
    return {name: verdict and verdict[1] for name, verdict in verdicts(live, where).items()}


def scheduling_events(live, where):
    return {event: True for event in events(live, where) if event[-1].startswith("Schedule")}


def works(live, where):
    """The Works of a member that is lost stay, marked for deletion."""
    found = {name: {} for name in bindings(live, where)}
    for work in live.list("work.karmada.io/v1alpha1", "Work"):
        (body,), metadata = work["spec"]["workload"]["manifests"], work["metadata"]
        if body["metadata"].get("namespace") == where and "deletionTimestamp" not in metadata:
            member = metadata["namespace"].removeprefix("karmada-es-")
            replicas = body.get("spec", {}).get("replicas")
            found.setdefault(body["metadata"]["name"], {})[member] = replicas
    return found


def assert_twins(live, expected, *others):
    """All have these clusters, Works on them, and Karmada's own conditions and Events."""
    dependency = {"settings": dict.fromkeys(expected["mounting"])} if "settings" in expected else {}
    for where in (KARMADA, *others):
        live.until(lambda where=where: clusters(live, where), expected)
        live.until(lambda where=where: works(live, where), expected | dependency)
    until_alike(live, verdicts, KARMADA, *others)
    until_alike(live, scheduling_events, KARMADA, *others)


def written_by_distq(live, where):
    return {
        name
        for name, body in bindings(live, where).items()
        if any(entry["manager"] == "distq" for entry in body["metadata"]["managedFields"])
    }


def generations(live, where):
    return {name: body["metadata"]["generation"] for name, body in bindings(live, where).items()}


def report(live, partition="default"):
    return distq.status(live.client, partition=partition).to_dict()


def test_twins_agree_from_shadow_mode_to_the_switch_back(live, cli):
    hub, everywhere = live.server, (KARMADA, SWITCHED, DISTQ)
    scheduler = hub.start_scheduler(SWITCHED)
    deploy_all(live, KARMADA)
    deploy_all(live, SWITCHED)
    expected = {
        "duplicated": {"m1": 1, "m2": 1, "m3": 1},
        "static": {"m1": 3, "m2": 2, "m3": 1},
        "dynamic": {"m1": 4, "m2": 2, "m3": 1},
        "aggregated": {"m2": 2},
        "spread": {"m1": 1, "m2": 1},
        "large": {"m1": 4, "m2": 2},
        "too-large": {},
        "nowhere": {},
        "mounting": {"m1": 1},
        "settings": {},
    }
    failures = {"too-large": "Unschedulable", "nowhere": "NoClusterFit", "settings": None}
    live.until(lambda: reasons(live, KARMADA), dict.fromkeys(expected, "Success") | failures)
    assert_twins(live, expected, SWITCHED)

    # Shadow mode finds no difference, from the hub's decisions or from scratch.
    shadow = live.start("--shadow")
    wait_for(lambda: report(live, "shadow")["workloads"])
    cli("wait", "--redis", live.url, "--partition", "shadow", "--timeout", 45)
    seen = report(live, "shadow")
    assert f"ResourceBinding/{SWITCHED}/large-deployment" in seen["workloads"]
    assert (seen["differences"], seen["differencesFromScratch"]) == ({}, {})
    stop(shadow)

    # The switch-over rewrites nothing, and new workloads go where Karmada's went.
    stop(scheduler)
    before, port = generations(live, SWITCHED), free_port()
    names = f"--karmada-scheduler={SWITCHED}", f"--karmada-scheduler={DISTQ}"
    worker = live.start(*names, f"--metrics-port={port}")
    deploy_all(live, DISTQ)
    assert_twins(live, expected, SWITCHED, DISTQ)
    live.settle()
    assert (written_by_distq(live, SWITCHED), generations(live, SWITCHED)) == (set(), before)
    assert written_by_distq(live, DISTQ) == set(expected) - {"settings"}

    scale(live, everywhere, duplicated=2, static=12, dynamic=14, aggregated=4, large=3)
    expected |= {
        "duplicated": {"m1": 2, "m2": 2, "m3": 2},
        "static": {"m1": 6, "m2": 4, "m3": 2},
        "dynamic": {"m1": 8, "m2": 4, "m3": 2},
        "aggregated": {"m2": 4},
        "large": {"m1": 2, "m2": 1},
    }
    assert_twins(live, expected, SWITCHED, DISTQ)

    # A member is lost. Karmada only cordons it, and evicts once it is tainted NoExecute.
    hub.members["m2"].close()
    cordon = wait_for(lambda: hub.admin.request("GET", f"{CLUSTERS}/m2")["spec"].get("taints"))
    taints = [*cordon, {"key": "lost", "effect": "NoExecute"}]
    hub.admin.request("PATCH", f"{CLUSTERS}/m2", {"spec": {"taints": taints}})
    expected |= {
        "duplicated": {"m1": 2, "m3": 2},
        "static": {"m1": 9, "m3": 3},
        "dynamic": {"m1": 11, "m3": 3},
        "aggregated": {"m3": 4},
        "spread": {"m1": 1, "m3": 1},
        "large": {"m1": 3},
    }
    assert_twins(live, expected, SWITCHED, DISTQ)

    # Without the aggregated server, distq goes on from its last copy of the Clusters, and says so.
    hub.aggregated_server.kill()
    live.until(lambda: list(report(live).get("stale", ())), ["Cluster"])
    assert report(live)["stale"]["Cluster"].keys() == {"since", "error"}
    live.until(lambda: fetch(port, "/readyz"), 503)
    scale(live, everywhere, static=4, large=4)
    expected |= {"static": {"m1": 3, "m3": 1}, "large": {"m1": 4}}
    assert_twins(live, expected, SWITCHED, DISTQ)
    assert "Cluster" in cli("wait", "--redis", live.url, "--timeout", 3, code=1).output
    hub.start_aggregated_server()
    live.until(lambda: report(live).get("stale"), None)
    live.until(lambda: isinstance(fetch(port, "/readyz"), str), True)
    cli("wait", "--redis", live.url, "--timeout", 45)

    # Karmada takes all of distq's decisions as they are, and goes on from them.
    stop(worker)
    for where in (SWITCHED, DISTQ):
        before = generations(live, where)
        hub.start_scheduler(where)
        scale(live, [where], static=8)
        live.until(lambda where=where: works(live, where)["static"], {"m1": 6, "m3": 2})
        assert generations(live, where) | {"static": None} == before | {"static": None}
    scale(live, [KARMADA], static=8)
    assert_twins(live, expected | {"static": {"m1": 6, "m3": 2}}, SWITCHED, DISTQ)


def test_a_write_that_a_quota_refuses_moves_nothing_later(live):
    both, placed = (KARMADA, DISTQ), {"web": {"m2": 6}}
    live.start()
    for where in both:
        quota = manifest(
            POLICY, "FederatedResourceQuota", "q", namespace=where, overall={"cpu": 20}
        )
        live.create(quota)
        wait_for(lambda quota=quota: live.get(quota).get("status", {}).get("overall"))
        deploy(live, where, "web", 6, DYNAMIC, on=["m2"])
    assert_twins(live, placed, DISTQ)

    for where in both:
        path = f"/apis/{POLICY}/namespaces/{where}/propagationpolicies/web"
        wider = {"clusterAffinity": {"clusterNames": ["m1", "m2", "m3"]}}
        live.server.admin.request("PATCH", path, {"spec": {"placement": wider}})
        wait_for(lambda where=where: "m1" in applied_placement(live, where))
    scale(live, both, web=40)
    for where in both:
        live.until(lambda where=where: reasons(live, where), {"web": "QuotaExceeded"})
        assert clusters(live, where) == placed
    theirs, ours = (verdicts(live, where)["web"] for where in both)
    assert ours == ("False", "QuotaExceeded", theirs[2].replace(KARMADA, DISTQ))
    until_alike(live, scheduling_events, *both)

    scale(live, both, web=6)
    for where in both:
        wait_for(lambda where=where: is_observed(bindings(live, where)["web"], replicas=6))
    live.settle()
    for where in both:
        assert clusters(live, where) == works(live, where) == placed
    # Karmada leaves its last complaint standing until it next has something to schedule.
    assert [reasons(live, where)["web"] for where in both] == ["QuotaExceeded", "Success"]


def applied_placement(live, where):
    annotations = bindings(live, where)["web"]["metadata"]["annotations"]
    return annotations["policy.karmada.io/applied-placement"]


def is_observed(binding, replicas):
    observed = binding["status"]["schedulerObservedGeneration"]
    return (binding["spec"]["replicas"], observed) == (replicas, binding["metadata"]["generation"])


def test_a_reservation_ends_on_a_quiet_cluster(live, cli):
    settings = manifest("distq/v1", "Settings", "distq", statusLagSeconds=10)
    cli("apply", "--redis", live.url, "-", input=json.dumps(settings))
    live.start()
    both, held_back = (KARMADA, DISTQ), {"suspension": {"dispatching": True}}
    for where in both:
        deploy(live, where, "all-of-it", 128, DUPLICATED, on=["m3"], policy=held_back)
        live.until(lambda where=where: clusters(live, where), {"all-of-it": {"m3": 128}})
        deploy(live, where, "small", 2, DYNAMIC, on=["m3"])
    live.until(lambda: reasons(live, DISTQ).get("small"), "Unschedulable")
    for where in both:
        live.until(lambda where=where: works(live, where)["small"], {"m3": 2})
    until_alike(live, verdicts, *both)

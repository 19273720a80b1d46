"""Synthetic KubeFleet, Karmada and kube-throttler hubs, as make_fleet.py has one for OCM."""

from __future__ import annotations

import random
from typing import Any

import distq
from benchmarks.make_fleet import LABELS, PLATFORMS, REGIONS, make_expression, pick

Manifest = dict[str, Any]

NAMESPACES_PER_CLUSTER_THROTTLE = 9


def _manifest(api_version: str, kind: str, name: str, **parts: Any) -> Manifest:
    metadata = {"name": name} | parts.pop("metadata", {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **parts}


def _labels(rng: random.Random) -> dict[str, str]:
    return {"region": rng.choice(REGIONS)} | {key: pick(rng, t) for key, t in LABELS.items()}


def _selector(rng: random.Random, terms: int) -> Manifest:
    keys = rng.sample(list(LABELS), terms)
    return {"matchExpressions": [make_expression(rng, key, list(LABELS[key])) for key in keys]}


def make_kubefleet(clusters: int, placements: int, seed: int) -> list[Manifest]:
    """70% pick up to 10, a third of those with a spread; 15% name clusters; 15% take all."""
    rng, objects = random.Random(seed), []
    conditions = [{"type": kind, "status": "True"} for kind in ("Joined", "Healthy")]
    agent = {"type": "MemberAgent", "lastReceivedHeartbeat": "2099-01-01T00:00:00Z"}
    for n in range(clusters):
        status = {
            "agentStatus": [agent | {"conditions": conditions}],
            "properties": {"kubernetes-fleet.io/node-count": {"value": str(rng.randint(3, 60))}},
        }
        parts = {"metadata": {"labels": _labels(rng)}, "status": status}
        api = "cluster.kubernetes-fleet.io/v1beta1"
        objects.append(_manifest(api, "MemberCluster", f"member-{n:05}", **parts))
    for n in range(placements):
        spec, api = {"policy": _fleet_policy(rng, clusters)}, "placement.kubernetes-fleet.io/v1"
        objects.append(_manifest(api, "ClusterResourcePlacement", f"crp-{n:05}", spec=spec))
    return objects


def _fleet_policy(rng: random.Random, clusters: int) -> Manifest:
    policy: Manifest = {"placementType": pick(rng, {"PickN": 70, "PickFixed": 15, "PickAll": 15})}
    if policy["placementType"] == "PickFixed":
        chosen = rng.sample(range(clusters), rng.randint(1, 5))
        return policy | {"clusterNames": [f"member-{n:05}" for n in chosen]}
    selector = _selector(rng, rng.randint(1, 2))
    affinity: Manifest = {
        "requiredDuringSchedulingIgnoredDuringExecution": {
            "clusterSelectorTerms": [{"labelSelector": selector}]
        }
    }
    if policy["placementType"] == "PickAll":
        selector["matchLabels"] = {"region": rng.choice(REGIONS)}
    else:
        policy["numberOfClusters"] = rng.randint(1, 10)
        sorter = {"name": "kubernetes-fleet.io/node-count", "sortOrder": "Descending"}
        preference = rng.choice([{"labelSelector": _selector(rng, 1)}, {"propertySorter": sorter}])
        preferred = [{"weight": rng.randint(1, 100), "preference": preference}]
        affinity["preferredDuringSchedulingIgnoredDuringExecution"] = preferred
        if rng.random() < 1 / 3:
            policy["topologySpreadConstraints"] = [{"topologyKey": "region", "maxSkew": 1}]
    return policy | {"affinity": {"clusterAffinity": affinity}}


def make_karmada(clusters: int, bindings: int, seed: int) -> list[Manifest]:
    """Up to 20 replicas each: by free room (50%), aggregated, by static weight, or duplicated."""
    rng, objects = random.Random(seed), []
    deployments = {"groupVersion": "apps/v1", "resources": [{"kind": "Deployment"}]}
    for n in range(clusters):
        labels, cores = _labels(rng), rng.randint(1000, 4000)
        room = {"cpu": str(cores), "memory": f"{4 * cores}Gi", "pods": str(5 * cores)}
        parts = {
            "metadata": {"labels": labels},
            "spec": {"region": labels["region"], "provider": pick(rng, PLATFORMS)},
            "status": {"apiEnablements": [deployments], "resourceSummary": {"allocatable": room}},
        }
        objects.append(_manifest("cluster.karmada.io/v1alpha1", "Cluster", f"m-{n:05}", **parts))
    for n in range(bindings):
        requests = {"cpu": rng.choice(["250m", "500m", "1"]), "memory": f"{rng.randint(1, 4)}Gi"}
        spec = {
            "resource": {"apiVersion": "apps/v1", "kind": "Deployment", "uid": f"uid-{n}"},
            "replicas": rng.randint(1, 20),
            "replicaRequirements": {"resourceRequest": requests},
            "placement": _karmada_placement(rng),
        }
        api = "work.karmada.io/v1alpha2"
        objects.append(_manifest(api, "ResourceBinding", f"app-{n:05}", spec=spec))
    return objects


def _karmada_placement(rng: random.Random) -> Manifest:
    placement: Manifest = {"clusterAffinity": {"labelSelector": _selector(rng, rng.randint(1, 2))}}
    weighted: Manifest = {
        "replicaSchedulingType": "Divided",
        "replicaDivisionPreference": "Weighted",
    }
    scheduling: Manifest
    match pick(rng, {"dynamic": 50, "aggregated": 20, "static": 15, "duplicated": 15}):
        case "dynamic":
            scheduling = weighted | {"weightPreference": {"dynamicWeight": "AvailableReplicas"}}
        case "aggregated":
            scheduling = weighted | {"replicaDivisionPreference": "Aggregated"}
        case "static":
            weights = [{"targetCluster": {"labelSelector": _selector(rng, 1)}, "weight": 2}]
            scheduling = weighted | {"weightPreference": {"staticWeightList": weights}}
        case _:
            scheduling = {"replicaSchedulingType": "Duplicated"}
            spread = {"spreadByField": "cluster", "minGroups": 1, "maxGroups": 3}
            placement["spreadConstraints"] = [spread]
    return placement | {"replicaScheduling": scheduling}


def make_throttled_pods(throttles: int, pods: int, seed: int) -> list[Manifest]:
    """Two throttles select each pod: its namespace's, and its department's across namespaces.

    They limit cpu, memory and the count, and have room for about 95% of the pods.
    """
    rng, objects = random.Random(seed), []
    departments = throttles // (NAMESPACES_PER_CLUSTER_THROTTLE + 1)
    namespaces = throttles - departments

    def limits(count: int) -> Manifest:
        return {"count": count, "requests": {"cpu": count, "memory": f"{3 * count}Gi"}}

    for n in range(namespaces):
        objects.append(
            distq.throttle("team", namespace=f"ns-{n}", **limits(2 * pods // namespaces))
        )
    for n in range(departments):
        room, selector = limits(int(0.95 * pods / departments)), {"department": f"d{n}"}
        objects.append(distq.throttle(f"d{n}", namespace=None, selector=selector, **room))
    for n in range(pods):
        team = rng.randrange(namespaces)
        labels = {"app": f"app-{n // 20}", "department": f"d{team % departments}"}
        requests = {"cpu": rng.choice(["250m", "500m", "1"]), "memory": f"{rng.randint(1, 4)}Gi"}
        spec = {"containers": [{"name": "main", "resources": {"requests": requests}}]}
        metadata = {"namespace": f"ns-{team}", "labels": labels}
        objects.append(_manifest("v1", "Pod", f"pod-{n:06}", metadata=metadata, spec=spec))
    return objects


def make_pod(name: str, labels: dict[str, str], cpu: int, priority: int = 0) -> dict[str, Any]:
    containers = [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]
    spec = {"containers": containers, "priority": priority}
    metadata = {"name": name, "labels": labels}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

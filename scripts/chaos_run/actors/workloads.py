"""Pods, gangs and Karmada bindings that are applied to Redis, and a kubelet that ends them."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from typing import Any

import redis

import distq
from chaos_run.actors import policies
from chaos_run.actors.base import Actor, rounds
from chaos_run.actors.policies import Demand, Manifest
from chaos_run.history import now
from chaos_run.limits import CLUSTERS, LIMITS
from distq.visibility.status import report_on

_GANG_LABEL = "scheduling.x-k8s.io/pod-group"
_MOST_OF_A_KIND = {"team": 40, "binding": 12, "customer": 12, "rate": 12, "borrower": 6, "owner": 3}
_BLOCKED_FOR = 1.5


def clusters() -> list[Manifest]:
    status = {
        "apiEnablements": [{"groupVersion": "apps/v1", "resources": [{"kind": "Deployment"}]}],
        "resourceSummary": {"allocatable": {"cpu": LIMITS["cluster"], "pods": 1000}},
    }
    kind = {"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster"}
    return [kind | {"metadata": {"name": name}, "status": status} for name in CLUSTERS]


def pod(name: str, demand: Demand, labels: dict[str, str], **spec: Any) -> Manifest:
    resources = {"requests": demand.requests, "limits": demand.requests}
    spec["containers"] = [{"name": "main", "image": "none", "resources": resources}]
    metadata = {"name": name, "labels": demand.labels | labels}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def pod_group(name: str, size: int) -> Manifest:
    kind = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup"}
    return kind | {"metadata": {"name": name}, "spec": {"minMember": size}}


def workload_producer(actor: Actor) -> None:
    for n in rounds(0.04):
        with suppress(redis.RedisError):
            actor.informer.sync()
            names = (key.rpartition("/")[2] for key in actor.informer.snapshot.workloads)
            stored = Counter(name.partition("-")[0] for name in names)
            if stored[kind := actor.chance.choice(list(_MOST_OF_A_KIND))] < _MOST_OF_A_KIND[kind]:
                (_apply_binding if kind == "binding" else _apply_pods)(
                    actor, kind, f"{kind}-{actor.name}-{n}"
                )


def _apply_pods(actor: Actor, kind: str, name: str) -> None:
    chance, size = actor.chance, 1
    if kind == "team":
        demand, size = policies.of_a_team(chance, chance.randint(1, 2)), chance.choice([1, 1, 2, 4])
    elif kind == "customer":
        demand = policies.of_a_customer(chance)
    elif kind == "rate":
        demand = policies.under_a_rate("metered")
    else:
        demand = policies.of_a_share(chance, kind)
    gang = name if size > 1 else None
    labels = {_GANG_LABEL: gang} if gang else {}
    labels["hundredths"] = str(int(demand.seconds * 100))
    pods = [pod(f"{name}-{n}", demand, labels, priority=chance.randrange(3)) for n in range(size)]
    keys = [f"Pod/default/{name}-{n}" for n in range(size)]
    actor.record("submitting", keys=keys, gang=gang, size=size, **demand.facts())
    if gang:
        distq.apply(actor.client, [pod_group(gang, size), pods.pop()])
    distq.apply(actor.client, pods)
    actor.record("applied", keys=keys)


def _apply_binding(actor: Actor, kind: str, name: str) -> None:
    replicas, keys = actor.chance.randint(1, 7), [f"ResourceBinding/default/{name}"]
    scheduling = {
        "replicaSchedulingType": "Divided",
        "replicaDivisionPreference": "Weighted",
        "weightPreference": {"dynamicWeight": "AvailableReplicas"},
    }
    spec = {
        "resource": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
        "replicas": replicas,
        "replicaRequirements": {"resourceRequest": {"cpu": 1}},
        "placement": {"replicaScheduling": scheduling},
    }
    binding = {"apiVersion": "work.karmada.io/v1alpha2", "kind": "ResourceBinding", "spec": spec}
    actor.record("submitting", keys=keys, gang=None, size=1, **Demand({}, {}).facts())
    distq.apply(actor.client, [binding | {"metadata": {"name": name}}])
    actor.record("applied", keys=keys)


def kubelet(actor: Actor) -> None:
    """Notes what is admitted, and deletes it when it has run. A gang goes in one call."""
    since: dict[str, float] = {}
    for _ in rounds(0.05):
        with suppress(redis.RedisError):
            report = report_on(actor.informer).to_dict()["workloads"]
            stored = actor.informer.snapshot.workloads
            running = {key: w for key, w in report.items() if w["state"] == "scheduled"}
            actor.record("saw", scheduled={key: w["replicas"] for key, w in running.items()})
            ending = _abandoned_members(actor)
            for key, workload in stored.items():
                labels = workload.metadata.labels or {}
                if running.get(key, {}).get("reason") == "Preempted":
                    actor.record("preempted", key=key)
                    ending.append(key)
                elif key in running or "blocked" in labels:
                    lasts = (
                        _BLOCKED_FOR
                        if "blocked" in labels
                        else int(labels.get("hundredths", 5)) / 100
                    )
                    if since.setdefault(key, now()) + lasts < now():
                        ending.append(key)
            if ending:
                gangs = {stored[key].gang or "" for key in ending} - {""}
                keys = [key for key, w in stored.items() if key in ending or w.gang in gangs]
                actor.record("deleting", keys=keys)
                distq.delete(actor.client, [*keys, *gangs])


def _abandoned_members(actor: Actor) -> list[str]:
    """Those whose producer was killed before it had applied the rest of their gang."""
    if not actor.stage.closing.exists():
        return []
    snapshot = actor.informer.snapshot
    short = (
        members
        for gang, members in snapshot.members.items()
        if gang not in snapshot.gangs or len(members) < snapshot.gangs[gang].spec.min_member
    )
    return [key for members in short for key in members]

"""Gated Pods on an API server. These actors never speak to Redis or to distq."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from typing import Any

from chaos_run.actors import policies
from chaos_run.actors.base import Actor, rounds
from chaos_run.actors.workloads import pod
from distq.bridges.kubernetes.client import Api
from distq.bridges.kubernetes.protocol import ApiError

PODS = "/api/v1/namespaces/default/pods"

_MOST_OF_A_KIND = {"team": 14, "customer": 8, "rate": 10}


def pod_creator(actor: Actor) -> None:
    api, chance = Api(str(actor.stage.admin_kubeconfig), 1000), actor.chance
    for n in rounds(0.15):
        with suppress(ApiError):
            stored = Counter(_name(each).partition("-")[0] for each in api.list(PODS)[0])
            demands = {
                "team": policies.of_a_team(chance, chance.randint(2, 6)),
                "customer": policies.of_a_customer(chance),
                "rate": policies.under_a_rate("metered"),
            }
            for kind, demand in demands.items():
                if stored[kind] < _MOST_OF_A_KIND[kind]:
                    name = f"{kind}-{actor.name}-{n}"
                    keys, gates = [f"Pod/default/{name}"], [{"name": "distq/admission"}]
                    actor.record("submitting", keys=keys, gang=None, size=1, **demand.facts())
                    api.request("POST", PODS, pod(name, demand, {}, schedulingGates=gates))
                    actor.record("applied", keys=keys)


def node(actor: Actor) -> None:
    """A Pod runs from the removal of its gate until, a round later, it succeeds or is deleted."""
    api, running = Api(str(actor.stage.admin_kubeconfig), 1000), set[str]()
    for _ in rounds(0.15):
        with suppress(ApiError):
            pods = [each for each in api.list(PODS)[0] if not each["spec"].get("schedulingGates")]
            ended = {_name(each) for each in pods if each["status"]["phase"] == "Succeeded"}
            due, running = running, set(map(_name, pods)) - ended
            actor.record("saw", scheduled={f"Pod/default/{name}": {} for name in running})
            for name in sorted(due & running | ended):
                actor.record("deleting", keys=[f"Pod/default/{name}"])
                if name in ended or actor.chance.random() < 0.7:
                    api.request("DELETE", f"{PODS}/{name}")
                else:
                    api.request(
                        "PATCH", f"{PODS}/{name}/status", {"status": {"phase": "Succeeded"}}
                    )


def _name(body: Any) -> str:
    return str(body["metadata"]["name"])

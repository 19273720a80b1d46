"""The objects that a hub would have for a decision: the writers' requests, applied in memory."""

from __future__ import annotations

from typing import Any

from distq.admission.states import States
from distq.bridges.kubernetes.intake import path_of
from distq.bridges.kubernetes.protocol import Object
from distq.bridges.kubernetes.writers import GATED, WRITERS, fleet
from distq.bridges.kubernetes.writers.context import SyncContext
from distq.profiles.fleet.api import (
    LATEST_LABEL,
    PARENT_LABEL,
    ClusterResourcePlacement,
    NamespacedPolicySnapshot,
    PolicySnapshot,
)
from distq.queue.item import Item
from distq.store.excerpt import Excerpt
from distq.store.informer import Informer

_SERVERS_OWN = {"uid": "", "resourceVersion": "", "generation": 1}


class _Memory:
    def __init__(self, bodies: list[Object]) -> None:
        self.objects = {path_of(body): _completed(body) for body in bodies}

    def request(self, method: str, path: str, body: Any = None, **query: Any) -> Object:
        path = path_of(body) if method == "POST" else path.removesuffix("/status")
        if method == "DELETE":
            return self.objects.pop(path)
        self.objects[path] = _completed(
            _merged(self.objects[path], body) if method == "PATCH" else body
        )
        return self.objects[path]


def render(
    excerpt: Informer | Excerpt, states: States, key: str, body: Object, observed: list[Object]
) -> list[Object]:
    """The object with its status, and then those that record its decision."""
    kind, resource = key.partition("/")[0], excerpt.snapshot.resources.get(key)
    if isinstance(resource, ClusterResourcePlacement) and not fleet.snapshots(observed):
        observed = [*observed, _first_snapshot(body, resource)]
    memory = _Memory([body, *observed])
    is_rendered = kind in WRITERS and kind not in GATED and not kind.startswith("PodGroup")
    if is_rendered and resource is not None:
        own, *others = memory.objects.values()
        item = Item(key, 0, 0, 0, 0, key, "")
        context = SyncContext(memory, excerpt.space, item, "", excerpt.now, own, others)
        if write := WRITERS[kind](context, excerpt.snapshot, states):
            write()
    return [_without_blanks(found) for found in memory.objects.values()]


def _first_snapshot(placement: Object, typed: ClusterResourcePlacement) -> Object:
    labels = {PARENT_LABEL: typed.name, LATEST_LABEL: "true"}
    scope = {"namespace": typed.namespace} if typed.namespaced else {}
    return {
        "apiVersion": placement["apiVersion"],
        "kind": (NamespacedPolicySnapshot if typed.namespaced else PolicySnapshot).kind,
        "metadata": {"name": f"{typed.name}-0", "labels": labels} | scope,
        "spec": {"policy": placement.get("spec", {}).get("policy", {})},
    }


def _completed(body: Object) -> Object:
    return body | {"metadata": body["metadata"] | _SERVERS_OWN | body["metadata"]}


def _without_blanks(body: Object) -> Object:
    return body | {
        "metadata": {name: value for name, value in body["metadata"].items() if value != ""}
    }


def _merged(old: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    base = old if isinstance(old, dict) else {}
    merged = base | {name: _merged(base.get(name), value) for name, value in patch.items()}
    return {name: value for name, value in merged.items() if value is not None}

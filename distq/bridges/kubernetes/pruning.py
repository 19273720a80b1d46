"""What is stored of a hub's object: only what distq reads, since the rest may be secret."""

from __future__ import annotations

from collections.abc import Mapping

from distq.bridges.kubernetes.protocol import Object
from distq.manifests.kinds import LAST_APPLIED
from distq.manifests.shapes import only_read
from distq.model.gang import GODEL_MEMBER, KUEUE_MEMBER, KUEUE_SIZE, VOLCANO_MEMBER, PodGroup
from distq.model.resource import ObservedDecision, Resource
from distq.model.throttle import Throttle
from distq.model.workload import Workload
from distq.profiles.karmada.api import ResourceBinding
from distq.profiles.pods.api import Pod

_FOR_WRITES = {"metadata": ("resourceVersion", "generation", "finalizers")}
_FOR_PODS = {"metadata": ("resourceVersion",), "spec": ("schedulingGates",)}
_FOR_BINDINGS = _FOR_WRITES | {"spec": ("placement", "clusters", "resource")}
_OF_PODS = ("distq/", GODEL_MEMBER, KUEUE_MEMBER, KUEUE_SIZE, *VOLCANO_MEMBER)


def pruned(kind: type[Resource], item: Object) -> Object:
    body: Object = only_read(item, kind)
    if annotations := body["metadata"].pop("annotations", None):
        # Tools copy whole manifests into annotations. Plugins may read any, but Pods have none.
        is_pod = kind is Pod
        body["metadata"]["annotations"] = {
            name: text
            for name, text in annotations.items()
            if (name.startswith(_OF_PODS) if is_pod else name != LAST_APPLIED)
        }
    if kind is Pod:
        _add(body, item, _FOR_PODS if item["spec"].get("schedulingGates") else {})
    elif issubclass(kind, Workload | ObservedDecision | Throttle | PodGroup):
        _add(body, item, _FOR_BINDINGS if issubclass(kind, ResourceBinding) else _FOR_WRITES)
        if "status" in item:
            body["status"] = item["status"]  # The status is written back whole.
    return body


def _add(body: Object, item: Object, fields: Mapping[str, tuple[str, ...]]) -> None:
    for part, names in fields.items():
        body[part] |= {name: item[part][name] for name in names if name in item[part]}

"""Which kinds are watched, and which of their objects are distq's business."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote

from distq.bridges.kubernetes.protocol import Object
from distq.bridges.kubernetes.requests import Mode
from distq.model.share import GROUP as KUEUE
from distq.model.share import QUEUE_LABEL

GATE = "distq/admission"
OCM_DISABLED = "cluster.open-cluster-management.io/experimental-scheduling-disable"


@dataclass(frozen=True, kw_only=True)
class Options:
    kubeconfig: str | None = None
    qps: float = 100
    shadow: bool = False
    all_placements: bool = False
    karmada_scheduler: str = "distq"
    kubefleet: bool = False
    kueue: bool = False
    silence: float = 60
    """Seconds without a word from a watch, after which everything is listed again."""

    @property
    def mode(self) -> Mode:
        return "shadow" if self.shadow else "kubernetes"


class Endpoint(NamedTuple):
    api_version: str
    kind: str

    def path(self, namespace: str = "", name: str = "") -> str:
        root = "/api/v1" if self.api_version == "v1" else f"/apis/{self.api_version}"
        plural = self.kind.lower() + ("es" if self.kind.endswith("s") else "s")
        scope = f"/namespaces/{quote(namespace)}" if namespace else ""
        return f"{root}{scope}/{plural}" + (f"/{quote(name)}" if name else "")


def path_of(body: Object) -> str:
    metadata = body["metadata"]
    return Endpoint(body["apiVersion"], body["kind"]).path(
        metadata.get("namespace", ""), metadata["name"]
    )


_OCM, _FLEET = "cluster.open-cluster-management.io", "kubernetes-fleet.io"
_KUEUE_KINDS = "ResourceFlavor WorkloadPriorityClass Cohort ClusterQueue LocalQueue"
_KINDS = {
    "v1": "Namespace Pod",
    "scheduling.k8s.io/v1": "PriorityClass",
    "schedule.k8s.everpeace.github.com/v1alpha1": "Throttle ClusterThrottle",
    "scheduling.godel.kubewharf.io/v1alpha1": "PodGroup",
    "scheduling.x-k8s.io/v1alpha1": "PodGroup",
    f"{_OCM}/v1": "ManagedCluster",
    f"{_OCM}/v1alpha1": "AddOnPlacementScore",
    f"{_OCM}/v1beta2": "ManagedClusterSet ManagedClusterSetBinding",
    f"{_OCM}/v1beta1": "PlacementDecision Placement",
    "cluster.karmada.io/v1alpha1": "Cluster",
    "work.karmada.io/v1alpha2": "ResourceBinding ClusterResourceBinding",
    f"cluster.{_FLEET}/v1beta1": "MemberCluster",
    f"placement.{_FLEET}/v1beta1": (
        "ClusterSchedulingPolicySnapshot ClusterResourceBinding ClusterResourcePlacement"
    ),
    # Where a kind is served in both versions, the first is used.
    f"{KUEUE}/v1beta2": _KUEUE_KINDS,
    f"{KUEUE}/v1beta1": _KUEUE_KINDS,
}


def endpoints(options: Options) -> list[Endpoint]:
    return [
        Endpoint(api_version, kind)
        for api_version, kinds in _KINDS.items()
        for kind in kinds.split()
        if options.kubefleet or options.shadow or _FLEET not in api_version
        if options.kueue or KUEUE not in api_version
    ]


def has_gate(pod: Object) -> bool:
    return any(gate["name"] == GATE for gate in pod["spec"].get("schedulingGates") or ())


def take(endpoint: Endpoint, item: Object, options: Options) -> Object | None:
    """The manifest to store, or None if the object is another scheduler's."""
    body: Object = item | {"apiVersion": endpoint.api_version, "kind": endpoint.kind}
    body["metadata"] = {k: v for k, v in item["metadata"].items() if k != "managedFields"}
    if QUEUE_LABEL in (body["metadata"].get("labels") or ()) and not options.kueue:
        body["leftToKueue"] = True
    if options.shadow:
        return body
    if endpoint.kind == "Pod":
        return body if has_gate(body) else body | {"ungated": True}
    if endpoint.kind == "Placement" and not options.all_placements:
        return (
            body
            if (body["metadata"].get("annotations") or {}).get(OCM_DISABLED) == "true"
            else None
        )
    if endpoint.api_version.startswith("work.karmada.io/"):
        ours = (
            body["spec"].get("schedulerName") or "default-scheduler"
        ) == options.karmada_scheduler
        return body if ours else None
    return body

"""Which kinds are watched, and which of their objects are distq's business."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote

from distq.bridges.kubernetes.protocol import Object
from distq.bridges.kubernetes.pruning import pruned
from distq.bridges.kubernetes.requests import Mode
from distq.errors import InputError
from distq.manifests.kinds import kind_of
from distq.model.gang import VOLCANO, VOLCANO_MEMBER
from distq.model.resource import Resource
from distq.model.share import GROUP as KUEUE
from distq.model.share import QUEUE_LABEL
from distq.profiles.pods.job_kinds import JOB_KINDS, job_kind
from distq.profiles.pods.whole_jobs import WHOLE_JOBS

GATE = "distq/admission"
OWN_NAME = "distq"
QUEUE_IGNORED = "distq runs without --kueue, so it lets Pods that name a queue go without its quota"
OCM_DISABLED = "cluster.open-cluster-management.io/experimental-scheduling-disable"


@dataclass(frozen=True, kw_only=True)
class Options:
    kubeconfig: str | None = None
    qps: float = 100
    namespace: str = OWN_NAME
    """Where the partition's record is kept."""
    shadow: bool = False
    all_placements: bool = False
    karmada_schedulers: tuple[str, ...] = (OWN_NAME,)
    kubefleet: bool = False
    kueue: bool = False
    volcano: bool = False
    pod_group_phase: bool = False
    ignored: tuple[str, ...] = ()
    """Kinds and API groups."""
    silence: float = 60
    """Seconds without a word from a watch, after which it counts as broken."""

    def __post_init__(self) -> None:
        known = {name for endpoint in _ENDPOINTS for name in endpoint.names}
        for name in self.ignored:
            if name.lower() not in known:
                raise InputError(f"--ignore {name}: distq watches no such kind or API group")

    @property
    def admits_jobs(self) -> bool:
        return self.kueue and not self.shadow

    @property
    def mode(self) -> Mode:
        return "shadow" if self.shadow else "kubernetes"


class Endpoint(NamedTuple):
    api_version: str
    kind: str

    @property
    def names(self) -> set[str]:
        return {self.kind.lower(), self.api_version.rpartition("/")[0] or self.kind.lower()}

    @property
    def type(self) -> type[Resource]:
        if job := job_kind(*self):
            return WHOLE_JOBS[job.key_kind]
        kind = _OWNERS.get(self) or kind_of({"apiVersion": self.api_version, "kind": self.kind})
        assert kind is not None
        return kind

    def path(self, namespace: str = "", name: str = "") -> str:
        root = "/api/v1" if self.api_version == "v1" else f"/apis/{self.api_version}"
        plural = re.sub("y$", "ie", self.kind.lower()) + ("es" if self.kind.endswith("s") else "s")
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
    f"{VOLCANO}/v1beta1": "PodGroup",
    f"{_OCM}/v1": "ManagedCluster",
    f"{_OCM}/v1alpha1": "AddOnPlacementScore",
    f"{_OCM}/v1beta2": "ManagedClusterSet ManagedClusterSetBinding",
    f"{_OCM}/v1beta1": "PlacementDecision Placement",
    "cluster.karmada.io/v1alpha1": "Cluster",
    "work.karmada.io/v1alpha2": "ResourceBinding ClusterResourceBinding",
    f"cluster.{_FLEET}/v1beta1": "MemberCluster",
    f"placement.{_FLEET}/v1beta1": (
        "ClusterSchedulingPolicySnapshot ClusterResourceBinding ClusterResourcePlacement"
        " SchedulingPolicySnapshot ResourceBinding ResourcePlacement"
    ),
    # Where a kind is served in both versions, the first is used.
    f"{KUEUE}/v1beta2": _KUEUE_KINDS,
    f"{KUEUE}/v1beta1": _KUEUE_KINDS,
}
_ENDPOINTS = [Endpoint(api, kind) for api, kinds in _KINDS.items() for kind in kinds.split()]
_OWNERS: dict[Endpoint, type[Resource]] = {
    Endpoint(api, kind): type(kind, (Resource,), {"kind": kind})
    for api, kinds in {
        "apps/v1": "Deployment ReplicaSet StatefulSet",
        "batch/v1": "CronJob",
        "ray.io/v1": "RayCluster",
    }.items()
    for kind in kinds.split()
}
"""These are never stored. They are watched for their labels, and to find a Pod's job."""
_ABOVE_PODS = [*_OWNERS, *(Endpoint(job.api_version, job.kind) for job in JOB_KINDS.values())]
_ENDPOINTS += _ABOVE_PODS


def is_family(endpoint: Endpoint) -> bool:
    return endpoint.kind == "Pod" or endpoint in _ABOVE_PODS


def endpoints(options: Options) -> list[Endpoint]:
    return [
        endpoint
        for endpoint in _ENDPOINTS
        if options.kubefleet or options.shadow or _FLEET not in endpoint.api_version
        if options.kueue or KUEUE not in endpoint.api_version
        if options.admits_jobs or endpoint not in _ABOVE_PODS
        if options.volcano or VOLCANO not in endpoint.api_version
        if endpoint.names.isdisjoint(map(str.lower, options.ignored))
    ]


def has_gate(pod: Object) -> bool:
    return any(gate["name"] == GATE for gate in pod["spec"].get("schedulingGates") or ())


def scheduler_of(endpoint: Endpoint, item: Object) -> str | None:
    """The scheduler that one of Karmada's bindings names. None for any other object."""
    if not endpoint.api_version.startswith("work.karmada.io/"):
        return None
    return str(item["spec"].get("schedulerName") or "default-scheduler")


def take(endpoint: Endpoint, item: Object, options: Options) -> Object | None:
    """The manifest to store, or None if the object is another scheduler's."""
    body: Object = {"apiVersion": endpoint.api_version, "kind": endpoint.kind}
    body |= pruned(endpoint.type, item)
    if QUEUE_LABEL in (body["metadata"].get("labels") or ()) and not options.kueue:
        body["leftToKueue"] = True
    for name in () if options.volcano else VOLCANO_MEMBER:
        body["metadata"].get("annotations", {}).pop(name, None)
    if options.shadow:
        return body
    if endpoint.kind == "Pod":
        return body if has_gate(body) else body | {"ungated": True}
    if endpoint.kind == "Placement" and not options.all_placements:
        is_ours = (body["metadata"].get("annotations") or {}).get(OCM_DISABLED) == "true"
        return body if is_ours else None
    if scheduler_of(endpoint, item) in (None, *options.karmada_schedulers):
        return body
    if not body["spec"].get("workloadAffinityGroups"):
        return None
    return body | {"isForeign": True}

"""The sources: Karmada's policies, the controllers of Pods, and all that a policy may claim."""

from __future__ import annotations

from typing import Any, ClassVar

from msgspec import field

from distq.model.resource import Count, Int32, Metadata, Resource, Shape
from distq.model.selector import Selector
from distq.profiles.karmada.api import Placement
from distq.profiles.pods.api import PodSpec

POLICY_GROUP = "policy.karmada.io"
TEMPLATES = "podTemplates"
"""In what is kept of a JobSet or the like: the name, the count and the template of its Pods."""


class Owner(Shape, frozen=True):
    harmless: ClassVar[str] = "apiVersion blockOwnerDeletion controller uid"

    kind: str = ""
    name: str = ""


class SourceMetadata(Metadata, frozen=True):
    owner_references: tuple[Owner, ...] = ()


class Source(Resource, frozen=True, kw_only=True):
    """The base class, which itself stands for a kind of which distq reads only the metadata."""

    metadata: SourceMetadata
    api_version: str
    kind_name: str = field(name="kind")

    @property
    def key(self) -> str:
        return source_key(self.api_version, self.kind_name, self.namespace, self.name)

    @property
    def selectable_labels(self) -> dict[str, str]:
        return self.labels

    def replica(self) -> TemplateSpec | None:
        return None

    @property
    def replicas(self) -> int:
        """As Karmada counts them."""
        return 0


class TemplateSpec(PodSpec, frozen=True):
    node_selector: Any = None
    tolerations: Any = None
    affinity: dict[str, Any] = {}  # type: ignore[assignment]


class PodSource(Source, frozen=True):
    spec: TemplateSpec = TemplateSpec()

    def replica(self) -> TemplateSpec:
        return self.spec

    @property
    def replicas(self) -> int:
        return 1


class TemplateMetadata(Shape, frozen=True):
    harmless: ClassVar[str] = "creationTimestamp finalizers generateName name namespace"

    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class PodTemplate(Shape, frozen=True):
    metadata: TemplateMetadata = TemplateMetadata()
    spec: TemplateSpec = TemplateSpec()


class Ordinals(Shape, frozen=True):
    start: Count = 0


class ControllerSpec(Shape, frozen=True):
    template: PodTemplate | None = None
    selector: Selector | None = None


class ReplicasSpec(ControllerSpec, frozen=True):
    harmless: ClassVar[str] = """minReadySeconds paused persistentVolumeClaimRetentionPolicy
        progressDeadlineSeconds revisionHistoryLimit serviceName strategy
        updateStrategy volumeClaimTemplates"""

    replicas: Count = 1
    ordinals: Ordinals = Ordinals()
    pod_management_policy: str = ""


class Controller(Source, frozen=True):
    """A Deployment, a StatefulSet or a ReplicaSet."""

    spec: ReplicasSpec = ReplicasSpec()

    @property
    def template(self) -> PodTemplate:
        return self.spec.template or PodTemplate()

    @property
    def selectable_labels(self) -> dict[str, str]:
        """For a Job, and in the older API versions, an API server fills in the template's."""
        return self.labels or (
            self.template.metadata.labels if self.api_version != "apps/v1" else {}
        )

    def replica(self) -> TemplateSpec:
        return self.template.spec

    @property
    def replicas(self) -> int:
        return self.spec.replicas

    def wanted(self, succeeded: int) -> int:
        """How many Pods it should have running, once so many have succeeded."""
        return self.replicas


class JobSpec(ControllerSpec, frozen=True):
    harmless: ClassVar[str] = """activeDeadlineSeconds backoffLimit backoffLimitPerIndex
        completionMode managedBy manualSelector maxFailedIndexes podFailurePolicy
        podReplacementPolicy successPolicy ttlSecondsAfterFinished"""

    parallelism: Count = 1
    completions: Count | None = None
    suspend: bool = False


class JobCondition(Shape, frozen=True):
    type: str = ""
    status: str = ""


class JobStatus(Shape, frozen=True):
    succeeded: Count = 0
    conditions: tuple[JobCondition, ...] = ()


class BatchJob(Controller, frozen=True):
    spec: JobSpec = JobSpec()  # type: ignore[assignment]
    status: JobStatus = JobStatus()

    @property
    def replicas(self) -> int:
        completions, parallelism = self.spec.completions, self.spec.parallelism
        return parallelism if completions is None else min(parallelism, completions)

    def wanted(self, succeeded: int) -> int:
        spec, succeeded = self.spec, max(succeeded, self.status.succeeded)
        if any(
            JobCondition(end, "True") in self.status.conditions for end in ("Complete", "Failed")
        ):
            return 0
        if spec.completions is None:
            return 0 if succeeded else spec.parallelism
        return max(min(spec.parallelism, spec.completions - succeeded), 0)


class ResourceSelector(Shape, frozen=True):
    api_version: str
    kind: str
    namespace: str = ""
    name: str = ""
    label_selector: Selector | None = None


class AffinityTerm(Shape, frozen=True):
    group_by_label_key: str


class WorkloadAffinity(Shape, frozen=True):
    affinity: AffinityTerm | None = None
    anti_affinity: AffinityTerm | None = None


class PolicyPlacement(Placement, frozen=True):
    workload_affinity: WorkloadAffinity = WorkloadAffinity()


class SchedulePriority(Shape, frozen=True):
    harmless: ClassVar[str] = "priorityClassSource"

    priority_class_name: str = ""


class PropagationSpec(Shape, frozen=True):
    harmless: ClassVar[str] = """association conflictResolution dependentOverrides failover
        preemption preserveResourcesOnDeletion propagateDeps suspension"""

    resource_selectors: tuple[ResourceSelector, ...]
    placement: PolicyPlacement = PolicyPlacement()
    priority: Int32 = 0
    scheduler_name: str = "default-scheduler"
    schedule_priority: SchedulePriority = SchedulePriority()

    def __post_init__(self) -> None:
        for selector in self.resource_selectors:
            if problem := selector.label_selector and selector.label_selector.problem():
                raise ValueError(problem)


class PropagationPolicy(Source, frozen=True, kw_only=True):
    """Or a ClusterPropagationPolicy, which has no namespace."""

    spec: PropagationSpec


POLICY, CLUSTER_POLICY = "PropagationPolicy", "ClusterPropagationPolicy"
_TYPES: dict[tuple[str, str], type[Source]] = {
    ("", "Pod"): PodSource,
    ("batch", "Job"): BatchJob,
    (POLICY_GROUP, POLICY): PropagationPolicy,
    (POLICY_GROUP, CLUSTER_POLICY): PropagationPolicy,
    **{
        (group, kind): Controller
        for group in ("apps", "extensions")
        for kind in ("Deployment", "StatefulSet", "ReplicaSet")
    },
}
KNOWN_KINDS = sorted({kind for _, kind in _TYPES})


def source_type(api_version: str, kind: str) -> type[Source]:
    return _TYPES.get((api_version.rpartition("/")[0], kind), Source)


def source_key(api_version: str, kind: str, namespace: str = "", name: str = "") -> str:
    """A kind has its API group added, unless nothing else of that name could be meant."""
    group, is_plain = api_version.rpartition("/")[0], source_type(api_version, kind) is not Source
    spelt = kind if not group or (is_plain and kind != "Job") else f"{kind}.{group}"
    return "/".join(filter(None, (spelt, namespace, name)))

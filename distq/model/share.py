"""Kueue's objects, in v1beta1 and v1beta2. A *share* is the quota of one ClusterQueue."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from distq.model.quantity import Quantity, amounts_of, parse_quantity
from distq.model.resource import Int32, Policy, Shape
from distq.model.selector import Selector
from distq.model.taint import Taint, Toleration

GROUP = "kueue.x-k8s.io"
QUEUE_LABEL = f"{GROUP}/queue-name"
PRIORITY_LABEL = f"{GROUP}/priority-class"
UNLISTED_ANNOTATION = "distq/unlisted-resources"
DEFAULT_FLAVOR = "default"

StopPolicy = Literal["None", "Hold", "HoldAndDrain"]


class KueuePolicy(Policy, frozen=True):
    group: ClassVar[str] = GROUP

    @property
    def unsupported(self) -> str | None:
        """A field that distq does not implement, and that would bear on its workloads."""
        return None


def _first_set(**fields: object) -> str | None:
    return next((f"spec.{name}" for name, value in fields.items() if value), None)


class ResourceQuota(Shape, frozen=True):
    name: str
    nominal_quota: Quantity
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None

    def __post_init__(self) -> None:
        for amount in (self.nominal_quota, self.borrowing_limit, self.lending_limit):
            amounts_of({self.name: amount} if amount else {})
        if self.lending_limit and self.lending_limit.nanos > self.nominal_quota.nanos:
            raise ValueError("lendingLimit cannot be more than nominalQuota")


class FlavorQuotas(Shape, frozen=True):
    name: str
    resources: tuple[ResourceQuota, ...] = ()


class ResourceGroup(Shape, frozen=True):
    covered_resources: tuple[str, ...] = ()
    flavors: tuple[FlavorQuotas, ...] = ()

    def __post_init__(self) -> None:
        for flavor in self.flavors or [FlavorQuotas("")]:
            if sorted(quota.name for quota in flavor.resources) != sorted(self.covered_resources):
                raise ValueError("each flavor must have one quota for each of coveredResources")


class BorrowWithinCohort(Shape, frozen=True):
    policy: Literal["Never", "LowerPriority"] = "Never"
    max_priority_threshold: Int32 | None = None


class PreemptionPolicy(Shape, frozen=True):
    within_cluster_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = "Never"
    borrow_within_cohort: BorrowWithinCohort = BorrowWithinCohort()


class FairSharing(Shape, frozen=True):
    weight: Quantity = parse_quantity(1)

    def __post_init__(self) -> None:
        if self.weight.nanos < 0:
            raise ValueError("weight cannot be negative")


class ClusterQueueSpec(Shape, frozen=True):
    cohort: str = ""
    cohort_name: str = ""
    """v1beta2's name for ``cohort``."""
    resource_groups: tuple[ResourceGroup, ...] = ()
    namespace_selector: Selector | None = None
    queueing_strategy: Literal["BestEffortFIFO", "StrictFIFO"] = "BestEffortFIFO"
    stop_policy: StopPolicy = "None"
    preemption: PreemptionPolicy = PreemptionPolicy()
    fair_sharing: FairSharing = FairSharing()
    admission_checks: tuple[str, ...] = ()
    admission_checks_strategy: dict[str, Any] = {}
    admission_scope: dict[str, Any] = {}
    concurrent_admission_policy: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        covered = [name for group in self.resource_groups for name in group.covered_resources]
        if len(set(covered)) < len(covered):
            raise ValueError("resourceGroups: a resource can be covered only once")


class ClusterQueue(KueuePolicy, frozen=True):
    kind: ClassVar[str] = "ClusterQueue"

    spec: ClusterQueueSpec = ClusterQueueSpec()

    @property
    def cohort(self) -> str:
        return self.spec.cohort_name or self.spec.cohort

    @property
    def quotas(self) -> list[tuple[str, ResourceQuota]]:
        """The queue's quotas, each with its flavor's name."""
        flavors = (flavor for group in self.spec.resource_groups for flavor in group.flavors[:1])
        return [(flavor.name, quota) for flavor in flavors for quota in flavor.resources]

    @property
    def allows_unlisted(self) -> bool:
        """Whether a resource that it does not list is borrowed or, if nobody lists it, is free."""
        return self.annotations.get(UNLISTED_ANNOTATION) == "allow"

    @property
    def problem(self) -> str | None:
        if self.annotations.get(UNLISTED_ANNOTATION, "allow") != "allow":
            return f"the annotation {UNLISTED_ANNOTATION} can only be 'allow'"
        problem = self.spec.namespace_selector and self.spec.namespace_selector.problem()
        return f"spec.namespaceSelector: {problem}" if problem else None

    @property
    def unsupported(self) -> str | None:
        spec = self.spec
        for index, group in enumerate(spec.resource_groups):
            if len(group.flavors) > 1:
                return f"several flavors for a resource, in spec.resourceGroups[{index}].flavors"
        return _first_set(
            admissionChecks=spec.admission_checks,
            admissionChecksStrategy=spec.admission_checks_strategy.get("admissionChecks"),
            admissionScope=spec.admission_scope.get("admissionMode")
            not in (None, "NoAdmissionFairSharing"),
            concurrentAdmissionPolicy=spec.concurrent_admission_policy is not None,
        )

    def selects_like(self, other: ClusterQueue) -> bool:
        """Whether both charge and turn away the same workloads, whatever their amounts."""
        return self._selection() == other._selection()

    def _selection(self) -> tuple[object, ...]:
        spec, listed = self.spec, [(flavor, quota.name) for flavor, quota in self.quotas]
        gates = spec.namespace_selector, spec.stop_policy, self.unsupported, self.problem
        return self.cohort, listed, self.allows_unlisted, spec.queueing_strategy, *gates


class LocalQueueSpec(Shape, frozen=True):
    cluster_queue: str = ""
    stop_policy: StopPolicy = "None"


class LocalQueue(KueuePolicy, frozen=True):
    kind: ClassVar[str] = "LocalQueue"
    namespaced: ClassVar[bool] = True

    spec: LocalQueueSpec = LocalQueueSpec()

    @property
    def share(self) -> str:
        return f"{ClusterQueue.kind}/{self.spec.cluster_queue}"


class ResourceFlavorSpec(Shape, frozen=True):
    node_labels: dict[str, str] = {}
    node_taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology_name: str = ""


class ResourceFlavor(KueuePolicy, frozen=True):
    kind: ClassVar[str] = "ResourceFlavor"

    spec: ResourceFlavorSpec = ResourceFlavorSpec()

    @property
    def unsupported(self) -> str | None:
        return _first_set(
            topologyName=self.spec.topology_name,
            nodeLabels=self.spec.node_labels,
            nodeTaints=self.spec.node_taints,
            tolerations=self.spec.tolerations,
        )


class CohortSpec(Shape, frozen=True):
    parent_name: str = ""
    resource_groups: tuple[Any, ...] = ()


class CohortPolicy(KueuePolicy, frozen=True):
    """A cohort needs no object. One is read only so that what it adds is not ignored."""

    kind: ClassVar[str] = "Cohort"

    spec: CohortSpec = CohortSpec()

    @property
    def unsupported(self) -> str | None:
        if self.spec.parent_name:
            return "a hierarchy of cohorts, in spec.parentName"
        return _first_set(resourceGroups=self.spec.resource_groups)


class WorkloadPriorityClass(KueuePolicy, frozen=True):
    kind: ClassVar[str] = "WorkloadPriorityClass"

    value: Int32 = 0


KINDS = (ClusterQueue, LocalQueue, ResourceFlavor, CohortPolicy, WorkloadPriorityClass)


def heritable(labels: Mapping[str, str]) -> dict[str, str]:
    """Those that a task's children get. A share and distq's own labels are options of one task."""
    return {k: v for k, v in labels.items() if k != QUEUE_LABEL and not k.startswith("distq/")}

"""Kueue's objects, in v1beta1 and v1beta2. A *share* is the quota of one ClusterQueue."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from distq.model.pod_set import NodeNeeds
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
            if not set(flavor.name).isdisjoint("@|!"):
                raise ValueError(f"{flavor.name!r} cannot be the name of a flavor")
        if len({flavor.name for flavor in self.flavors}) < len(self.flavors):
            raise ValueError("a flavor can be listed only once")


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


class QuotaSpec(Shape, frozen=True):
    """What a ClusterQueue and a Cohort have in common."""

    resource_groups: tuple[ResourceGroup, ...] = ()
    fair_sharing: FairSharing = FairSharing()

    def __post_init__(self) -> None:
        covered = [name for group in self.resource_groups for name in group.covered_resources]
        if len(set(covered)) < len(covered):
            raise ValueError("resourceGroups: a resource can be covered only once")

    @property
    def flavors(self) -> list[str]:
        return [flavor.name for group in self.resource_groups for flavor in group.flavors]

    @property
    def quotas(self) -> list[tuple[str, ResourceQuota]]:
        """Each with its flavor's name."""
        flavors = (flavor for group in self.resource_groups for flavor in group.flavors)
        return [(flavor.name, quota) for flavor in flavors for quota in flavor.resources]


class FlavorFungibility(Shape, frozen=True):
    """v1beta1 says Borrow and Preempt for MayStopSearch."""

    when_can_borrow: Literal["MayStopSearch", "TryNextFlavor", "Borrow"] = "MayStopSearch"
    when_can_preempt: Literal["MayStopSearch", "TryNextFlavor", "Preempt"] = "TryNextFlavor"
    preference: Literal["BorrowingOverPreemption", "PreemptionOverBorrowing"] | None = None


class AdmissionScope(Shape, frozen=True):
    admission_mode: Literal["NoAdmissionFairSharing", "UsageBasedAdmissionFairSharing"] = (
        "NoAdmissionFairSharing"
    )


class ClusterQueueSpec(QuotaSpec, frozen=True):
    cohort: str = ""
    cohort_name: str = ""
    """v1beta2's name for ``cohort``."""
    flavor_fungibility: FlavorFungibility = FlavorFungibility()
    namespace_selector: Selector | None = None
    queueing_strategy: Literal["BestEffortFIFO", "StrictFIFO"] = "BestEffortFIFO"
    stop_policy: StopPolicy = "None"
    preemption: PreemptionPolicy = PreemptionPolicy()
    admission_checks: tuple[str, ...] = ()
    admission_checks_strategy: dict[str, Any] = {}
    admission_scope: AdmissionScope = AdmissionScope()
    concurrent_admission_policy: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for _, quota in self.quotas:
            if quota.lending_limit and quota.lending_limit.nanos > quota.nominal_quota.nanos:
                raise ValueError(f"the lendingLimit of {quota.name} is more than its nominalQuota")


class ClusterQueue(KueuePolicy, frozen=True):
    kind: ClassVar[str] = "ClusterQueue"

    spec: ClusterQueueSpec = ClusterQueueSpec()

    @property
    def cohort(self) -> str:
        return self.spec.cohort_name or self.spec.cohort

    @property
    def cohort_key(self) -> str:
        """A queue with no cohort is alone in one of its own."""
        return f"{CohortPolicy.kind}/{self.cohort or '/' + self.name}"

    @property
    def is_active(self) -> bool:
        """As far as its own manifest tells."""
        return self.spec.stop_policy == "None" and not (self.unsupported or self.problem)

    @property
    def admits_by_usage(self) -> bool:
        return self.spec.admission_scope.admission_mode == "UsageBasedAdmissionFairSharing"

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
        return _first_set(
            admissionChecks=spec.admission_checks,
            admissionChecksStrategy=spec.admission_checks_strategy.get("admissionChecks"),
            concurrentAdmissionPolicy=spec.concurrent_admission_policy is not None,
        )

    def selects_like(self, other: ClusterQueue) -> bool:
        """Whether both charge and turn away the same workloads, whatever their amounts."""
        return self._selection() == other._selection()

    def _selection(self) -> tuple[object, ...]:
        spec, listed = self.spec, [(flavor, quota.name) for flavor, quota in self.spec.quotas]
        gates = spec.namespace_selector, spec.stop_policy, self.unsupported, self.problem
        order = spec.queueing_strategy, spec.admission_scope, spec.flavor_fungibility
        return self.cohort, listed, self.allows_unlisted, *order, *gates


class LocalQueueSpec(Shape, frozen=True):
    cluster_queue: str = ""
    stop_policy: StopPolicy = "None"
    fair_sharing: FairSharing = FairSharing()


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

    def suits(self, needs: NodeNeeds) -> bool:
        tolerations = needs.tolerations + self.tolerations
        return needs.allows(self.node_labels) and all(
            taint.effect == "PreferNoSchedule" or any(each.matches(taint) for each in tolerations)
            for taint in self.node_taints
        )


class ResourceFlavor(KueuePolicy, frozen=True):
    kind: ClassVar[str] = "ResourceFlavor"

    spec: ResourceFlavorSpec = ResourceFlavorSpec()

    @property
    def unsupported(self) -> str | None:
        return _first_set(topologyName=self.spec.topology_name)


class CohortSpec(QuotaSpec, frozen=True):
    parent_name: str = ""
    parent: str = ""
    """v1alpha1's name for ``parentName``."""


class CohortPolicy(KueuePolicy, frozen=True):
    """A cohort needs an object only for a parent, a quota or a weight."""

    kind: ClassVar[str] = "Cohort"

    spec: CohortSpec = CohortSpec()

    @property
    def parent_key(self) -> str | None:
        name = self.spec.parent_name or self.spec.parent
        return f"{self.kind}/{name}" if name else None


class WorkloadPriorityClass(KueuePolicy, frozen=True):
    kind: ClassVar[str] = "WorkloadPriorityClass"

    value: Int32 = 0


KINDS = (ClusterQueue, LocalQueue, ResourceFlavor, CohortPolicy, WorkloadPriorityClass)


def heritable(labels: Mapping[str, str]) -> dict[str, str]:
    """Those that a task's children get. A share and distq's own labels are options of one task."""
    return {k: v for k, v in labels.items() if k != QUEUE_LABEL and not k.startswith("distq/")}

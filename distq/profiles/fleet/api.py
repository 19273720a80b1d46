"""The objects of kubernetes-fleet.io."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar, Literal

from msgspec import field
from msgspec.structs import replace

from distq.model.quantity import Amounts, Quantity, limits_of
from distq.model.resource import Cluster, Count, Facet, Int32, ObservedDecision, Shape
from distq.model.selector import Selector
from distq.model.taint import Taint, Toleration
from distq.model.times import Time
from distq.model.workload import Workload

GROUP = "placement.kubernetes-fleet.io"
PARENT_LABEL = "kubernetes-fleet.io/parent-CRP"
LATEST_LABEL = "kubernetes-fleet.io/is-latest-snapshot"
NAMESPACE, REPORTS_NAMESPACES = "namespace", "reports namespaces"


class Condition(Shape, frozen=True):
    type: str
    status: str
    last_transition_time: Time | None = None


class AgentStatus(Shape, frozen=True):
    type: str
    conditions: tuple[Condition, ...] = ()
    last_received_heartbeat: Time | None = None


class Property(Shape, frozen=True):
    value: str


class ResourceUsage(Shape, frozen=True):
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    available: dict[str, Quantity] = {}


class MemberStatus(Shape, frozen=True):
    agent_status: tuple[AgentStatus, ...] = ()
    properties: dict[str, Property] = {}
    resource_usage: ResourceUsage = ResourceUsage()
    conditions: tuple[Condition, ...] = ()
    namespaces: dict[str, str] = {}

    @property
    def reports_namespaces(self) -> bool:
        return any(each.type == "NamespaceCollectionSucceeded" for each in self.conditions)


class MemberSpec(Shape, frozen=True):
    taints: tuple[Taint, ...] = ()


class MemberCluster(Cluster, frozen=True):
    group: ClassVar[str] = "cluster.kubernetes-fleet.io"
    kind: ClassVar[str] = "MemberCluster"
    profile: ClassVar[str] = "fleet"

    spec: MemberSpec = MemberSpec()
    status: MemberStatus = MemberStatus()

    def capacity(self) -> Amounts:
        return limits_of(self.status.resource_usage.allocatable)

    def facets(self) -> Iterator[Facet]:
        yield from super().facets()
        yield from (taint.facet for taint in self.spec.taints)
        if self.status.reports_namespaces:
            yield REPORTS_NAMESPACES, True
            yield from ((NAMESPACE, name) for name in self.status.namespaces)


class PropertyRequirement(Shape, frozen=True):
    name: str
    operator: str
    values: tuple[str, ...] = ()


class PropertySelector(Shape, frozen=True):
    match_expressions: tuple[PropertyRequirement, ...] = ()


class PropertySorter(Shape, frozen=True):
    name: str
    sort_order: str


class SelectorTerm(Shape, frozen=True):
    label_selector: Selector = Selector()
    property_selector: PropertySelector = PropertySelector()
    property_sorter: PropertySorter | None = None


class RequiredTerms(Shape, frozen=True):
    cluster_selector_terms: tuple[SelectorTerm, ...] = ()


class PreferredTerm(Shape, frozen=True):
    weight: Int32
    preference: SelectorTerm = SelectorTerm()


class ClusterAffinity(Shape, frozen=True):
    required: RequiredTerms = field(
        default=RequiredTerms(), name="requiredDuringSchedulingIgnoredDuringExecution"
    )
    preferred: tuple[PreferredTerm, ...] = field(
        default=(), name="preferredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(Shape, frozen=True):
    cluster_affinity: ClusterAffinity = ClusterAffinity()


class SpreadConstraint(Shape, frozen=True):
    topology_key: str
    max_skew: Count = 1
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"] = "DoNotSchedule"


class Policy(Shape, frozen=True):
    placement_type: Literal["PickAll", "PickN", "PickFixed"] = "PickAll"
    number_of_clusters: Count | None = None
    cluster_names: tuple[str, ...] = ()
    affinity: Affinity = Affinity()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()

    def identity(self) -> str:
        """Changes exactly when upstream would take a new snapshot: not for a new number."""
        return replace(self, number_of_clusters=None).digest()


class PolicySpec(Shape, frozen=True):
    policy: Policy = Policy()


class ClusterResourcePlacement(Workload, frozen=True):
    group: ClassVar[str] = GROUP
    kind: ClassVar[str] = "ClusterResourcePlacement"
    profile: ClassVar[str] = "fleet"

    spec: PolicySpec = PolicySpec()


class ResourcePlacement(ClusterResourcePlacement, frozen=True):
    kind: ClassVar[str] = "ResourcePlacement"
    namespaced: ClassVar[bool] = True


class FleetDecision(ObservedDecision, frozen=True):
    group: ClassVar[str] = GROUP
    profile: ClassVar[str] = "fleet"

    @property
    def owner(self) -> str:
        if not (name := self.labels.get(PARENT_LABEL)):
            return self.key
        if self.namespaced:
            return f"{ResourcePlacement.kind}/{self.namespace}/{name}"
        return f"{ClusterResourcePlacement.kind}/{name}"


class PolicySnapshot(FleetDecision, frozen=True):
    kind: ClassVar[str] = "ClusterSchedulingPolicySnapshot"

    spec: PolicySpec = PolicySpec()


class NamespacedPolicySnapshot(PolicySnapshot, frozen=True):
    kind: ClassVar[str] = "SchedulingPolicySnapshot"
    namespaced: ClassVar[bool] = True


class ClusterScore(Shape, frozen=True):
    affinity_score: Int32 = 0
    priority_score: Int32 = 0


class ClusterDecision(Shape, frozen=True):
    cluster_score: ClusterScore | None = None


class BindingSpec(Shape, frozen=True):
    state: str
    target_cluster: str
    scheduling_policy_snapshot_name: str = ""
    cluster_decision: ClusterDecision = ClusterDecision()


class Binding(FleetDecision, frozen=True):
    kind: ClassVar[str] = "ClusterResourceBinding"

    spec: BindingSpec

    @classmethod
    def key_kind(cls) -> str:
        return f"{cls.kind}.{GROUP}"  # Karmada has a kind of the same name.

    @property
    def is_live(self) -> bool:
        return not self.deleting and self.spec.state != "Unscheduled"


class NamespacedBinding(Binding, frozen=True):
    kind: ClassVar[str] = "ResourceBinding"
    namespaced: ClassVar[bool] = True

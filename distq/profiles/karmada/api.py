"""The objects of karmada.io."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from distq.model.decision import Decision
from distq.model.quantity import PODS, UNIT, Amounts, Quantity, add_amounts, amounts_of
from distq.model.resource import Cluster, Count, Facet, Int32, Shape
from distq.model.selector import Requirement, Selector
from distq.model.settings import Settings
from distq.model.taint import Taint, Toleration
from distq.model.times import Time
from distq.model.workload import Workload
from distq.profiles.karmada.nodes import Grade, Nodes, Size, total

FIELD, API, EVERY_API = "field", "api", "every"

_PODS_ON_A_NODE = 110


def rounded(resource: str, nanos: int) -> int:
    """In thousandths. Upstream rounds cpu up to those, and all else up to whole units."""
    return -(-nanos // 10**6) if resource == "cpu" else -(-nanos // 10**9) * UNIT


class ApiResource(Shape, frozen=True):
    kind: str


class ApiEnablement(Shape, frozen=True):
    group_version: str
    resources: tuple[ApiResource, ...] = ()


class Modeling(Shape, frozen=True):
    grade: Count = 0
    count: Count = 0


class ModelRange(Shape, frozen=True):
    name: str
    min: Quantity | None = None


class ResourceModel(Shape, frozen=True):
    grade: Count = 0
    ranges: tuple[ModelRange, ...] = ()

    def node(self) -> Size:
        """The least that a node of this grade has free."""
        least = {r.name: rounded(r.name, max(r.min.nanos, 0)) for r in self.ranges if r.min}
        return tuple((least | {PODS: _PODS_ON_A_NODE * UNIT}).items())


class ResourceSummary(Shape, frozen=True):
    allocatable: dict[str, Quantity] = {}
    allocated: dict[str, Quantity] = {}
    allocating: dict[str, Quantity] = {}
    allocatable_modelings: tuple[Modeling, ...] = ()


class ClusterStatus(Shape, frozen=True):
    api_enablements: tuple[ApiEnablement, ...] = ()
    resource_summary: ResourceSummary = ResourceSummary()


class ClusterSpec(Shape, frozen=True):
    provider: str = ""
    region: str = ""
    zone: str = ""
    zones: tuple[str, ...] = ()
    taints: tuple[Taint, ...] = ()
    resource_models: tuple[ResourceModel, ...] = ()


class KarmadaCluster(Cluster, frozen=True):
    group: ClassVar[str] = "cluster.karmada.io"
    kind: ClassVar[str] = "Cluster"
    profile: ClassVar[str] = "karmada"

    spec: ClusterSpec = ClusterSpec()
    status: ClusterStatus = ClusterStatus()
    serves_all: bool = False
    """Set for a cluster that somebody has written by hand, with no status."""

    @cached_property
    def nodes(self) -> Nodes | None:
        """The cluster's nodes, or None unless it has resource models."""
        modelings, counts = self.status.resource_summary.allocatable_modelings, Counter[int]()
        if not (modelings and self.spec.resource_models):
            return None
        for modeling in modelings:
            counts[modeling.grade] += modeling.count
        models = sorted({model.grade: model for model in self.spec.resource_models}.items())
        return tuple(Grade(counts[grade], model.node()) for grade, model in models if counts[grade])

    @cached_property
    def unallocated(self) -> Amounts:
        allocatable, used = self.status.resource_summary.allocatable, self._used_nanos()
        free = {name: max(q.nanos - used.get(name, 0), 0) for name, q in allocatable.items()}
        return {name: rounded(name, nanos) for name, nanos in free.items()}

    def capacity(self) -> Amounts:
        if self.nodes is None:
            return self.unallocated
        return total(self.nodes) | {PODS: self.unallocated.get(PODS, 0)}

    def size(self, resource: str) -> int:
        if self.nodes is not None and resource != PODS:
            return self.limits.get(resource, 0)  # The models do not say what a busy node has.
        allocatable = self.status.resource_summary.allocatable.get(resource)
        return 0 if allocatable is None else rounded(resource, max(allocatable.nanos, 0))

    def reported_usage(self) -> Amounts:
        return {name: rounded(name, max(nanos, 0)) for name, nanos in self._used_nanos().items()}

    def _used_nanos(self) -> dict[str, int]:
        summary = self.status.resource_summary
        used = {name: quantity.nanos for name, quantity in summary.allocated.items()}
        add_amounts(used, {name: quantity.nanos for name, quantity in summary.allocating.items()})
        return used

    def facets(self) -> Iterator[Facet]:
        spec = self.spec
        yield from super().facets()
        yield from (taint.facet for taint in spec.taints)
        # Karmada's API server turns the older `zone` into `zones`.
        zones = [("zone", zone) for zone in spec.zones or [spec.zone]]
        for name, value in [("provider", spec.provider), ("region", spec.region), *zones]:
            if value:
                yield (FIELD, name), value
        if self.serves_all:
            yield API, EVERY_API
        for enablement in self.status.api_enablements:
            yield from ((API, (enablement.group_version, r.kind)) for r in enablement.resources)


class FieldSelector(Shape, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()


class ClusterAffinity(Shape, frozen=True):
    cluster_names: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    label_selector: Selector = Selector()
    field_selector: FieldSelector = FieldSelector()


class AffinityTerm(ClusterAffinity, frozen=True):
    affinity_name: str = ""
    overflow_affinities: tuple[ClusterAffinity, ...] = ()


class SpreadConstraint(Shape, frozen=True):
    spread_by_field: Literal["", "cluster", "region", "zone", "provider"] = ""
    spread_by_label: str = ""
    min_groups: Count = 0
    max_groups: Count = 0


class StaticWeight(Shape, frozen=True):
    target_cluster: ClusterAffinity
    weight: Annotated[int, Meta(ge=1, le=2**63 - 1)]


class WeightPreference(Shape, frozen=True):
    static_weight_list: tuple[StaticWeight, ...] = ()
    dynamic_weight: Literal["", "AvailableReplicas"] = ""


class ReplicaScheduling(Shape, frozen=True):
    replica_scheduling_type: Literal["Duplicated", "Divided"] = "Divided"
    replica_division_preference: Literal["", "Aggregated", "Weighted"] = ""
    weight_preference: WeightPreference | None = None


class Placement(Shape, frozen=True):
    cluster_affinity: AffinityTerm = AffinityTerm()
    cluster_affinities: tuple[AffinityTerm, ...] = ()
    cluster_tolerations: tuple[Toleration, ...] = ()
    spread_constraints: tuple[SpreadConstraint, ...] = ()
    replica_scheduling: ReplicaScheduling = ReplicaScheduling("Duplicated")

    @property
    def divided(self) -> bool:
        return self.replica_scheduling.replica_scheduling_type == "Divided"

    @property
    def heeds_capacity(self) -> bool:
        scheduling = self.replica_scheduling
        dynamic = scheduling.weight_preference and scheduling.weight_preference.dynamic_weight
        return self.divided and bool(
            dynamic or scheduling.replica_division_preference == "Aggregated"
        )


class ObjectReference(Shape, frozen=True):
    api_version: str
    kind: str
    uid: str = ""


class ReplicaRequirements(Shape, frozen=True):
    resource_request: dict[str, Quantity] = {}

    def __post_init__(self) -> None:
        amounts_of(self.resource_request)

    def footprint(self) -> Amounts:
        """What one replica takes of a cluster's room."""
        asked = self.resource_request.items()
        return {name: rounded(name, q.nanos) for name, q in asked if q.nanos} | {PODS: UNIT}


class Component(Shape, frozen=True):
    name: str = ""
    replicas: Count = 0
    replica_requirements: ReplicaRequirements = ReplicaRequirements()


class AffinityGroups(Shape, frozen=True):
    affinity_group: str = ""
    anti_affinity_group: str = ""


class Dependent(Shape, frozen=True):
    name: str = ""


class TargetCluster(Shape, frozen=True):
    name: str
    replicas: Count = 0


class EvictionTask(Shape, frozen=True):
    from_cluster: str


class SchedulePriority(Shape, frozen=True):
    priority: Int32 = 0


class Suspension(Shape, frozen=True):
    scheduling: bool = False


class BindingSpec(Shape, frozen=True):
    resource: ObjectReference
    placement: Placement | None = None
    replicas: Count = 0
    replica_requirements: ReplicaRequirements | None = None
    clusters: tuple[TargetCluster, ...] = ()
    graceful_eviction_tasks: tuple[EvictionTask, ...] = ()
    reschedule_triggered_at: Time | None = None
    schedule_priority: SchedulePriority = SchedulePriority()
    suspension: Suspension = Suspension()
    components: tuple[Component, ...] = ()
    workload_affinity_groups: AffinityGroups = AffinityGroups()
    required_by: tuple[Dependent, ...] = ()

    @property
    def has_replicas(self) -> bool:
        """Whether replicas are assigned to clusters. Otherwise each cluster gets them all."""
        is_counted = self.replicas > 0 or self.replica_requirements is not None
        return is_counted and len(self.components) <= 1

    @property
    def is_workload(self) -> bool:
        return self.has_replicas or bool(self.components)

    @property
    def is_one_set(self) -> bool:
        """Whether the binding has components, and wants them all on exactly one cluster."""
        constraints = self.placement.spread_constraints if self.placement else ()
        return bool(self.components) and any(
            (c.spread_by_field, c.min_groups, c.max_groups) == ("cluster", 1, 1)
            for c in constraints
        )


class BindingStatus(Shape, frozen=True):
    last_scheduled_time: Time | None = None
    scheduler_observing_affinity_name: str = ""


class ResourceBinding(Workload, frozen=True):
    group: ClassVar[str] = "work.karmada.io"
    kind: ClassVar[str] = "ResourceBinding"
    namespaced: ClassVar[bool] = True
    profile: ClassVar[str] = "karmada"

    spec: BindingSpec
    status: BindingStatus = BindingStatus()
    is_foreign: bool = False
    """Set by the reflector for another scheduler's, which matters only to its affinity groups."""

    def counts(self, settings: Settings) -> bool:
        """A dependency has no placement. It goes wherever those who require it go."""
        return not (self.is_foreign or (self.spec.required_by and self.spec.placement is None))

    @property
    def paused(self) -> str | None:
        return super().paused or ("Suspended" if self.spec.suspension.scheduling else None)

    @property
    def own_priority(self) -> int:
        return self.spec.schedule_priority.priority

    def requests(self) -> Amounts:
        requirements = self.spec.replica_requirements
        if requirements is None or not requirements.resource_request:
            return super().requests()
        return {name: asked.millis for name, asked in requirements.resource_request.items()}

    def footprint(self) -> Amounts:
        return (self.spec.replica_requirements or ReplicaRequirements()).footprint()

    def footprint_of_set(self) -> Amounts:
        """What all its components take together."""
        amounts: Amounts = {}
        for component in self.spec.components:
            add_amounts(amounts, component.replica_requirements.footprint(), component.replicas)
        return amounts

    def replica_count(self, decision: Decision) -> int:
        return sum(decision.replicas.values())

    def demand(self, decision: Decision) -> Amounts:
        if self.spec.has_replicas or not self.spec.components:
            return super().demand(decision)
        amounts: Amounts = {}
        add_amounts(amounts, self.footprint_of_set(), len(decision.clusters))
        return amounts


class ClusterResourceBinding(ResourceBinding, frozen=True):
    kind: ClassVar[str] = "ClusterResourceBinding"
    namespaced: ClassVar[bool] = False

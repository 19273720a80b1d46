"""The objects of cluster.open-cluster-management.io."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar

from distq.model.quantity import Amounts, Quantity, limits_of
from distq.model.resource import (
    Cluster,
    Facet,
    Int32,
    ObservedDecision,
    Resource,
    Shape,
)
from distq.model.selector import Selector
from distq.model.taint import Taint, Toleration
from distq.model.times import Time
from distq.model.workload import Workload

GROUP = "cluster.open-cluster-management.io"
SET_LABEL = f"{GROUP}/clusterset"
PLACEMENT_LABEL = f"{GROUP}/placement"
CLAIM = "claim"


class Claim(Shape, frozen=True):
    name: str = ""
    value: str = ""


class ClusterSpec(Shape, frozen=True):
    taints: tuple[Taint, ...] = ()
    # Only CEL reads these:
    hub_accepts_client: bool = False
    lease_duration_seconds: int = 0
    managed_cluster_client_configs: list[dict[str, Any]] = []


class ClusterStatus(Shape, frozen=True):
    allocatable: dict[str, Quantity] = {}
    capacity: dict[str, Quantity] = {}
    cluster_claims: tuple[Claim, ...] = ()
    # Only CEL reads these:
    version: dict[str, str] = {}
    conditions: list[dict[str, Any]] = []


class ManagedCluster(Cluster, frozen=True):
    group: ClassVar[str] = GROUP
    kind: ClassVar[str] = "ManagedCluster"
    profile: ClassVar[str] = "ocm"

    spec: ClusterSpec = ClusterSpec()
    status: ClusterStatus = ClusterStatus()

    def capacity(self) -> Amounts:
        return limits_of(self.status.allocatable)

    def facets(self) -> Iterator[Facet]:
        yield from super().facets()
        yield from (taint.facet for taint in self.spec.taints)
        claims = {claim.name: claim.value for claim in self.status.cluster_claims}
        yield from (((CLAIM, name), value) for name, value in claims.items())


class SetSelector(Shape, frozen=True):
    selector_type: str = "ExclusiveClusterSetLabel"
    label_selector: Selector | None = None


class SetSpec(Shape, frozen=True):
    cluster_selector: SetSelector = SetSelector()


class ManagedClusterSet(Resource, frozen=True):
    group: ClassVar[str] = GROUP
    kind: ClassVar[str] = "ManagedClusterSet"
    profile: ClassVar[str] = "ocm"

    spec: SetSpec = SetSpec()
    takes_unlabelled: bool = False
    """For the set ``default``, where there is no hub to give its label to those that have none."""


class ManagedClusterSetBinding(Resource, frozen=True):
    """Binds the set of its own name; upstream does not read ``spec.clusterSet`` either."""

    group: ClassVar[str] = GROUP
    kind: ClassVar[str] = "ManagedClusterSetBinding"
    namespaced: ClassVar[bool] = True
    profile: ClassVar[str] = "ocm"


class Score(Shape, frozen=True):
    name: str
    value: Int32


class ScoreStatus(Shape, frozen=True):
    scores: tuple[Score, ...] = ()
    valid_until: Time | None = None


class AddOnPlacementScore(Resource, frozen=True):
    group: ClassVar[str] = GROUP
    kind: ClassVar[str] = "AddOnPlacementScore"
    namespaced: ClassVar[bool] = True
    profile: ClassVar[str] = "ocm"

    status: ScoreStatus = ScoreStatus()


class ClusterDecision(Shape, frozen=True):
    cluster_name: str


class DecisionStatus(Shape, frozen=True):
    decisions: tuple[ClusterDecision, ...] = ()


class PlacementDecision(ObservedDecision, frozen=True):
    group: ClassVar[str] = GROUP
    kind: ClassVar[str] = "PlacementDecision"
    namespaced: ClassVar[bool] = True
    profile: ClassVar[str] = "ocm"

    status: DecisionStatus = DecisionStatus()

    @property
    def owner(self) -> str:
        name = self.labels.get(PLACEMENT_LABEL)
        return f"Placement/{self.namespace}/{name}" if name else self.key


class CelSelector(Shape, frozen=True):
    cel_expressions: tuple[str, ...] = ()


class ClusterSelector(Shape, frozen=True):
    label_selector: Selector | None = None
    claim_selector: Selector | None = None
    cel_selector: CelSelector = CelSelector()


class Predicate(Shape, frozen=True):
    required_cluster_selector: ClusterSelector = ClusterSelector()


class AddOnCoordinate(Shape, frozen=True):
    resource_name: str
    score_name: str


class ScoreCoordinate(Shape, frozen=True):
    type: str = "BuiltIn"
    built_in: str = ""
    add_on: AddOnCoordinate | None = None


class PrioritizerConfig(Shape, frozen=True):
    score_coordinate: ScoreCoordinate
    weight: Int32 = 1


class PrioritizerPolicy(Shape, frozen=True):
    mode: str = "Additive"
    configurations: tuple[PrioritizerConfig, ...] = ()


class DecisionGroup(Shape, frozen=True):
    group_name: str = ""
    group_cluster_selector: ClusterSelector = ClusterSelector()


class GroupStrategy(Shape, frozen=True):
    decision_groups: tuple[DecisionGroup, ...] = ()
    clusters_per_decision_group: int | str = "100%"


class DecisionStrategy(Shape, frozen=True):
    group_strategy: GroupStrategy = GroupStrategy()


class PlacementSpec(Shape, frozen=True):
    cluster_sets: tuple[str, ...] = ()
    number_of_clusters: Int32 | None = None
    predicates: tuple[Predicate, ...] = ()
    prioritizer_policy: PrioritizerPolicy = PrioritizerPolicy()
    tolerations: tuple[Toleration, ...] = ()
    decision_strategy: DecisionStrategy = DecisionStrategy()

    @property
    def cel_expressions(self) -> int:
        """How many its predicates have."""
        selectors = (term.required_cluster_selector for term in self.predicates)
        return sum(len(selector.cel_selector.cel_expressions) for selector in selectors)


class Placement(Workload, frozen=True):
    group: ClassVar[str] = GROUP
    kind: ClassVar[str] = "Placement"
    namespaced: ClassVar[bool] = True
    profile: ClassVar[str] = "ocm"

    spec: PlacementSpec = PlacementSpec()

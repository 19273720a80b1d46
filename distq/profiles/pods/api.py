"""The Pod, and what it requests."""

from __future__ import annotations

from typing import Any, ClassVar

from msgspec.structs import force_setattr

from distq.model.decision import Decision, Misconfigured
from distq.model.pod_set import MAIN, NodeNeeds, PodSet
from distq.model.quantity import Amounts, Quantity, add_amounts, amounts_of, limits_of
from distq.model.resource import Int32, Shape
from distq.model.settings import Settings
from distq.model.times import time_if_any
from distq.model.workload import Workload

_HUGE_PAGES = "hugepages-"


class Resources(Shape, frozen=True):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}

    def __post_init__(self) -> None:
        amounts_of(self.limits | self.requests)

    def amounts(self) -> Amounts:
        """The API server gives a limit without a request an equal request."""
        asked = self.limits | self.requests if self.limits else self.requests
        return {name: amount.millis for name, amount in asked.items()}


class Container(Shape, frozen=True):
    name: str = ""
    resources: Resources = Resources()
    restart_policy: str = ""


class PodSpec(NodeNeeds, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources = Resources()
    overhead: dict[str, Quantity] = {}
    node_name: str = ""
    scheduler_name: str = ""
    priority: Int32 | None = None
    priority_class_name: str = ""
    resource_claims: tuple[Any, ...] = ()

    def __post_init__(self) -> None:
        amounts_of(self.overhead)


def refuse_claims(spec: PodSpec) -> None:
    """For work in a share, whose quota the claimed devices would pass unseen."""
    if spec.resource_claims:
        raise Misconfigured(
            "distq cannot count the devices of spec.resourceClaims against a queue's quota:"
            " ask for them under resources, such as nvidia.com/gpu",
            "UncountedClaims",
        )


class Granted(Shape, frozen=True):
    """What the node has set aside for a container or a whole pod, and what it has put in force."""

    allocated_resources: dict[str, Quantity] = {}
    resources: Resources | None = None

    def in_effect(self, asked: Amounts, *, is_infeasible: bool) -> Amounts:
        """During a resize in place, both the old size and the new must have room."""
        if self.resources is None:
            return asked
        amounts = {} if is_infeasible else asked
        _raise_to(amounts, limits_of(self.resources.requests))
        _raise_to(amounts, limits_of(self.allocated_resources))
        return amounts


class ContainerStatus(Granted, frozen=True):
    name: str = ""


class Condition(Shape, frozen=True):
    type: str = ""
    reason: str = ""


_RESIZE_INFEASIBLE = Condition("PodResizePending", "Infeasible")


class ClaimStatus(Shape, frozen=True):
    resources: dict[str, Quantity] = {}


class PodStatus(Granted, frozen=True):
    phase: str = ""
    start_time: Any = None
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    node_allocatable_resource_claim_statuses: tuple[ClaimStatus, ...] = ()

    def __post_init__(self) -> None:
        # A pod that differs is decided again, so the conditions that no decision reads are dropped.
        if self.conditions:
            force_setattr(self, "conditions", (_RESIZE_INFEASIBLE,) * self.is_resize_infeasible)

    @property
    def is_resize_infeasible(self) -> bool:
        return _RESIZE_INFEASIBLE in self.conditions

    def of(self, container: Container) -> Amounts:
        """What a container that runs for the pod's whole life holds."""
        asked = container.resources.amounts()
        for status in self.container_statuses + self.init_container_statuses:
            if status.name == container.name:
                return status.in_effect(asked, is_infeasible=self.is_resize_infeasible)
        return asked


class Pod(Workload, frozen=True):
    group: ClassVar[str] = ""
    kind: ClassVar[str] = "Pod"
    namespaced: ClassVar[bool] = True
    profile: ClassVar[str] = "pods"
    is_single: ClassVar[bool] = True

    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()
    ungated: bool = False
    """Set by the reflector for a live pod without distq's gate, which nothing can hold back."""
    skipped_gate: bool = False
    """Set by the reflector if it saw the pod created without the gate."""
    part_of: str = ""
    """Set by the reflector: the key of the job that is charged in its place."""
    may_start: bool = False
    """Whether that job is admitted."""

    def counts(self, settings: Settings) -> bool:
        names = settings.scheduler_names
        ours = names is None or (self.spec.scheduler_name or "default-scheduler") in names
        return ours and not (self.has_ended or self.part_of)

    @property
    def has_succeeded(self) -> bool:
        return self.status.phase == "Succeeded"

    @property
    def has_ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def running(self) -> bool:
        return self.ungated or bool(self.spec.node_name)

    @property
    def preemptible(self) -> bool:
        return True

    @property
    def started_at(self) -> int | None:
        return time_if_any(self.status.start_time)

    @property
    def own_priority(self) -> int | None:
        return self.spec.priority

    @property
    def priority_class(self) -> str:
        return self.spec.priority_class_name

    def replica_count(self, decision: Decision) -> int:
        return int(decision.state == "scheduled")

    def pod_sets(self, decision: Decision) -> list[PodSet]:
        return [PodSet(MAIN, self.demand(decision), self.spec)]

    def requests(self) -> Amounts:
        """The most that the pod needs at any one moment, as kube-scheduler works it out."""
        status, peak, starting = self.status, Amounts(), Amounts()
        for container in self.spec.init_containers:
            is_sidecar = container.restart_policy == "Always"
            own = status.of(container) if is_sidecar else container.resources.amounts()
            add_amounts(moment := dict(peak), own)
            _raise_to(starting, moment)
            if is_sidecar:
                peak = moment
        for container in self.spec.containers:
            if peak:
                add_amounts(peak, status.of(container))
            else:
                peak = status.of(container)
        if starting:
            _raise_to(peak, starting)
        for claim in status.node_allocatable_resource_claim_statuses:
            add_amounts(peak, limits_of(claim.resources))
        if self.spec.resources.requests or self.spec.resources.limits:
            peak |= self._pod_level(peak)
        if self.spec.overhead:
            add_amounts(peak, amounts_of(self.spec.overhead))
        return peak

    def _pod_level(self, of_containers: Amounts) -> Amounts:
        """A limit with no request gives way to the containers' requests, except for huge pages."""
        whole = self.spec.resources
        asked = {
            name: amount
            for name, amount in whole.amounts().items()
            if name.startswith(_HUGE_PAGES)
            or (name in ("cpu", "memory") and (name in whole.requests or name not in of_containers))
        }
        is_infeasible = self.status.is_resize_infeasible
        in_effect = self.status.in_effect(dict(asked), is_infeasible=is_infeasible)
        return {name: in_effect.get(name, 0) for name in asked}


def _raise_to(peak: Amounts, amounts: Amounts) -> None:
    for name, amount in amounts.items():
        peak[name] = max(peak.get(name, 0), amount)

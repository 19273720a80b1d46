"""The Pod, and what it requests."""

from __future__ import annotations

from typing import Any, ClassVar

from distq.model.decision import Decision
from distq.model.quantity import Amounts, Quantity, add_amounts, amounts_of
from distq.model.resource import Int32, Shape
from distq.model.settings import Settings
from distq.model.times import time_if_any
from distq.model.workload import Workload

_POD_LEVEL_RESOURCES = ("cpu", "memory")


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
    resources: Resources = Resources()
    restart_policy: str = ""


class PodSpec(Shape, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources = Resources()
    overhead: dict[str, Quantity] = {}
    node_name: str = ""
    scheduler_name: str = ""
    priority: Int32 | None = None
    priority_class_name: str = ""

    def __post_init__(self) -> None:
        amounts_of(self.overhead)


class PodStatus(Shape, frozen=True):
    phase: str = ""
    start_time: Any = None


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

    def counts(self, settings: Settings) -> bool:
        names = settings.scheduler_names
        ours = names is None or (self.spec.scheduler_name or "default-scheduler") in names
        return ours and self.status.phase not in ("Succeeded", "Failed")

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

    def requests(self) -> Amounts:
        """The most that the pod needs at any one moment, as kube-scheduler works it out."""
        peak: Amounts = {}
        starting: Amounts = {}
        for container in self.spec.init_containers:
            add_amounts(moment := dict(peak), container.resources.amounts())
            _raise_to(starting, moment)
            if container.restart_policy == "Always":
                peak = moment
        for container in self.spec.containers:
            if peak:
                add_amounts(peak, container.resources.amounts())
            else:
                peak = container.resources.amounts()
        if starting:
            _raise_to(peak, starting)

        whole = self.spec.resources
        for name in _POD_LEVEL_RESOURCES if whole.requests or whole.limits else ():
            if name in whole.requests:
                peak[name] = whole.requests[name].millis
            elif name in whole.limits:
                peak.setdefault(name, whole.limits[name].millis)
        if self.spec.overhead:
            add_amounts(peak, amounts_of(self.spec.overhead))
        return peak


def _raise_to(peak: Amounts, amounts: Amounts) -> None:
    for name, amount in amounts.items():
        peak[name] = max(peak.get(name, 0), amount)

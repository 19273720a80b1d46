"""The objects of distq/v1."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

from msgspec import Meta, to_builtins
from msgspec.structs import replace

from distq.model.decision import Decision
from distq.model.gang import PodGroup
from distq.model.pod_set import MAIN, NodeNeeds, PodSet
from distq.model.quantity import PODS, UNIT, Amounts, Quantity, amounts_of, format_amount
from distq.model.resource import Cluster, Count, Facet, Int32, Resource, Shape
from distq.model.selector import TextSelector
from distq.model.taint import Taint, Toleration
from distq.model.workload import Workload

GROUP = "distq"
SCALES_FROM_ZERO = "distq/scales-from-zero"
QUEUE, DEVICES, UNSERVED = "queue", "devices", "unserved"
"""Facets of a pool."""
_OF_METADATA = ("labels", "annotations", "uid")
_EFFECTS = ("NoSchedule", "NoExecute")
_NO_RESOURCE = f"{PODS!r} is not a resource: each job takes one of a pool's slots"


def _resources(quantities: dict[str, Quantity]) -> Amounts:
    if PODS in quantities:
        raise ValueError(_NO_RESOURCE)
    return amounts_of(quantities)


class PoolSpec(Shape, frozen=True, forbid_unknown_fields=True):
    queue: str = ""
    capacity: dict[str, Quantity] = {}
    slots: Count | None = None
    taints: tuple[Taint, ...] = ()
    devices: dict[str, tuple[str | int, ...]] = {}
    without: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        capacity = _resources(self.capacity)
        if PODS in (*self.devices, *self.without):
            raise ValueError(_NO_RESOURCE)
        for name, indices in self.devices.items():
            if len(set(map(str, indices))) < len(indices) or "" in indices:
                raise ValueError(f"devices: those of {name} must have names, and differ")
            if capacity.get(name, len(indices) * UNIT) != len(indices) * UNIT:
                raise ValueError(f"devices: it lists {len(indices)} of {name}, unlike its capacity")
        for name in self.without:
            if capacity.get(name) or self.devices.get(name):
                raise ValueError(f"without: it does have {name}")
        for taint in self.taints:
            if taint.effect not in _EFFECTS:
                raise ValueError(
                    f"a taint's effect is {' or '.join(_EFFECTS)}, not {taint.effect!r}"
                )


class PoolStatus(Shape, frozen=True):
    no_workers: bool = False
    """It has no RQ worker, while some other pool has."""


class Pool(Cluster, frozen=True):
    group: ClassVar[str] = GROUP
    kind: ClassVar[str] = "Pool"
    profile: ClassVar[str] = "jobs"

    has_own_status: ClassVar[bool] = True

    spec: PoolSpec = PoolSpec()
    status: PoolStatus = PoolStatus()

    @property
    def is_unserved(self) -> bool:
        return self.status.no_workers and self.annotations.get(SCALES_FROM_ZERO) != "true"

    @property
    def queue(self) -> str:
        return self.spec.queue or self.name

    def capacity(self) -> Amounts:
        slots = {} if self.spec.slots is None else {PODS: self.spec.slots * UNIT}
        devices = {name: len(indices) * UNIT for name, indices in self.spec.devices.items()}
        return (
            dict.fromkeys(self.spec.without, 0) | amounts_of(self.spec.capacity) | devices | slots
        )

    def size(self, resource: str) -> int | None:
        """None for no limit. A pool with a ``capacity`` has none of the others."""
        listed = self.spec.capacity and resource != PODS
        return self.limits.get(resource, 0 if listed else None)

    def rule(self) -> dict[str, Any]:
        """As ``tasks/lua/lib/pools.lua`` reads it."""
        spec = self.spec
        rule = {
            "name": self.name,
            "queue": self.queue,
            "labels": self.labels,
            "taints": [replace(taint, time_added=None) for taint in spec.taints],
            "sizes": {name: str(size) for name, size in self.limits.items() if name != PODS},
            "lists_all": bool(spec.capacity),
            "devices": {name: list(map(str, each)) for name, each in spec.devices.items() if each},
            "has_no_slots": spec.slots == 0,
            "is_unserved": self.is_unserved,
            # It changes with all that decides which tasks the pool may take.
            "fingerprint": replace(
                self, spec=replace(spec, slots=spec.slots == 0 or None), status=PoolStatus()
            ).digest(),
        }
        return {name: value for name, value in rule.items() if value}

    def facets(self) -> Iterator[Facet]:
        yield from super().facets()
        yield from (taint.facet for taint in self.spec.taints)
        yield QUEUE, self.queue
        yield from (((DEVICES, name), True) for name in self.spec.devices)
        if self.is_unserved:
            yield UNSERVED, True


class JobGang(PodGroup, frozen=True):
    group: ClassVar[str] = GROUP
    kind: ClassVar[str] = "Gang"
    profile: ClassVar[str] = "jobs"
    in_waves: ClassVar[bool] = True
    is_implied: ClassVar[bool] = True


class Membership(Shape, frozen=True, forbid_unknown_fields=True):
    name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_.-]{1,253}\Z")]
    size: Annotated[int, Meta(ge=1, le=5000)]


class JobSpec(Shape, frozen=True, forbid_unknown_fields=True):
    requests: dict[str, Quantity] = {}
    priority: Int32 = 0
    pool_selector: TextSelector = TextSelector()
    tolerations: tuple[Toleration, ...] = ()
    gang: Membership | None = None
    queue: str = ""
    """Set if it may run only on this RQ queue, for which no pool need be declared."""
    at_front: bool = False
    preemptible: bool = False
    off_pool: tuple[str, ...] = ()
    """The requests, such as tokens, that only rates count, so that no pool need list them."""

    def __post_init__(self) -> None:
        _resources(self.requests)
        if problem := self.pool_selector.problem():
            raise ValueError(f"poolSelector: {problem}")


class Job(Workload, frozen=True):
    group: ClassVar[str] = GROUP
    kind: ClassVar[str] = "Job"
    namespaced: ClassVar[bool] = True
    profile: ClassVar[str] = "jobs"
    may_need_throttle: ClassVar[bool] = True
    counted_as: ClassVar[str] = "jobs"
    is_single: ClassVar[bool] = True

    spec: JobSpec = JobSpec()

    @property
    def preemptible(self) -> bool:
        return self.spec.preemptible

    def objection(self, stored: Resource | None) -> str | None:
        """A job that has a uid was submitted, and RQ's record of it cannot be applied."""
        if self.metadata.uid and (stored is None or stored.metadata.uid != self.metadata.uid):
            return "that job has ended, or is not due: use `distq requeue` or `distq set-priority`"
        if not (isinstance(stored, Job) and stored.metadata.uid):
            return None
        is_same = (stored.gang, stored.spec.queue) == (self.gang, self.spec.queue)
        return None if is_same else "a job's gang and queue cannot be changed"

    @property
    def goes_first(self) -> bool:
        return self.spec.at_front

    @property
    def own_priority(self) -> int:
        return self.spec.priority

    @property
    def gang(self) -> str | None:
        gang = self.spec.gang
        return f"{JobGang.kind}/{self.namespace}/{gang.name}" if gang else None

    @property
    def gang_size(self) -> int:
        return self.spec.gang.size if self.spec.gang else 1

    def task_spec(self) -> dict[str, Any]:
        """The spec with its requests in thousandths, and what is needed of the metadata."""
        metadata = self.metadata
        more = {
            "requests": {name: str(amount) for name, amount in self.requests().items()},
            "labels": metadata.labels,
            "annotations": metadata.annotations,
            "uid": metadata.uid,
        }
        spec: dict[str, Any] = to_builtins(replace(self.spec, requests={}))
        return spec | {name: value for name, value in more.items() if value}

    @classmethod
    def manifest_of_task(cls, key: str, spec: dict[str, Any]) -> dict[str, Any]:
        spec, (_, namespace, name) = {"priority": 0, **spec}, key.split("/")
        metadata = {"name": name, "namespace": namespace}
        metadata |= {field: spec.pop(field) for field in _OF_METADATA if field in spec}
        if "requests" in spec:
            spec["requests"] = {r: format_amount(r, int(n)) for r, n in spec["requests"].items()}
        return {"apiVersion": f"{GROUP}/v1", "kind": cls.kind, "metadata": metadata, "spec": spec}

    def requests(self) -> Amounts:
        return {name: quantity.millis for name, quantity in self.spec.requests.items()}

    def pod_sets(self, decision: Decision) -> list[PodSet]:
        needs = NodeNeeds.of(self.spec.pool_selector, self.spec.tolerations)
        return [PodSet(MAIN, self.demand(decision), needs)]

    def confined_to(self, needs: NodeNeeds) -> Job:
        spec, selector = self.spec, self.spec.pool_selector
        selector = replace(selector, match_labels=selector.match_labels | needs.node_selector)
        tolerations = spec.tolerations + needs.tolerations
        return replace(self, spec=replace(spec, pool_selector=selector, tolerations=tolerations))


class Permit(Job, frozen=True):
    """A job that its own caller runs. Its queue stands for its pool, and has no workers."""

    kind: ClassVar[str] = "Permit"
    counted_as: ClassVar[str] = "permits"

    def objection(self, stored: Resource | None) -> str | None:
        return "a permit cannot be applied: take one with distq.permit"

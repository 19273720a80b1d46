"""The objects of distq/v1."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, ClassVar

from msgspec import Meta
from msgspec.structs import replace

from distq.model.gang import PodGroup
from distq.model.quantity import PODS, UNIT, Amounts, Quantity, amounts_of
from distq.model.resource import Cluster, Count, Facet, Int32, Shape
from distq.model.selector import Selector
from distq.model.taint import Taint, Toleration
from distq.model.workload import Workload

GROUP = "distq"
_EFFECTS = ("NoSchedule", "NoExecute")


def _resources(quantities: dict[str, Quantity]) -> Amounts:
    if PODS in quantities:
        raise ValueError(f"{PODS!r} is not a resource: each job takes one of a pool's slots")
    return amounts_of(quantities)


class PoolSpec(Shape, frozen=True, forbid_unknown_fields=True):
    queue: str = ""
    capacity: dict[str, Quantity] = {}
    slots: Count | None = None
    taints: tuple[Taint, ...] = ()

    def __post_init__(self) -> None:
        _resources(self.capacity)
        for taint in self.taints:
            if taint.effect not in _EFFECTS:
                raise ValueError(
                    f"a taint's effect is {' or '.join(_EFFECTS)}, not {taint.effect!r}"
                )


class Pool(Cluster, frozen=True):
    group: ClassVar[str] = GROUP
    kind: ClassVar[str] = "Pool"
    profile: ClassVar[str] = "jobs"

    spec: PoolSpec = PoolSpec()

    @property
    def queue(self) -> str:
        return self.spec.queue or self.name

    def capacity(self) -> Amounts:
        slots = {} if self.spec.slots is None else {PODS: self.spec.slots * UNIT}
        return amounts_of(self.spec.capacity) | slots

    def size(self, resource: str) -> int | None:
        """None for no limit. A pool that lists any resource has none of the others."""
        listed = self.spec.capacity and resource != PODS
        return self.limits.get(resource, 0 if listed else None)

    def facets(self) -> Iterator[Facet]:
        yield from super().facets()
        yield from (taint.facet for taint in self.spec.taints)


class JobGang(PodGroup, frozen=True):
    """It is stored with its first member and goes with its last. They say how large it is."""

    group: ClassVar[str] = GROUP
    kind: ClassVar[str] = "Gang"
    profile: ClassVar[str] = "jobs"
    in_waves: ClassVar[bool] = True


class Membership(Shape, frozen=True, forbid_unknown_fields=True):
    name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_.-]{1,253}\Z")]
    size: Annotated[int, Meta(ge=1, le=5000)]


class JobSpec(Shape, frozen=True, forbid_unknown_fields=True):
    requests: dict[str, Quantity] = {}
    priority: Int32 = 0
    pool_selector: Selector = Selector()
    tolerations: tuple[Toleration, ...] = ()
    gang: Membership | None = None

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

    spec: JobSpec = JobSpec()

    @property
    def own_priority(self) -> int:
        return self.spec.priority

    @property
    def gang(self) -> str | None:
        gang = self.spec.gang
        return f"{JobGang.kind}/{self.namespace}/{gang.name}" if gang else None

    @property
    def wave_size(self) -> int:
        return self.spec.gang.size if self.spec.gang else 1

    def requests(self) -> Amounts:
        return amounts_of(self.spec.requests)

    def equivalence_hash(self) -> str:
        return replace(self, metadata=replace(self.metadata, name="", uid="")).digest()

"""A job on a live API server, as one workload. The reflector writes these, and users do not."""

from __future__ import annotations

from typing import ClassVar

from distq.model.decision import Decision, Misconfigured
from distq.model.pod_set import PodSet
from distq.model.quantity import PODS, UNIT, Amounts, add_amounts
from distq.model.resource import Count, Resource, Shape
from distq.model.workload import SIZE, Workload
from distq.profiles.pods.api import Pod, PodSpec, refuse_claims
from distq.profiles.pods.job_kinds import JOB_KINDS, LONGEST_RUN, MIN_PARALLELISM, positive

OUT_OF_TIME = "MaximumExecutionTimeExceeded"


class Part(Shape, frozen=True):
    """The fields of a ``Template``, with only what is read of the Pods' spec."""

    name: str
    path: str = ""
    size: Count = 0
    left: Count = 0
    spec: PodSpec = PodSpec()


class WholeJob(Workload, frozen=True):
    group: ClassVar[str] = "distq"
    namespaced: ClassVar[bool] = True
    profile: ClassVar[str] = "pods"
    is_single: ClassVar[bool] = True

    parts: tuple[Part, ...] = ()
    suspended: bool = False
    holds_room: bool = False
    """From when it is let go until its last Pod has gone."""
    has_pods: bool = False
    """Gated ones too."""
    adopted: bool = False
    """It ran before it was distq's business, and is left running."""
    must_stop: str = ""
    """The reason, other than a preemption, for which it is to be suspended."""
    since: int | None = None
    """When this run began."""
    ran_seconds: Count = 0
    """In its earlier runs."""

    def objection(self, stored: Resource | None) -> str | None:
        return "only a worker that follows an API server stores this kind"

    @property
    def running(self) -> bool:
        return self.holds_room

    @property
    def preemptible(self) -> bool:
        return True

    @property
    def started_at(self) -> int | None:
        return self.since

    @property
    def gang(self) -> None:
        return None

    @property
    def priority_class(self) -> str:
        return next(filter(None, (part.spec.priority_class_name for part in self.parts)), "")

    @property
    def sizes(self) -> range:
        least, most = positive(self.annotations.get(MIN_PARALLELISM)), self.parts[0].left
        return range(least, most + 1) if least and least < most and not self.running else range(0)

    def check(self) -> None:
        """Raises Misconfigured if it may not start, however much room there is."""
        for part in self.parts:
            refuse_claims(part.spec)
        for name, given in ((LONGEST_RUN, self.labels), (MIN_PARALLELISM, self.annotations)):
            if name in given and positive(given[name]) is None:
                raise Misconfigured(f"{name} must be a whole number above 0")
        if (longest := positive(self.labels.get(LONGEST_RUN))) and self.ran_seconds >= longest:
            raise Misconfigured(f"it has run for the {longest} s of {LONGEST_RUN}", OUT_OF_TIME)

    def replica_count(self, decision: Decision) -> int:
        return sum(self._counts(decision))

    def demand(self, decision: Decision) -> Amounts:
        total: Amounts = {}
        for pod_set in self.pod_sets(decision):
            add_amounts(total, pod_set.demand)
        return total

    def pod_sets(self, decision: Decision) -> list[PodSet]:
        pod_sets = []
        for part, count in zip(self.parts, self._counts(decision), strict=True):
            each = Pod(self.metadata, spec=part.spec).requests() | {PODS: UNIT}
            demand = {name: amount * count for name, amount in each.items() if amount and count}
            pod_sets.append(PodSet(part.name, demand, part.spec))
        return pod_sets

    def _counts(self, decision: Decision) -> list[int]:
        if decision.state != "scheduled":
            return [0] * len(self.parts)
        if sizes := self.sizes:
            return [min(decision.memo.get(SIZE, sizes[0]), sizes[-1])]
        return [part.left for part in self.parts]


WHOLE_JOBS: dict[str, type[WholeJob]] = {
    name: type(name, (WholeJob,), {"kind": name, "__module__": __name__}) for name in JOB_KINDS
}
"""Each kind of job has keys of its own, such as ``Job.batch/ml/train``."""

"""What is scheduled, whichever system it comes from."""

from __future__ import annotations

from typing import ClassVar

from distq.model.decision import Decision, Misconfigured
from distq.model.gang import gang_of
from distq.model.quantity import PODS, UNIT, Amounts, parse_amounts
from distq.model.resource import Resource
from distq.model.settings import Settings

REQUESTS_ANNOTATION = "distq/requests"


class Workload(Resource, frozen=True):
    """The defaults suit a placement: one replica on each chosen cluster."""

    may_need_throttle: ClassVar[bool] = False
    """Whether the setting ``require_throttle`` applies."""
    counted_as: ClassVar[str] = PODS
    """What messages call the things that a throttle's count is of."""

    def counts(self, settings: Settings) -> bool:
        """False for work that is over or not ours. It holds nothing and is not reported."""
        return True

    @property
    def running(self) -> bool:
        """Whether it runs already, so that it is charged without being asked."""
        return False

    @property
    def paused(self) -> str | None:
        """Why it is not to be scheduled for now, as a reason. It keeps what it has."""
        return "Terminating" if self.deleting else None

    @property
    def own_priority(self) -> int | None:
        return None

    @property
    def goes_first(self) -> bool:
        """Whether it waits ahead of the others of its priority."""
        return False

    @property
    def priority_class(self) -> str | None:
        """The class that it names, "" for the default one, or None if its kind has none."""
        return None

    @property
    def gang(self) -> str | None:
        """The key of the PodGroup that it names."""
        return gang_of(self.metadata)

    @property
    def wave_size(self) -> int:
        """For a member of a gang that goes in waves: how many go together."""
        return 1

    def equivalence_hash(self) -> str:
        """The same for workloads of which either all would find room or none. "" if unknown."""
        return ""

    def requests(self) -> Amounts:
        """What one replica asks for."""
        try:
            return parse_amounts(self.annotations.get(REQUESTS_ANNOTATION, ""))
        except ValueError as error:
            raise Misconfigured(f"{REQUESTS_ANNOTATION}: {error}", "InvalidRequests") from None

    def replica_count(self, decision: Decision) -> int:
        return len(decision.clusters)

    def demand(self, decision: Decision) -> Amounts:
        """What a throttle counts for this decision."""
        count = self.replica_count(decision)
        each = self.requests() | {PODS: UNIT}
        return {name: amount * count for name, amount in each.items() if amount and count}

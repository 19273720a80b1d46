"""What is scheduled, whichever system it comes from."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from typing import Any, ClassVar

import msgspec

from distq.model.decision import Chosen, Decision, Misconfigured
from distq.model.gang import KUEUE_SIZE, MEMBER_LABELS, gang_of, home_namespace
from distq.model.pod_set import MAIN, NodeNeeds, PodSet
from distq.model.quantity import PODS, UNIT, Amounts, parse_amounts
from distq.model.resource import Resource
from distq.model.settings import Settings
from distq.model.share import QUEUE_LABEL, LocalQueue

REQUESTS_ANNOTATION = "distq/requests"
FLAVORS_ANNOTATION = "distq/flavors"
SIZE = "size"
"""In a decision's memo: which of its ``sizes`` a workload has. Without it, the smallest."""

_ONE_POD = {PODS: UNIT}


@lru_cache(maxsize=1024)
def _only_pods(count: int) -> Amounts:
    return {PODS: count * UNIT} if count else {}


class Workload(Resource, frozen=True, kw_only=True):
    """The defaults suit a placement: one replica on each chosen cluster."""

    may_need_throttle: ClassVar[bool] = False
    """Whether the setting ``require_throttle`` applies."""
    counted_as: ClassVar[str] = PODS
    """What messages call the things that a throttle's count is of."""
    is_single: ClassVar[bool] = False
    """Whether the kind is always one replica, so that its demand is known without a cycle."""

    left_to_kueue: bool = False
    """Set by the reflector if distq does not act in Kueue's place. Kueue's labels are then void."""
    held_for: tuple[str, ...] = ()
    """Set by the reflector: the kinds that it depends on, and that have never been listed."""
    adopted_at: int | None = None
    """Set by the reflector if Redis has lost when it was admitted: no earlier than that was."""

    def counts(self, settings: Settings) -> bool:
        """False for work that is over or not ours. It holds nothing and is not reported."""
        return True

    @property
    def running(self) -> bool:
        """Whether the workload runs already, so that it is charged without being asked."""
        return False

    @property
    def has_succeeded(self) -> bool:
        return False

    @property
    def paused(self) -> str | None:
        """The reason why the workload is not to be scheduled for now. It keeps what it has."""
        return "Terminating" if self.deleting else "KindNotListed" if self.held_for else None

    @property
    def own_priority(self) -> int | None:
        return None

    @property
    def goes_first(self) -> bool:
        """Whether the workload waits ahead of the others of its priority."""
        return False

    @property
    def priority_class(self) -> str | None:
        """The class that it names, "" for the default one, or None if its kind has none."""
        return None

    @property
    def gang(self) -> str | None:
        """The key of the PodGroup that it names."""
        metadata = self.metadata
        if metadata.annotations or not MEMBER_LABELS.isdisjoint(metadata.labels):
            return gang_of(metadata, has_share=self.has_share)
        return None

    @property
    def gang_size(self) -> int:
        """For a member of a gang that is only implied: how many go together. 0 if it is unsaid."""
        text = self.annotations.get(KUEUE_SIZE, "").strip()
        return int(text) if text.isdecimal() and len(text) < 10 else 0

    @property
    def sizes(self) -> range:
        """For a workload that may start with fewer replicas than it asks for: with how many."""
        return range(0)

    @property
    def has_share(self) -> bool:
        labels = self.metadata.labels
        return QUEUE_LABEL in labels and labels[QUEUE_LABEL] != "" and not self.left_to_kueue

    @property
    def local_queue(self) -> str | None:
        """The key of the LocalQueue that it names."""
        if not (name := self.metadata.labels.get(QUEUE_LABEL)) or self.left_to_kueue:
            return None
        return f"{LocalQueue.kind}/{home_namespace(self.metadata)}/{name}"

    @property
    def preemptible(self) -> bool:
        return False

    @property
    def started_at(self) -> int | None:
        """If its own manifest says so."""
        return None

    @property
    def recorded_flavors(self) -> Chosen:
        """Those that distq wrote on it as it let it go, which outlast a loss of Redis's data."""
        if self.running and (text := self.annotations.get(FLAVORS_ANNOTATION)):
            with suppress(msgspec.DecodeError):
                return msgspec.json.decode(text, type=Chosen)
        return {}

    def task_spec(self) -> dict[str, Any]:
        """For a kind that may be a task: the manifest as a script reads and stores it."""
        return {}

    @classmethod
    def manifest_of_task(cls, key: str, spec: dict[str, Any]) -> dict[str, Any]:
        """Return the manifest that has this ``task_spec``."""
        raise ValueError(f"a {cls.kind} cannot be a task")

    def requests(self) -> Amounts:
        """What one replica asks for."""
        if (text := self.metadata.annotations.get(REQUESTS_ANNOTATION)) is None:
            return {}
        try:
            return parse_amounts(text)
        except ValueError as error:
            raise Misconfigured(f"{REQUESTS_ANNOTATION}: {error}", "InvalidRequests") from None

    def replica_count(self, decision: Decision) -> int:
        return len(decision.clusters)

    def demand(self, decision: Decision) -> Amounts:
        """What a throttle counts for this decision. Do not change it."""
        count = self.replica_count(decision)
        if not (requests := self.requests()):
            return _only_pods(count)
        each = requests | _ONE_POD
        if count == 1 and all(each.values()):
            return each
        return {name: amount * count for name, amount in each.items() if amount and count}

    def pod_sets(self, decision: Decision) -> list[PodSet]:
        """The same demand, in the parts that choose their flavors apart."""
        return [PodSet(MAIN, self.demand(decision))]

    def confined_to(self, needs: NodeNeeds) -> Workload:
        """For a kind that distq places where a flavor's labels are: a copy that asks for that."""
        return self

"""What a system such as OCM supplies: its objects, its profile of plugins, and its choice."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple

from distq.framework.capacity import Capacity, Need, Usage
from distq.framework.cycle import Cycle, Ranking, W
from distq.framework.table import Bits
from distq.model.decision import UNDECIDED, Decision
from distq.model.quantity import Charges
from distq.model.resource import ObservedDecision, Resource
from distq.model.selector import Selector
from distq.model.settings import Settings
from distq.model.taint import Toleration

MOST_TESTS = 8
"""Of ``untouched_by``, that are used together."""


@dataclass(slots=True)
class Outcome:
    """A cycle's decision, and how it came about."""

    decision: Decision
    cycle: Cycle[Any, Any] | None = None
    ranking: Ranking | None = None
    details: dict[str, Any] = field(default_factory=dict)
    """Fields of the explanation that only this profile has."""
    lacks_capacity: bool = False
    """More room on the clusters could improve the decision."""
    reserve: Charges = field(default_factory=dict)
    """What the decision adds to clusters that report their usage. ``unreserve`` takes away."""
    unreserve: Charges = field(default_factory=dict)
    overcommit: bool = False
    """The reservation is made even where there is no room."""
    destination: str | None = None
    """Where a bridge is to take it, once the decision is stored."""
    peers: Sequence[str] = ()
    """Workloads whose decisions this one rests on, and whose own cycles rest on it in turn."""


class Wishes(NamedTuple):
    """What a workload asks of a cluster's labels and taints."""

    selectors: Sequence[Selector] = ()
    """A cluster must match one, if there are any."""
    tolerations: Sequence[Toleration] = ()
    mild_effects: Collection[str] = ()
    """Taints with these effects need no toleration."""


class Profile(Generic[W]):
    """Changes are described by *event types*: short names such as "ocm clusters".

    ``put`` says which ones a change has, and ``watches`` which ones a workload depends on.
    Only where they meet is ``outdated`` asked, so most changes cost nothing per workload.
    """

    name: ClassVar[str]
    kinds: ClassVar[tuple[type[Resource], ...]]
    event_types: ClassVar[frozenset[str]] = frozenset()
    served_event_types: ClassVar[frozenset[str]] = frozenset()
    """The event types that can only give a waiter room, which serving takes care of."""
    is_self_contained: ClassVar[bool] = False
    """Whether a cycle needs only the workload, the policies, the clusters and their usage."""
    tracks_all: ClassVar[bool] = False
    """Whether a cycle reads what ``track`` was told of every other workload of the profile."""
    capacity: Capacity[Any] | None = None

    def __init__(self, usage: Usage) -> None:
        """A profile with clusters sets ``capacity``."""

    def put(self, old: Resource | None, new: Resource | None, now: int) -> Set[str]:
        """Take in a change to a cluster or other configuration. Returns its event types."""
        return frozenset()

    def configure(self, settings: Settings) -> Set[str]:
        """Take in new settings. Returns the event types of the change."""
        return frozenset()

    def put_workload(self, key: str, workload: W | None) -> None:
        """Take in a change to one of its workloads, if others' cycles have to know of it."""

    def peer_groups(self, workload: W) -> list[str]:
        """A workload's cycle reads the others whose manifests have one of these as a value."""
        return []

    def revised(
        self, stored: Decision, old: Resource, new: Resource | None, *, by_hub: bool
    ) -> Decision | None:
        """What is left of a decision when its workload, or one of its observed decisions, changes.

        That is ``stored`` itself if the change does not bear on it, and None to start afresh.
        """
        return stored

    def current_decision(
        self, workload: W, observed: Collection[ObservedDecision], stored: Decision | None
    ) -> Decision:
        """Where the workload is now: ``stored`` itself, or else what the input says."""
        return stored or UNDECIDED

    def track(
        self, key: str, observed: Collection[ObservedDecision], stored: Decision | None
    ) -> None:
        """Note that a key's own or observed decisions changed. Its workload need not exist."""

    def decide(self, workload: W, previous: Decision, now: int) -> Outcome:
        """Run the cycle. Raises Misconfigured to leave the previous choice as it is."""
        return Outcome(Decision("scheduled", "Admitted"))

    def decide_together(self, workloads: Sequence[W], now: int) -> list[Outcome]:
        """Place a wave of a gang, none of which is placed yet."""
        return [self.decide(workload, UNDECIDED, now) for workload in workloads]

    def footprint(self, workload: W, decision: Decision) -> Charges:
        """On clusters that report their own usage: all that the workload takes there."""
        return {}

    def need(self, workload: W, previous: Decision) -> Need | None:
        """The room that a waiter lacks. With None, each offer of room costs it a cycle."""
        return None

    def needs_changed(
        self, old: Resource | None, new: Resource | None
    ) -> Callable[[Any], bool] | None:
        """After ``put``: a test for the workloads of which ``need`` now says otherwise, if any."""
        return None

    def eligible(self, workload: W, previous: Decision, now: int) -> Bits:
        """For a workload with a need: the clusters on which it could take more, had they room."""
        return self.capacity.table.all if self.capacity else 0

    def wishes(self, cycle: Any) -> Wishes:
        """For an explanation, which names the label or the taint that ruled a cluster out."""
        return Wishes()

    def caveat(self, workload: W) -> str | None:
        """Why upstream may rightly decide otherwise for this workload, if it may."""
        return None

    def ignored(self, workload: W) -> Iterable[str]:
        """A warning for each thing that it asks for, but that the settings leave switched off."""
        return ()

    @classmethod
    def warnings(cls, clusters: Sequence[Resource]) -> list[str]:
        """Likely mistakes in how these go together. Some may be other profiles'."""
        return []

    def watches(self, workload: W, decision: Decision) -> Set[str]:
        return self.event_types

    def untouched_by(self, old: Resource, new: Resource) -> Callable[[Any], bool] | None:
        """After ``put``: a quick test for workloads that this change alone cannot have outdated.

        It is dropped if a change without such a test comes too. It may raise Misconfigured.
        """
        return None

    def outdated(self, workload: W, decision: Decision, now: int) -> bool:
        """Whether something that the decision rests on has changed."""
        return not self.decide(workload, decision, now).decision.same_result(decision)

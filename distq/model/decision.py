"""What was decided for a workload."""

from __future__ import annotations

from typing import Any, Literal

import msgspec

from distq.model.quantity import Amounts

State = Literal[
    "scheduled",
    "partial",
    "unschedulable",
    "throttled",
    "waiting",
    "misconfigured",
    "pending",
    "deferred",
]
Chosen = dict[str, dict[str, str]]
"""For each pod set, the flavor of each resource."""
NO_POOL = "~permit"
"""Where a permit is that is on no pool, as in ``tasks/lua/lib/routes.lua``."""


class Decision(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A decision is stored in Redis: a new field needs a default, and none may be renamed."""

    state: State = "pending"
    reason: str = ""
    message: str = ""
    clusters: tuple[str, ...] = ()
    """Sorted by name."""
    replicas: dict[str, int] = {}
    unscheduled: int = 0
    """How many more clusters are wanted."""
    recheck_at: int | None = None
    """When time alone may change the answer."""
    since: int | None = None
    """Since when it has been left wanting."""
    held: Amounts = {}
    """What the workload takes from each throttle that selects it."""
    memo: dict[str, Any] = {}
    """What the profile needs in order to carry on from here."""
    missing: tuple[str, ...] = ()
    """For a gang that has started: the members that would bring it back to its minimum."""
    admitted_at: int | None = None
    """For a workload that has a share."""
    flavors: Chosen = {}
    """Empty if its share has one flavor for each resource, and those are on any node."""
    upstream_message: str = ""
    """What the system's own scheduler would say of a failure, where only the cycle can tell."""

    @property
    def unsatisfied(self) -> bool:
        return self.state in ("partial", "unschedulable")

    @property
    def shown_clusters(self) -> list[str]:
        return [name for name in self.clusters if name != NO_POOL]

    def same_result(self, other: Decision) -> bool:
        return (
            self.state == other.state
            and self.reason == other.reason
            and self.clusters == other.clusters
            and self.replicas == other.replicas
        )

    def turned_away(self, error: Misconfigured) -> Decision:
        """The same clusters, kept because no new choice can be made."""
        return msgspec.structs.replace(
            self,
            state=error.state,
            reason=error.reason,
            message=str(error),
            upstream_message="",
            recheck_at=None,
        )

    @property
    def is_turned_away(self) -> bool:
        """For a stored decision. A waiter's "throttled" is only worked out when it is asked for."""
        return self.state in ("misconfigured", "throttled")


UNDECIDED = Decision()
ONE_REPLICA = Decision("scheduled", clusters=("",))
"""For telling what a workload asks for, before it is placed."""


class Misconfigured(Exception):
    """The API server would store this workload, but it cannot be scheduled as it is written."""

    state: State = "misconfigured"

    def __init__(self, message: str, reason: str = "Misconfigured") -> None:
        super().__init__(message)
        self.reason = reason


class QueueStopped(Misconfigured):
    """Nothing is wrong with the workload, but it too can only wait for a policy to change."""

    state = "throttled"

"""A gang as it stands."""

from __future__ import annotations

from dataclasses import dataclass

from distq.cache.snapshot import Snapshot
from distq.limits.share import Share
from distq.model.decision import UNDECIDED, Decision, Misconfigured
from distq.model.workload import Workload


def is_placed(snapshot: Snapshot, key: str) -> bool:
    current = snapshot.current_decision(key)
    return current.state == "scheduled" or bool(current.clusters) or bool(current.held)


def _is_present(snapshot: Snapshot, key: str, member: Workload) -> bool:
    """A terminating member still holds its quota, but its gang cannot count on it."""
    return member.counts(snapshot.settings) and not member.deleting and is_placed(snapshot, key)


def is_left_to_gang(snapshot: Snapshot, key: str) -> bool:
    """Whether a member has never had a cycle of its own, and so is queued under its gang."""
    return (
        snapshot.workloads[key].gang is not None
        and key not in snapshot.decisions
        and snapshot.ledger.allocation(key).wait is None
        and not is_placed(snapshot, key)
    )


def holding_gang(snapshot: Snapshot, key: str) -> str | None:
    """The gang without which this workload may not start, if there is one."""
    gang = snapshot.workloads[key].gang
    if gang is None or is_placed(snapshot, key):
        return None
    if gang in snapshot.gangs and snapshot.gangs[gang].in_waves:
        return gang
    if snapshot.decisions.get(gang, UNDECIDED).state == "scheduled" and any(
        _is_present(snapshot, other, member) for other, member in snapshot.members[gang].items()
    ):
        return None  # The usual case for a large gang, found without counting it.
    return None if look_at_gang(snapshot, gang).started else gang


def class_priority(snapshot: Snapshot, gang: str) -> int | None:
    """The PodGroup's own priority, if it has one."""
    name = snapshot.gangs[gang].spec.priority_class_name if gang in snapshot.gangs else ""
    try:
        return snapshot.priorities.of_class(name) if name else None
    except Misconfigured:
        return None  # The members' priorities are the best guess.


@dataclass(frozen=True, slots=True)
class GangState:
    key: str
    min_member: int | None
    """None if there is no such PodGroup."""
    placed: list[str]
    pending: list[str]
    """By priority, then by key."""
    priority: int
    decision: Decision
    in_waves: bool

    @property
    def started(self) -> bool:
        """From reaching minMember until its last member is gone, new members go alone."""
        reached = self.decision.state == "scheduled" and bool(self.placed)
        return self.min_member is not None and (reached or len(self.placed) >= self.min_member)

    @property
    def needed(self) -> int:
        return (self.min_member or 0) - len(self.placed)

    @property
    def missing(self) -> int:
        return max(self.needed - len(self.pending), 0)


def look_at_gang(snapshot: Snapshot, key: str) -> GangState:
    placed, priorities = [], {}
    for member_key, member in snapshot.members.get(key, {}).items():
        if _is_present(snapshot, member_key, member):
            placed.append(member_key)
        elif snapshot.is_schedulable(member_key):
            priorities[member_key] = snapshot.priority(member_key)
    own, pod_group = class_priority(snapshot, key), snapshot.gangs.get(key)
    pending = sorted(priorities, key=lambda member: (-priorities[member], member))
    least, in_waves = (
        pod_group.spec.min_member if pod_group else None,
        bool(pod_group and pod_group.in_waves),
    )
    if pod_group and pod_group.is_implied:
        sized = pending if in_waves else pending + placed
        least = max([1, *(snapshot.workloads[member].gang_size for member in sized)])
        if in_waves and (preempted := _preempted(snapshot, pending)):
            # Preempted members start again as they were, less any that had finished.
            least, pending = min(least, len(preempted + _preempted(snapshot, placed))), preempted
        placed = [] if in_waves else placed
    priority = max(priorities.values(), default=0) if own is None else own
    decision = snapshot.decisions.get(key, UNDECIDED)
    return GangState(key, least, sorted(placed), pending, priority, decision, in_waves)


def _preempted(snapshot: Snapshot, members: list[str]) -> list[str]:
    marks = ((key, snapshot.ledger.allocation(key).eviction) for key in members)
    return [key for key, mark in marks if mark and mark.begun]


def arrival_of(snapshot: Snapshot, key: str) -> int:
    """A workload's or gang's place in its share's line, or 0."""
    if key not in snapshot.gangs:
        return snapshot.ledger.allocation(key).arrival
    allocations = map(snapshot.ledger.allocation, snapshot.members.get(key, ()))
    return min((each.arrival for each in allocations if not each.held), default=0)


def share_of(snapshot: Snapshot, key: str) -> Share | None:
    """The share of a workload or a gang."""
    if not snapshot.shares.by_key:
        return None
    workload = snapshot.workloads.get(key) or next(
        iter(snapshot.members.get(key, {}).values()), None
    )
    return snapshot.shares.of(workload) if workload else None


def queue_priority(snapshot: Snapshot, key: str) -> int:
    """The priority at which a workload or a gang is queued."""
    if key in snapshot.gangs:
        return look_at_gang(snapshot, key).priority
    return snapshot.priority(key) if key in snapshot.workloads else 0


def is_missing_member(snapshot: Snapshot, key: str) -> bool:
    """Whether a workload's gang has started, and is short of its minimum without it."""
    gang = snapshot.workloads[key].gang
    return gang is not None and key in snapshot.decisions.get(gang, UNDECIDED).missing

"""A gang as it stands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from distq.cache.snapshot import Snapshot
from distq.limits.cohort import resource_of
from distq.limits.flavors import is_flavored
from distq.limits.share import Share
from distq.model.decision import ONE_REPLICA, UNDECIDED, Decision, Misconfigured
from distq.model.pod_set import PodSet
from distq.model.quantity import Amounts, add_amounts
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
        if not in_waves:  # A member that has succeeded is not replaced.
            members = snapshot.members.get(key, {}).values()
            least = max(least - sum(member.has_succeeded for member in members), 1)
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


def merged_pod_sets(
    snapshot: Snapshot, share: Share, members: Sequence[Workload], decision: Decision
) -> list[tuple[PodSet, list[tuple[Workload, str]]]]:
    """The pod sets that choose flavors, each with the members' own sets that it is made of.

    Members that are alike stay together, and so does a wave, since it goes to one pool.
    """
    pod_group = snapshot.gangs.get(members[0].gang or "")
    merged: dict[object, tuple[PodSet, list[tuple[Workload, str]]]] = {}
    for member in members:
        for each in member.pod_sets(decision):
            shape = None
            if not (pod_group and pod_group.in_waves):
                suitable = tuple(tuple(group.flavors) for group in share.flavors.groups(each))
                shape = each.name, frozenset(each.demand.items()), suitable
            total, parts = merged.setdefault(shape, (each._replace(demand={}), []))
            add_amounts(total.demand, each.demand)
            parts.append((member, each.name))
    return list(merged.values())


def open_request(snapshot: Snapshot, share: Share, key: str, request: Amounts) -> Amounts:
    """What a waiter needs whichever flavors it gets. Its ``request`` is in those it chose last."""
    if not share.flavors.are_several or snapshot.ledger.held(key) or not request:
        return request
    keys = [key]
    if key in snapshot.gangs:
        gang = look_at_gang(snapshot, key)
        keys = gang.pending[: gang.needed]
    if not (members := [snapshot.workloads[each] for each in keys if each in snapshot.workloads]):
        return request
    pod_sets = [each for each, _ in merged_pod_sets(snapshot, share, members, ONE_REPLICA)]
    if len(pod_sets) == 1:  # Only a cycle tells how many replicas there are.
        demand = {
            resource_of(name): amount for name, amount in request.items() if is_flavored(name)
        }
        pod_sets = [pod_sets[0]._replace(demand=demand)]
    return snapshot.share_request(members[0], share.flavors.open_request(pod_sets))

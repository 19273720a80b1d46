"""What a worker asks the commit for, for one key of the queue: all of it, or none."""

from __future__ import annotations

from dataclasses import dataclass, field

from distq.admission.checks import ThrottleCheck, check_throttles, insufficient, rank, refusals
from distq.admission.gangs import GangState, choose_members, holding_gang, look_at_gang
from distq.admission.plans import Plan, make_plan
from distq.cache.snapshot import Snapshot
from distq.model.decision import Decision
from distq.model.quantity import Charges, add_charges


@dataclass(slots=True)
class Proposal:
    """With nothing but a key, it takes the key out of the queue and of any wait queue."""

    key: str
    priority: int = 0
    plans: list[Plan] = field(default_factory=list)
    """The workload's own, or those of a gang's members."""
    requested: Charges = field(default_factory=dict)
    checks: list[ThrottleCheck] = field(default_factory=list)
    insufficient: list[str] = field(default_factory=list)
    blocked: bool = False
    """A throttle refuses it, or a cluster is crowded."""
    lacks_capacity: tuple[str, ...] = ()
    equivalence_hash: str = ""
    """What it shares with the waiters that fit exactly when it does (see ``Wait.like``)."""
    relies_on: list[str] = field(default_factory=list)
    """Objects that must not have changed: members that count as they are, or a job's pool."""
    # Only for gangs:
    decision: Decision | None = None
    independent: list[str] = field(default_factory=list)
    """Members that go alone from now on."""
    defers_to: str | None = None
    """A gang to enqueue: the one that decides for this member, or itself for its next wave."""
    deletes_gang: bool = False
    """The gang existed for its members' sake, and they are gone."""

    @property
    def refusals(self) -> list[ThrottleCheck]:
        return refusals(self.checks)

    @property
    def quota_requested(self) -> Charges:
        return {check.throttle: check.requested for check in self.checks if check.requested}


def propose(snapshot: Snapshot, key: str, now: int) -> Proposal:
    if key in snapshot.gangs:
        return _for_gang(snapshot, look_at_gang(snapshot, key), now)
    if not snapshot.is_schedulable(key):
        return Proposal(key)
    priority = snapshot.priority(key)
    if gang := holding_gang(snapshot, key):
        return Proposal(key, priority, defers_to=gang)
    plan = make_plan(snapshot, key, now)
    equivalence_hash = snapshot.workloads[key].equivalence_hash() if plan.requested else ""
    return _checked(
        snapshot,
        Proposal(
            key,
            priority,
            [plan],
            lacks_capacity=plan.lacks_capacity,
            equivalence_hash=equivalence_hash,
        ),
        now,
    )


def _checked(snapshot: Snapshot, proposal: Proposal, now: int) -> Proposal:
    if len(proposal.plans) == 1:
        proposal.requested, throttles = proposal.plans[0].requested, proposal.plans[0].throttles
    else:
        throttles = sorted({throttle for plan in proposal.plans for throttle in plan.throttles})
        for plan in proposal.plans:
            add_charges(proposal.requested, plan.requested)
    if throttles:
        its_rank = rank(snapshot, proposal.key, proposal.priority)
        proposal.checks = check_throttles(
            snapshot, proposal.key, its_rank, proposal.requested, throttles, now
        )
    if proposal.plans and proposal.plans[0].outcome.destination:  # A release cannot be taken back.
        proposal.relies_on = [
            account for account in proposal.requested if snapshot.capacity(account)
        ]
    proposal.insufficient = insufficient(snapshot, proposal.requested)
    proposal.blocked = bool(proposal.insufficient) or any(
        check.refuses for check in proposal.checks
    )
    return proposal


def _for_gang(snapshot: Snapshot, gang: GangState, now: int) -> Proposal:
    """A gang's decision says whether it has started, or else since when and why it has not."""
    proposal = Proposal(gang.key, gang.priority)
    wait = snapshot.ledger.allocation(gang.key).wait
    since = gang.decision.since or (wait.since if wait else now)
    if gang.in_waves and gang.key not in snapshot.members:
        return Proposal(gang.key, deletes_gang=True)
    if not gang.started and gang.missing:
        proposal.decision = Decision(
            "waiting", "MissingMembers", since=since if gang.pending else None
        )
        return proposal

    chosen, unplaced = ([], []) if gang.started else choose_members(snapshot, gang, now)
    if not gang.started and len(chosen) < gang.needed:
        faults = {
            p.key: [p.decision.state, p.decision.reason, p.decision.message] for p in unplaced
        }
        proposal.decision = Decision("waiting", "MembersUnschedulable", since=since, memo=faults)
        proposal.lacks_capacity = tuple(
            sorted({kind for plan in unplaced for kind in plan.lacks_capacity})
        )
        return proposal

    starting = {plan.key for plan in chosen}
    proposal.decision, proposal.plans = Decision("scheduled"), chosen
    if gang.in_waves:
        proposal.defers_to = gang.key if len(gang.pending) > len(chosen) else None
        return _checked(snapshot, proposal, now)
    proposal.equivalence_hash = gang.key if len(gang.pending) > len(chosen) else ""
    proposal.relies_on = gang.placed if chosen else []
    proposal.independent = [
        key
        for key in gang.pending
        if key not in starting and not snapshot.ledger.allocation(key).wait
    ]
    # Those who would take more capacity must wait for it, which takes a cycle of their own.
    proposal.independent += [plan.key for plan in chosen if plan.lacks_capacity]
    return _checked(snapshot, proposal, now)

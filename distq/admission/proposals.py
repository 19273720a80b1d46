"""What a worker asks the commit for, for one key of the queue: all of it, or none."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from msgspec.structs import replace

from distq.admission.checks import (
    ShareCheck,
    ThrottleCheck,
    check_share,
    check_throttles,
    insufficient,
    nominations_on_clusters,
    refusals,
)
from distq.admission.gangs import choose_members, disagreement
from distq.admission.plans import Plan, make_plan
from distq.cache.gangs import GangState, holding_gang, is_missing_member, look_at_gang
from distq.cache.snapshot import Snapshot
from distq.framework.profile import Outcome
from distq.model.decision import Decision
from distq.model.quantity import Charges, add_charges
from distq.model.workload import SIZE
from distq.waiting.availability import Nomination, kept_by
from distq.waiting.nominations import has_long_waiters
from distq.waiting.ranks import FRONT, rank

_AS_IT_IS = nullcontext()


@dataclass(slots=True)
class Proposal:
    """A proposal with nothing but a key takes the key out of the queue and any wait queue."""

    key: str
    priority: int = 0
    plans: list[Plan] = field(default_factory=list)
    """The workload's own, or those of a gang's members."""
    requested: Charges = field(default_factory=dict)
    checks: list[ThrottleCheck] = field(default_factory=list)
    insufficient: list[str] = field(default_factory=list)
    share: ShareCheck | None = None
    blocked: bool = False
    """A limit refuses the request, or the workload has to take its turn."""
    takes_turn: bool = False
    """The workload waits even if it fits, until its cohort is served."""
    withdraws: bool = False
    """The preemptor gives up the room that is kept for it."""
    has_preempted: bool = False
    """The preemptor's victims have ended, so it need not leave room for other preemptors."""
    lacks_capacity: tuple[str, ...] = ()
    front: bool = False
    """The workload waits at the front of its priority, as a started gang's missing member does."""
    nominations: Sequence[Nomination] = ()
    """The nominations on clusters that the cycle has left room for."""
    turn_recorders: Sequence[str] = ()
    """The waiters that record the tenant's turn, if this waiter is served."""
    relies_on: list[str] = field(default_factory=list)
    """Objects that must not have changed: members that count as they are, or a job's pool."""
    peers: Sequence[str] = ()
    """See ``Outcome``. Any cycle of a peer that is under way is refused."""
    smallest: Proposal | None = None
    """For a workload that has taken a larger size, because that fits now."""
    # Only for gangs:
    decision: Decision | None = None
    has_spare_members: bool = False
    independent: list[str] = field(default_factory=list)
    """Members that go alone from now on."""
    promoted: Sequence[str] = ()
    """Members that wait already, and are now missing."""
    defers_to: str | None = None
    """A gang to enqueue: the one that decides for this member, or itself for its next wave."""
    deletes_gang: bool = False
    """The gang existed for its members' sake, and they are gone."""

    def take_turn(self) -> None:
        """It waits at its smallest size, or it would not be offered room that is enough."""
        if (least := self.smallest) is not None:
            self.plans, self.requested = least.plans, least.requested
            self.checks, self.share = least.checks, least.share
        self.blocked = self.takes_turn = True

    @property
    def refusals(self) -> list[ThrottleCheck]:
        return refusals(self.checks)

    @property
    def quota_requested(self) -> Charges:
        requested = {check.account: check.requested for check in self.checks if check.requested}
        return requested | {self.share.share.key: self.share.requested} if self.share else requested

    @property
    def nominated(self) -> Charges:
        """The room to leave to nominees, on the accounts that the proposal takes from."""
        on_throttles = {check.account: check.nominated for check in self.checks if check.nominated}
        on_clusters = kept_by(self.nominations)
        return on_throttles | {a: kept for a, kept in on_clusters.items() if a in self.requested}


def propose(snapshot: Snapshot, key: str, now: int, *, has_victims: bool = False) -> Proposal:
    """``has_victims`` is for one that is not a preemptor yet, but is supposed to be."""
    ledger = snapshot.ledger
    has_victims |= key in ledger.preemptions
    if key in ledger.preemptions and ledger.supposed is None:
        with ledger.supposing_freed(ledger.preemptions[key].kept):
            return propose(snapshot, key, now)
    if key in snapshot.gangs:
        gang = look_at_gang(snapshot, key)
        proposal = Proposal(key, gang.priority)
        with _leaving_room(snapshot, proposal, gang.pending, now):
            return _for_gang(snapshot, proposal, gang, now, has_victims)
    if not snapshot.is_schedulable(key):
        return Proposal(key)
    workload = snapshot.workloads[key]
    proposal = Proposal(key, snapshot.priority(key), front=workload.goes_first)
    if snapshot.members:
        proposal.defers_to = holding_gang(snapshot, key)
        if proposal.defers_to:
            return proposal
        proposal.front |= is_missing_member(snapshot, key)
    with _leaving_room(snapshot, proposal, [key], now):
        plan = make_plan(snapshot, key, now, has_victims=has_victims)
        proposal.plans, proposal.lacks_capacity = [plan], plan.lacks_capacity
        _checked(snapshot, proposal, now)
        may_grow = workload.sizes and proposal.requested and not snapshot.holding(key)
        return _largest(snapshot, proposal, now) if may_grow and not proposal.blocked else proposal


def _largest(snapshot: Snapshot, smallest: Proposal, now: int) -> Proposal:
    """The workload at the largest of its sizes that fits."""
    key, sizes = smallest.key, snapshot.workloads[smallest.key].sizes

    def at(size: int) -> Proposal:
        outcome = Outcome(replace(smallest.plans[0].outcome.decision, memo={SIZE: size}))
        plans = [make_plan(snapshot, key, now, outcome, has_victims=True)]  # It evicts no more.
        return _checked(snapshot, Proposal(key, smallest.priority, plans, smallest=smallest), now)

    fitting = bisect(sizes, False, lo=1, key=lambda size: at(size).blocked)
    return at(sizes[fitting - 1]) if fitting > 1 else smallest


def _leaving_room(
    snapshot: Snapshot, proposal: Proposal, workloads: Sequence[str], now: int
) -> AbstractContextManager[None]:
    """A context in which room kept on clusters for others is taken, so cycles look elsewhere."""
    if has_long_waiters(snapshot, now):
        profiles = {snapshot.profiles[snapshot.workloads[key].profile] for key in workloads}
        kinds = sorted(profile.capacity.kind for profile in profiles if profile.capacity)
        its_rank = rank(snapshot, proposal.key, proposal.priority, front=proposal.front)
        proposal.nominations = nominations_on_clusters(snapshot, proposal.key, its_rank, kinds, now)
    return (
        snapshot.ledger.keeping(kept_by(proposal.nominations))
        if proposal.nominations
        else _AS_IT_IS
    )


def _checked(snapshot: Snapshot, proposal: Proposal, now: int) -> Proposal:
    if len(proposal.plans) == 1:
        only = proposal.plans[0]
        proposal.requested, accounts = only.requested, only.accounts
        proposal.peers = only.outcome.peers
    else:
        peers = {peer for plan in proposal.plans for peer in plan.outcome.peers}
        proposal.peers = sorted(peers - {plan.key for plan in proposal.plans})
        accounts = sorted({account for plan in proposal.plans for account in plan.accounts})
        for plan in proposal.plans:
            add_charges(proposal.requested, plan.requested)
    if not (accounts or proposal.requested):
        return proposal
    proposal.insufficient = insufficient(snapshot, proposal.requested)
    if accounts:
        its_rank = ""  # The rank matters only for nominations.
        if has_long_waiters(snapshot, now):
            its_rank = rank(snapshot, proposal.key, proposal.priority, front=proposal.front)
        proposal.checks = check_throttles(
            snapshot, proposal.key, its_rank, proposal.requested, accounts, now
        )
    if proposal.plans and proposal.plans[0].outcome.destination:  # A release cannot be taken back.
        proposal.relies_on = [
            account for account in proposal.requested if snapshot.capacity(account)
        ]
    share = proposal.share = check_share(snapshot, proposal.requested)
    is_short = bool(proposal.insufficient or (share and share.short))
    proposal.blocked = is_short or bool(accounts and proposal.refusals)
    return proposal


def _for_gang(
    snapshot: Snapshot, proposal: Proposal, gang: GangState, now: int, has_victims: bool
) -> Proposal:
    """A gang's decision says whether it has started, or else since when and why it has not."""
    wait = snapshot.ledger.allocation(gang.key).wait
    since = gang.decision.since or (wait.since if wait else now)
    if snapshot.gangs[gang.key].is_implied and gang.key not in snapshot.members:
        return Proposal(gang.key, deletes_gang=True)
    if not gang.started and (problem := disagreement(snapshot, gang)):
        faults = {key: ["misconfigured", "InvalidGang", problem] for key in gang.pending}
        proposal.decision = Decision("waiting", "MembersUnschedulable", since=since, memo=faults)
        return proposal
    if not gang.started and gang.missing:
        proposal.decision = Decision(
            "waiting", "MissingMembers", since=since if gang.pending else None
        )
        return proposal

    chosen, unplaced = list[Plan](), list[Plan]()
    if not gang.started:
        chosen, unplaced = choose_members(snapshot, gang, now, has_victims=has_victims)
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
    proposal.has_spare_members = len(gang.pending) > len(chosen)
    proposal.relies_on = gang.placed if chosen else []
    if gang.started and gang.needed > 0:
        missing = tuple(gang.pending[: gang.needed])
        proposal.decision = Decision("scheduled", missing=missing)
        waits = snapshot.ledger.waiters.waits
        proposal.promoted = [k for k in missing if k in waits and not waits[k].rank.endswith(FRONT)]
    proposal.independent = [
        key
        for key in gang.pending
        if key not in starting and not snapshot.ledger.allocation(key).wait
    ]
    # Members that would take more capacity must wait for it, which takes a cycle of their own.
    proposal.independent += [plan.key for plan in chosen if plan.lacks_capacity]
    return _checked(snapshot, proposal, now)

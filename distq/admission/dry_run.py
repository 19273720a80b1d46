"""What one more cycle would give a workload, with nothing stored."""

from __future__ import annotations

from typing import NamedTuple

from msgspec.structs import replace

from distq.admission.checks import check_throttles
from distq.admission.plans import make_plan
from distq.admission.proposals import Proposal, propose
from distq.admission.sharing.messages import share_refusal
from distq.admission.states import States, lacking_capacity, throttled
from distq.cache.gangs import GangState
from distq.cache.snapshot import Snapshot
from distq.framework.profile import Outcome
from distq.limits.accounts import owner_of
from distq.model.decision import Decision


class DryRun(NamedTuple):
    state: Decision
    outcome: Outcome
    proposal: Proposal
    """The workload's own proposal or, if ``gang`` holds it, the gang's."""
    gang: GangState | None


def dry_run(snapshot: Snapshot, key: str, now: int, states: States) -> DryRun:
    gang = states.gang_holding(key) if snapshot.is_schedulable(key) else None
    proposal = propose(snapshot, gang.key if gang else key, now)
    if not snapshot.is_schedulable(key):
        outcome = Outcome(state := states.of(key))
        held = [
            name for name in snapshot.charges(key) if owner_of(name) in snapshot.throttles.by_key
        ]
        proposal.checks = check_throttles(snapshot, key, "", {}, held, now)
    else:
        own = (plan for plan in proposal.plans if plan.key == key)
        outcome = (next(own, None) or make_plan(snapshot, key, now)).outcome
        state = _result(snapshot, proposal, snapshot.current_decision(key), outcome.decision, now)
        if gang and (proposal.blocked or not proposal.plans):
            state = states.of_member(
                key, gang, state if proposal.blocked else proposal.decision or state
            )
    return DryRun(state, outcome, proposal, gang)


def _result(
    snapshot: Snapshot, proposal: Proposal, current: Decision, planned: Decision, now: int
) -> Decision:
    if proposal.refusals and proposal.key not in snapshot.ledger.preemptions:
        return throttled(snapshot, proposal.key, current, proposal.refusals, now)
    if refusal := share_refusal(snapshot, proposal.key, proposal.requested, now):
        return replace(current, state="throttled", reason=refusal[0], message=refusal[1])
    if proposal.insufficient:
        kinds = sorted({account.partition("/")[0] for account in proposal.insufficient})
        return lacking_capacity(current, kinds, proposal.nominations)
    if proposal.decision is None and proposal.lacks_capacity and not planned.unsatisfied:
        return lacking_capacity(planned, proposal.lacks_capacity, proposal.nominations)
    return planned

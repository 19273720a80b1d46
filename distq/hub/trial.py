"""What one more cycle would give a workload, with nothing stored."""

from __future__ import annotations

from typing import NamedTuple

from distq.hub.admission import check_throttles
from distq.hub.gangs import Gang
from distq.hub.planning import make_plan
from distq.hub.proposals import Proposal, propose
from distq.hub.snapshot import Snapshot
from distq.hub.states import States, crowded_out, throttled
from distq.model.decision import Decision
from distq.scheduler.dialect import Outcome


class Trial(NamedTuple):
    state: Decision
    outcome: Outcome
    proposal: Proposal
    """Its own or, if ``gang`` holds it, the gang's."""
    gang: Gang | None


def try_out(snapshot: Snapshot, key: str, now: int, states: States) -> Trial:
    gang = states.gang_holding(key) if snapshot.is_schedulable(key) else None
    proposal = propose(snapshot, gang.key if gang else key, now)
    if not snapshot.is_schedulable(key):
        outcome = Outcome(state := states.of(key))
        held = [name for name in snapshot.charges(key) if name in snapshot.throttles.by_key]
        proposal.checks = check_throttles(snapshot, key, "", {}, held, now)
    else:
        own = (plan for plan in proposal.plans if plan.key == key)
        outcome = (next(own, None) or make_plan(snapshot, key, now)).outcome
        state = _result(proposal, snapshot.standing(key), outcome.decision)
        if gang and (proposal.blocked or not proposal.plans):
            state = states.of_member(
                key, gang, state if proposal.blocked else proposal.decision or state
            )
    return Trial(state, outcome, proposal, gang)


def _result(proposal: Proposal, standing: Decision, planned: Decision) -> Decision:
    if proposal.refusals:
        return throttled(standing, proposal.refusals)
    if proposal.crowded:
        return crowded_out(standing, sorted({a.partition("/")[0] for a in proposal.crowded}))
    alone = proposal.decision is None
    return (
        crowded_out(planned, proposal.short)
        if alone and proposal.short and not planned.unsatisfied
        else planned
    )

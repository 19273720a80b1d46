"""One workload's cycle: where it goes, and what that would hold."""

from __future__ import annotations

from dataclasses import dataclass

from msgspec.structs import replace

from distq.hub.ledger import Claim
from distq.hub.snapshot import Snapshot
from distq.model.decision import Decision, Misconfigured
from distq.model.quantity import Charges, add_charges, growth
from distq.scheduler.dialect import Outcome


@dataclass(slots=True)
class Plan:
    """What a workload gets, if the commit finds room."""

    key: str
    outcome: Outcome
    decision: Decision
    charges: Charges
    throttles: list[str]
    ask: Charges
    """The room that it takes beyond what it has."""
    short: tuple[str, ...]
    """The kinds of cluster on which more room would improve it."""


def make_plan(snapshot: Snapshot, key: str, now: int, outcome: Outcome | None = None) -> Plan:
    """``outcome`` is given if the workload was placed together with others."""
    workload, previous = snapshot.workloads[key], snapshot.standing(key)
    dialect = snapshot.dialects[workload.dialect]
    selection = snapshot.throttles.selecting(workload, snapshot.settings.throttler_name)
    try:
        snapshot.priorities.of(workload)
        if selection.problem:
            raise Misconfigured(selection.problem, "InvalidThrottle")
        needs_throttle = workload.may_need_throttle and snapshot.settings.require_throttle
        if needs_throttle and not (selection.keys or previous.clusters):
            raise Misconfigured(
                "no throttle selects it, and the settings require one", "NoThrottle"
            )
        outcome = outcome or dialect.decide(workload, previous, now)
        held = workload.demand(outcome.decision)
    except Misconfigured as error:
        outcome = Outcome(previous.misconfigured(error.reason, str(error)))
        held = snapshot.holding(key)
    since = (previous.since or now) if outcome.decision.unsatisfied else None
    decision = replace(outcome.decision, held=held, since=since)
    charges = snapshot.charges_for(key, decision, held, selection.keys)
    ask = growth(charges, snapshot.ledger.held(key))
    if outcome.reserve and not outcome.soft:
        ask |= outcome.reserve  # A cluster is either charged or reserved on.
    short = (dialect.capacity.kind,) if outcome.short and dialect.capacity else ()
    return Plan(key, outcome, decision, charges, selection.keys, ask, short)


class Assumptions:
    """Lets later cycles see plans that are not committed yet, and takes them back on exit."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._before: dict[str, tuple[Decision | None, Claim]] = {}

    def __enter__(self) -> Assumptions:
        return self

    def __exit__(self, *error: object) -> None:
        for key, (decision, claim) in self._before.items():
            self._snapshot.set_decision(key, decision)
            self._snapshot.ledger.set(key, claim)

    def plan(self, plan: Plan) -> None:
        reserved: Charges = {}
        if earlier := self._snapshot.ledger.claim(plan.key).reserved:
            add_charges(reserved, growth(earlier, plan.outcome.release))
        add_charges(reserved, plan.outcome.reserve)
        self.decision(plan.key, plan.decision, Claim(plan.charges, reserved))

    def decision(self, key: str, decision: Decision, claim: Claim) -> None:
        snapshot = self._snapshot
        self._before.setdefault(key, (snapshot.decisions.get(key), snapshot.ledger.claim(key)))
        snapshot.set_decision(key, decision)
        snapshot.ledger.set(key, claim)

    def confirm(self, key: str) -> bool:
        """It was stored, so it is not to be taken back. Says whether anything was assumed."""
        return self._before.pop(key, None) is not None

"""One whole cycle for one workload: where it goes, then whether its throttles let it."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from distq.hub.ledger import Charges, growth
from distq.hub.snapshot import POLICY, Snapshot
from distq.model.decision import Decision, Misconfigured
from distq.model.quantity import Amounts, format_amount
from distq.plugins.throttle import VERDICTS, Verdict, judge
from distq.scheduler.dialect import Outcome


class Check(NamedTuple):
    """What one throttle says to one workload."""

    throttle: str
    verdict: Verdict
    resource: str | None
    taken: Amounts
    limits: Amounts
    asked: Amounts

    def describe(self) -> str:
        name = self.resource or ""
        asked, taken, limit = (
            format_amount(name, amounts.get(name, 0))
            for amounts in (self.asked, self.taken, self.limits)
        )
        if self.verdict == "pod-requests-exceeds-threshold":
            return f"{self.throttle} allows {limit} {name} in all, which it can never fit"
        return f"{self.throttle} has {taken} of {limit} {name} in use, and it asks for {asked}"


@dataclass(slots=True)
class Plan:
    """What a workload gets if the commit finds room for ``charges``."""

    outcome: Outcome
    decision: Decision
    charges: Charges
    checks: list[Check]

    @property
    def refusals(self) -> list[Check]:
        return refusals(self.checks)


def make_plan(snapshot: Snapshot, key: str, now: int) -> Plan:
    workload, previous = snapshot.workloads[key], snapshot.standing(key)
    selection = snapshot.throttles.selecting(workload, snapshot.settings.throttler_name)
    try:
        snapshot.priorities.of(workload)
        if selection.problem:
            raise Misconfigured(selection.problem, "InvalidThrottle")
        outcome = snapshot.dialects[workload.dialect].decide(workload, previous, now)
        held = workload.demand(outcome.decision)
    except Misconfigured as error:
        outcome = Outcome(previous.misconfigured(error.reason, str(error)))
        held = snapshot.holding(key)
    charges = dict.fromkeys(selection.keys if held else (), held)
    checks = [check(snapshot, key, throttle, held, now) for throttle in selection.keys]
    return Plan(outcome, replace(outcome.decision, held=held), charges, checks)


def check(snapshot: Snapshot, key: str, throttle: str, wanted: Amounts, now: int) -> Check:
    limits = snapshot.throttles.limits(throttle, now)
    taken = snapshot.ledger.taken(throttle, key)
    held = snapshot.ledger.claim(key).held.get(throttle, {})
    verdict, resource = judge(limits, taken, wanted, held, snapshot.settings.throttled_on_equal)
    asked = {name: amount - held.get(name, 0) for name, amount in wanted.items()}
    return Check(throttle, verdict, resource, taken, limits, asked)


def refusals(checks: list[Check]) -> list[Check]:
    """The throttles that say no, worst first."""
    refusing = [check for check in checks if check.verdict != "not-throttled"]
    return sorted(refusing, key=lambda check: VERDICTS.index(check.verdict))


def throttled(standing: Decision, refusing: list[Check]) -> Decision:
    """A waiter as it is reported. Its old decision stands."""
    reason = refusing[0].verdict if refusing else "insufficient"
    message = "; ".join(map(Check.describe, refusing)) or "there is room now, and it is in line"
    return replace(standing, state="throttled", reason=reason, message=message)


def is_watching(snapshot: Snapshot, key: str, aspects: Set[str]) -> bool:
    """A cheap first test of whether changes to these aspects could matter to a workload."""
    workload, decision = snapshot.workloads[key], snapshot.decisions.get(key)
    dialect = snapshot.dialects[workload.dialect]
    if snapshot.ledger.claim(key).wait or (decision and decision.state == "misconfigured"):
        return POLICY in aspects or not aspects.isdisjoint(dialect.aspects)
    if decision is None:
        return POLICY in aspects  # Settings may have left it out until now.
    return not aspects.isdisjoint(dialect.watches(workload, decision))


def is_outdated(snapshot: Snapshot, key: str, now: int) -> bool:
    """Whether the workload needs another cycle. Balance's drift never makes it so."""
    claim, decision = snapshot.ledger.claim(key), snapshot.decisions.get(key)
    if not snapshot.is_schedulable(key):
        return claim.wait is not None
    if claim.wait is not None:
        plan = make_plan(snapshot, key, now)
        return not plan.refusals or growth(plan.charges, claim.held) != claim.wait.ask
    if decision is None:
        return True
    if decision.state == "misconfigured":
        again = make_plan(snapshot, key, now).decision
        return (again.state, again.message) != (decision.state, decision.message)
    workload = snapshot.workloads[key]
    try:
        return snapshot.dialects[workload.dialect].outdated(workload, decision, now)
    except Misconfigured:
        return True

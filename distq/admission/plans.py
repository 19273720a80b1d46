"""One workload's cycle: where it goes, and what that would hold."""

from __future__ import annotations

from dataclasses import dataclass

from msgspec.structs import replace

from distq import heartbeat
from distq.admission.sharing.choice import FlavorChoice, confined
from distq.cache.assumptions import Assumptions
from distq.cache.snapshot import Snapshot
from distq.cache.undecodable import UNDECODABLE
from distq.errors import DistqError
from distq.framework.profile import Outcome
from distq.limits.ledger import NO_ALLOCATION, Allocation
from distq.model.decision import ONE_REPLICA, Chosen, Decision, Misconfigured
from distq.model.quantity import UNIT, Charges, add_charges, excess, growth
from distq.model.rate import RATE


@dataclass(slots=True)
class Plan:
    """What a workload gets, if the commit finds room."""

    key: str
    outcome: Outcome
    decision: Decision
    charges: Charges
    accounts: list[str]
    """The accounts of the throttles that select the workload."""
    requested: Charges
    """The room that the workload takes beyond what it has."""
    lacks_capacity: tuple[str, ...]
    """The kinds of cluster on which more room would improve the decision."""

    def assume(self, assumptions: Assumptions) -> None:
        earlier = assumptions.snapshot.ledger.allocation(self.key)
        if earlier is NO_ALLOCATION and not (self.charges or self.outcome.reserve):
            assumptions.assume(self.key, self.decision, earlier)
            return
        reserved: Charges = {}
        if earlier.reserved:
            add_charges(reserved, growth(earlier.reserved, self.outcome.unreserve))
        if self.outcome.reserve:
            add_charges(reserved, self.outcome.reserve)
        eviction = None if self.charges and not earlier.held else earlier.eviction
        allocation = Allocation(self.charges, reserved, None, earlier.arrival, eviction)
        assumptions.assume(self.key, self.decision, allocation)
        for account in self.accounts if assumptions.snapshot.throttles.rated else ():
            if RATE in self.requested.get(account, ()):
                assumptions.assume_spent(account, self.requested[account])


def make_plan(
    snapshot: Snapshot,
    key: str,
    now: int,
    outcome: Outcome | None = None,
    flavors: Chosen | None = None,
    *,
    has_victims: bool = False,
) -> Plan:
    """``outcome`` and ``flavors`` are given if they were chosen together with others'."""
    workload, previous = snapshot.workloads[key], snapshot.current_decision(key)
    profile, has_share = snapshot.profiles[workload.profile], workload.has_share
    selection = snapshot.throttles.selecting(workload, snapshot.settings.throttler_name)
    is_new = has_share and not snapshot.holding(key)
    heartbeat.beat()
    if snapshot.undecodable and (unknown := snapshot.unknown_observed(key)):
        # Any stored decision would hide the observed one for good, so this is retried instead.
        raise DistqError(f"it may depend on {unknown}, and {snapshot.undecodable[unknown].message}")
    try:
        for other, row in snapshot.undecodable_configuration.items():
            if row.holds_back(other, workload, previous.clusters):
                raise Misconfigured(f"it may depend on {other}, and {row.message}", UNDECODABLE)
        snapshot.priorities.of(workload)
        if selection.problem:
            raise Misconfigured(selection.problem, "InvalidThrottle")
        needs_throttle = workload.may_need_throttle and snapshot.settings.require_throttle
        if (
            needs_throttle
            and not previous.clusters
            and all(map(snapshot.throttles.is_pause, selection.accounts))
        ):
            raise Misconfigured(
                "no throttle selects it, and the settings require one", "NoThrottle"
            )
        choice, placed = None, workload
        if is_new and (share := snapshot.shares.admitting(workload)).flavors.matter:
            choice = FlavorChoice(snapshot, share, key, [key], now, has_victims=has_victims)
        if choice and workload.is_single:  # Its flavors may narrow where it goes.
            sized = outcome.decision if outcome and workload.sizes else ONE_REPLICA
            flavors = flavors or choice.make(sized)[key]
            placed = confined(snapshot, workload, flavors)
        outcome = outcome or profile.decide(placed, previous, now)
        held = workload.demand(outcome.decision)
        if choice and held and not flavors:
            flavors = choice.make(outcome.decision)[key]
        if has_share and not is_new and excess(held, snapshot.holding(key)):
            snapshot.shares.admitting(workload)
    except Misconfigured as error:
        outcome = Outcome(previous.turned_away(error))
        held = snapshot.holding(key)
    since = (previous.since or now) if outcome.decision.unsatisfied else None
    admitted_at = (previous.admitted_at or now) if held and has_share else None
    flavors = (flavors or {}) if held and is_new else previous.flavors if held else {}
    decision = replace(
        outcome.decision, held=held, since=since, admitted_at=admitted_at, flavors=flavors
    )
    charges = snapshot.charges_for(key, decision, held, selection.accounts)
    requested = growth(charges, snapshot.ledger.held(key)) if charges else {}
    for account in selection.accounts if snapshot.throttles.rated else ():
        if account in requested and snapshot.throttles.schedule(account, now).meters:
            requested[account] = requested[account] | {RATE: UNIT}
    if outcome.reserve and not outcome.overcommit:
        requested |= outcome.reserve  # A cluster is either charged or reserved on.
    lacks_capacity = (profile.capacity.kind,) if outcome.lacks_capacity and profile.capacity else ()
    return Plan(key, outcome, decision, charges, selection.accounts, requested, lacks_capacity)

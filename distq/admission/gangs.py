"""The choice of the members that start a gang."""

from __future__ import annotations

from contextlib import suppress

from distq.admission.checks import check_share, check_throttles, insufficient, refusals
from distq.admission.plans import Plan, make_plan
from distq.admission.sharing.choice import FlavorChoice, confined
from distq.cache.assumptions import Assumptions
from distq.cache.gangs import GangState, share_of
from distq.cache.snapshot import Snapshot
from distq.model.decision import ONE_REPLICA, Chosen, Misconfigured
from distq.model.gang import KUEUE_SIZE, KueuePodGroup
from distq.waiting.ranks import rank


def choose_members(
    snapshot: Snapshot, gang: GangState, now: int, *, has_victims: bool
) -> tuple[list[Plan], list[Plan]]:
    """Plans for as many members as are needed or can be placed, and for those that cannot be.

    Only so many are chosen, or spare members could keep the gang from starting.
    """
    flavors = _flavors(snapshot, gang, now, has_victims)
    if gang.in_waves:
        members = map(snapshot.workloads.__getitem__, gang.pending[: gang.needed])
        wave = [confined(snapshot, each, flavors.get(each.key, {})) for each in members]
        outcomes = snapshot.profiles[wave[0].profile].decide_together(wave, now)
        plans = [
            make_plan(snapshot, each.key, now, outcome, flavors.get(each.key))
            for each, outcome in zip(wave, outcomes, strict=True)
        ]
        unplaced = [plan for plan in plans if plan.decision.state != "scheduled"]
        return [] if unplaced else plans, unplaced
    if len(gang.pending) > gang.needed:
        chosen, unplaced = _take(snapshot, gang, now, flavors, only_if_available=True)
        if len(chosen) == gang.needed:
            return chosen, unplaced
    return _take(snapshot, gang, now, flavors, only_if_available=False)


def _flavors(snapshot: Snapshot, gang: GangState, now: int, has_victims: bool) -> dict[str, Chosen]:
    """For the first members. Any other chooses alone, and so finds out what is wrong."""
    members, share = gang.pending[: gang.needed], share_of(snapshot, gang.key)
    if members and share and share.flavors.matter:
        with suppress(Misconfigured):
            choice = FlavorChoice(snapshot, share, gang.key, members, now, has_victims=has_victims)
            return choice.make(ONE_REPLICA)
    return {}


def _take(
    snapshot: Snapshot,
    gang: GangState,
    now: int,
    flavors: dict[str, Chosen],
    *,
    only_if_available: bool,
) -> tuple[list[Plan], list[Plan]]:
    chosen: list[Plan] = []
    unplaced: list[Plan] = []
    its_rank = rank(snapshot, gang.key, gang.priority)
    with Assumptions(snapshot) as assumptions:
        for key in gang.pending:
            if len(chosen) == gang.needed:
                break
            plan = make_plan(snapshot, key, now, flavors=flavors.get(key))
            if plan.decision.state != "scheduled":
                unplaced.append(plan)
            elif not only_if_available or _has_room(snapshot, gang.key, its_rank, plan, now):
                chosen.append(plan)
                plan.assume(assumptions)
    return chosen, unplaced


def _has_room(snapshot: Snapshot, gang: str, its_rank: str, plan: Plan, now: int) -> bool:
    checks = check_throttles(snapshot, gang, its_rank, plan.requested, plan.accounts, now)
    share = check_share(snapshot, plan.requested)
    return not (
        refusals(checks) or insufficient(snapshot, plan.requested) or (share and share.short)
    )


def disagreement(snapshot: Snapshot, gang: GangState) -> str | None:
    """What is wrong with how a gang's members use Kueue's labels, if anything."""
    members = [snapshot.workloads[key] for key in gang.pending]
    if not any(member.has_share for member in members):
        return None
    if len({(member.local_queue, member.preemptible) for member in members}) > 1:
        return f"the members of {gang.key} must have the same share, and all be preemptible or none"
    sizes = {member.gang_size for member in members}
    if isinstance(snapshot.gangs[gang.key], KueuePodGroup) and (len(sizes) > 1 or 0 in sizes):
        return f"the members of {gang.key} must all have the same number in {KUEUE_SIZE}"
    return None

"""Why a workload waits: what blocks it, its position among the waiters, and what will wake it."""

from __future__ import annotations

import heapq
from typing import Any

from distq.admission.checks import ThrottleCheck
from distq.admission.gangs import GangState
from distq.admission.proposals import Proposal
from distq.cache.snapshot import Snapshot
from distq.framework.cycle import Ranking
from distq.model.decision import Decision

_HOLDERS_SHOWN = 3


def why_waiting(
    snapshot: Snapshot,
    state: Decision,
    proposal: Proposal,
    gang: GangState | None,
    ranking: Ranking | None,
    waited: int,
) -> dict[str, Any]:
    """``proposal`` is the workload's own or, if a gang holds it, the gang's."""
    refusing = proposal.refusals
    removed = ranking.removed() if ranking and not refusing else {}
    return {
        "throttles": [_blocker(snapshot, check) for check in refusing],
        "filters": removed,
        "gang": gang and _gang(gang),
        "line": _position(snapshot, proposal),
        "waitedSeconds": waited / 1000,
        "wakesOn": _wakes_on(state, proposal, gang),
    }


def _blocker(snapshot: Snapshot, check: ThrottleCheck) -> dict[str, Any]:
    holdings = (
        (-amount, key, held)
        for key, allocation in snapshot.ledger.allocations.items()
        if (amount := (held := allocation.held.get(check.throttle, {})).get(check.resource or ""))
    )
    return {
        "throttle": check.throttle,
        "resource": check.resource,
        "used": check.figure(check.used),
        "asked": check.figure(check.requested),
        "limit": check.figure(check.limits),
        "keptFor": check.nominee if check.resource in check.nominated else None,
        "holders": {
            key: check.figure(held) for _, key, held in heapq.nsmallest(_HOLDERS_SHOWN, holdings)
        },
    }


def _gang(gang: GangState) -> dict[str, Any]:
    return {
        "key": gang.key,
        "minMember": gang.min_member,
        "members": sorted(gang.placed + gang.pending),
        "missing": gang.missing,
    }


def _position(snapshot: Snapshot, proposal: Proposal) -> dict[str, Any] | None:
    wait = snapshot.ledger.allocation(proposal.key).wait
    if wait is None:
        return None
    blocking = [check.throttle for check in proposal.refusals if check.throttle in wait.requested]
    wait_queue = [*blocking, *wait.cluster_kinds, *wait.requested][0]
    position, length = snapshot.ledger.wait_queues.position(wait_queue, (wait.rank, proposal.key))
    return {"name": wait_queue, "place": position, "length": length}


def _wakes_on(state: Decision, proposal: Proposal, gang: GangState | None) -> str:
    if gang and gang.min_member is None:
        return f"{gang.key} is created"
    if gang and gang.missing:
        return f"{gang.missing} more of its gang arrive, or minMember is lowered"
    if refusing := proposal.refusals:
        never = [c.throttle for c in refusing if c.verdict == "pod-requests-exceeds-threshold"]
        if never:
            return f"the threshold of {' and '.join(never)} rises, or it asks for less"
        return (
            f"room is freed in {' and '.join(c.throttle for c in refusing)}, or the threshold rises"
        )
    if state.state == "misconfigured":
        return "it is edited, or what the message names is put right"
    if proposal.lacks_capacity or proposal.insufficient:
        return "room is freed on a cluster or pool, or one is added or changed"
    return "a cluster or pool that could take it is added or changed"

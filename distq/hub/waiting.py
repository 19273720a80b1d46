"""Why a workload waits: what blocks it, where it stands in line, and what will wake it."""

from __future__ import annotations

import heapq
from typing import Any

from distq.hub.admission import Check
from distq.hub.gangs import Gang
from distq.hub.proposals import Proposal
from distq.hub.snapshot import Snapshot
from distq.model.decision import Decision
from distq.scheduler.cycle import Ranking

_HOLDERS_SHOWN = 3


def why_waiting(
    snapshot: Snapshot,
    state: Decision,
    proposal: Proposal,
    gang: Gang | None,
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
        "line": _place(snapshot, proposal),
        "waitedSeconds": waited / 1000,
        "wakesOn": _wakes_on(state, proposal, gang),
    }


def _blocker(snapshot: Snapshot, check: Check) -> dict[str, Any]:
    holdings = (
        (-amount, key, held)
        for key, claim in snapshot.ledger.claims.items()
        if (amount := (held := claim.held.get(check.throttle, {})).get(check.resource or ""))
    )
    return {
        "throttle": check.throttle,
        "resource": check.resource,
        "used": check.figure(check.used),
        "asked": check.figure(check.asked),
        "limit": check.figure(check.limits),
        "keptFor": check.kept_for if check.resource in check.kept else None,
        "holders": {
            key: check.figure(held) for _, key, held in heapq.nsmallest(_HOLDERS_SHOWN, holdings)
        },
    }


def _gang(gang: Gang) -> dict[str, Any]:
    return {
        "key": gang.key,
        "minMember": gang.min_member,
        "members": sorted(gang.placed + gang.pending),
        "missing": gang.missing,
    }


def _place(snapshot: Snapshot, proposal: Proposal) -> dict[str, Any] | None:
    wait = snapshot.ledger.claim(proposal.key).wait
    if wait is None:
        return None
    blocking = [check.throttle for check in proposal.refusals if check.throttle in wait.ask]
    line = [*blocking, *wait.rooms, *wait.ask][0]
    place, length = snapshot.ledger.lines.position(line, (wait.rank, proposal.key))
    return {"name": line, "place": place, "length": length}


def _wakes_on(state: Decision, proposal: Proposal, gang: Gang | None) -> str:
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
    if proposal.short or proposal.crowded:
        return "room is freed on a cluster or pool, or one is added or changed"
    return "a cluster or pool that could take it is added or changed"

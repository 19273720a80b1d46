"""Why a workload waits: what blocks it, its position among the waiters, and what will wake it."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from typing import Any

from distq.admission.checks import ThrottleCheck
from distq.admission.messages import account_name, rate_allows_at
from distq.admission.proposals import Proposal
from distq.admission.states import BEHIND
from distq.cache.gangs import GangState
from distq.cache.snapshot import Snapshot
from distq.framework.cycle import Ranking
from distq.limits.accounts import owner_of, value_of
from distq.model.decision import Decision
from distq.model.rate import RATE
from distq.model.times import format_time
from distq.text import some
from distq.visibility.lines import ClusterLines
from distq.waiting.ranks import tenant_of
from distq.waiting.turns import next_tenants, place_in_line

Place = Callable[[str, str], int | None]
"""Takes a wait queue and a key. Gives its place by age, unless the snapshot has that whole line."""

_HOLDERS_SHOWN = 3
_TENANTS_SHOWN = 3
_IN_SHARE = {
    "Preempting": "its victims have ended",
    "Preempted": "its preemptor has started",
    "StrictFIFO": "those ahead of it have left the line",
    "QueueStopped": "the stopPolicy is lifted",
    "ExceedsQuota": "a quota rises, or it asks for less",
}


def why_waiting(
    snapshot: Snapshot,
    state: Decision,
    proposal: Proposal,
    gang: GangState | None,
    ranking: Ranking | None,
    waited: int,
    now: int,
    place: Place | None,
) -> dict[str, Any]:
    """``proposal`` is the workload's own or, if a gang holds it, the gang's."""
    refusing = proposal.refusals
    removed = ranking.removed() if ranking and not refusing else {}
    lacks_room = proposal.lacks_capacity or proposal.insufficient
    kept = {n.key: sorted(n.kept) for n in proposal.nominations if lacks_room}
    return {
        "throttles": [
            _blocker(snapshot, check, now) for check in refusing if state.reason != "Paused"
        ],
        "filters": removed,
        "gang": gang and _gang(gang),
        "line": _position(snapshot, proposal, now, place),
        "waitedSeconds": waited / 1000,
        "startsInSeconds": None,  # Only a partition has a history to forecast it from.
        "wakesOn": _wakes_on(snapshot, state, proposal, gang, now),
    } | ({"keptOnClusters": kept} if kept else {})


def _blocker(snapshot: Snapshot, check: ThrottleCheck, now: int) -> dict[str, Any]:
    account, ledger = check.account, snapshot.ledger
    allocations, resource = ledger.allocations, check.resource or ""
    holdings = [
        (-amount, key)
        for key in ledger.holders.get(account, ())
        if (amount := allocations[key].held[account].get(resource))
    ]
    fields: dict[str, Any] = {
        "throttle": owner_of(account),
        "account": account,
        "resource": "admissions" if check.resource == RATE else check.resource,
        "used": check.figure(check.used),
        "asked": check.figure(check.requested),
        "limit": check.figure(check.limits),
        "keptFor": check.nominee if check.resource in check.nominated else None,
        "holders": {
            key: check.figure(ledger.held(key)[account])
            for _, key in heapq.nsmallest(_HOLDERS_SHOWN, holdings)
        },
        "holderCount": len(holdings),
    }
    if (value := value_of(account)) is not None:
        options = snapshot.throttles.by_key[owner_of(account)].options
        fields |= {"per": options.per or options.share_by, "value": value}
    if check.closure:
        fields |= {
            "closed": check.closure.cause,
            "nextInSeconds": (check.closure.until - now) / 1000,
        }
    elif check.rate:
        at = rate_allows_at(snapshot, check, now)
        fields |= {
            "rate": str(check.rate),
            "holders": {},
            "holderCount": 0,
            "nextInSeconds": at and (at - now) / 1000,
        }
    return fields


def _gang(gang: GangState) -> dict[str, Any]:
    return {
        "key": gang.key,
        "minMember": gang.min_member,
        "members": sorted(gang.placed + gang.pending),
        "missing": gang.missing,
    }


def _position(
    snapshot: Snapshot, proposal: Proposal, now: int, place: Place | None
) -> dict[str, Any] | None:
    wait = snapshot.ledger.allocation(proposal.key).wait
    if wait is None or not wait.wait_queues:
        return None
    blocking = [check.account for check in proposal.refusals if check.account in wait.requested]
    if proposal.share and proposal.share.share.key in wait.requested:
        blocking.append(proposal.share.share.key)
    if wait.queue and not (blocking or wait.cluster_kinds or wait.is_behind):
        return None  # Its throttles have room, so their lines say nothing of when it starts.
    wait_queue = [*blocking, *wait.cluster_kinds, *wait.requested][0]
    by_age = place and place(wait_queue, proposal.key)
    is_for_room, own = wait_queue in wait.cluster_kinds, None
    if is_for_room and not by_age:
        own = ClusterLines(snapshot, wait_queue, now).line_of(proposal.key)
    line: dict[str, Any]
    if own:
        name = "any of " * (len(own.accounts) > 1) + some(own.accounts)
        line = {"name": name, "place": own.place, "length": own.length}
    else:
        line = {
            "name": account_name(snapshot, wait_queue),
            "place": by_age or place_in_line(snapshot, wait_queue, proposal.key, now),
            "length": snapshot.ledger.waiters.lengths[wait_queue],
        } | ({"ofWholeKind": True} if is_for_room else {})
    if (tenant := tenant_of(snapshot, proposal.key)) is not None and by_age:
        line |= {"tenant": tenant, "turns": [], "ignoresTurns": True}
    elif tenant is not None:
        turns = next_tenants(snapshot, now, _TENANTS_SHOWN, wait_queue, own.has if own else None)
        line |= {"tenant": tenant, "turns": turns}
    return line


def _wakes_on(
    snapshot: Snapshot, state: Decision, proposal: Proposal, gang: GangState | None, now: int
) -> str:
    if gang and gang.min_member is None:
        return f"{gang.key} is created"
    if gang and gang.missing:
        return f"{gang.missing} more of its gang arrive, or minMember is lowered"
    if state.reason == "Paused":
        return "it is resumed"
    if state.reason == BEHIND:
        return "the work ahead of it ends, or is requeued or deleted if it has failed for good"
    if state.reason != "Preempting" and (refusing := proposal.refusals):
        edges = filter(
            None, (snapshot.throttles.window_changes_at(c.account, now) for c in refusing)
        )
        edge = min(edges, default=None)
        window = f", or a window changes it at {format_time(edge)}" if edge else ""
        return _room_in_throttles(snapshot, refusing, now) + window
    if state.reason == "NoFreeWorker":
        return "a worker of its queue comes free, or a new one starts"
    if state.state == "throttled":
        return _IN_SHARE.get(state.reason, "room is freed in its cohort, or a quota rises")
    if state.state == "misconfigured":
        return "it is edited, or what the message names is put right"
    if state.state == "pending" and snapshot.paused:
        return "the partition is resumed"
    place = "pool" if proposal.key.startswith(("Job/", "Permit/", "Gang/")) else "cluster or pool"
    if proposal.lacks_capacity or proposal.insufficient:
        kinds = tuple(f"{kind}/" for kind in proposal.lacks_capacity)
        is_reserved = any(
            a.startswith(kinds) or a in proposal.insufficient for a in snapshot.ledger.reserved
        )
        ends = ", a reservation ends" if is_reserved else ""
        return f"room is freed on a {place}{ends}, or one is added or changed"
    if state.state == "pending":
        return "a distq worker gets to it"
    return f"a {place} that could take it is added or changed"


def _room_in_throttles(snapshot: Snapshot, refusing: list[ThrottleCheck], now: int) -> str:
    worst = [check for check in refusing if check.verdict == refusing[0].verdict]
    if worst[0].verdict in ("active", "insufficient"):
        worst = [check for check in refusing if not check.waits_for_time]
    names = " and ".join(account_name(snapshot, check.account) for check in worst)
    if worst[0].verdict == "pod-requests-exceeds-threshold":
        return f"the threshold of {names} rises, or it asks for less"
    if worst[0].waits_for_time:
        at = max(rate_allows_at(snapshot, check, now) or 0 for check in worst)
        text = f"the rate of {names} has room"
        if worst[0].verdict == "backing-off":
            text = f"the back-off of {names} is over and it has room"
        return text + (f", at {format_time(at + 999)}" if at else "")
    return f"room is freed in {names}, or the threshold rises"

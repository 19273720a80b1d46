"""Put those who wait for a share in its line."""

from __future__ import annotations

from distq import heartbeat
from distq.admission.sharing.holders import note_change
from distq.cache.gangs import arrival_of, holding_gang, look_at_gang, share_of
from distq.cache.snapshot import Snapshot
from distq.limits.local_queues import REASONS
from distq.limits.share import Share
from distq.model.decision import Decision, Misconfigured
from distq.model.quantity import Amounts, add_amounts
from distq.waiting.indexing import tenant_of
from distq.waiting.ranks import rank_of
from distq.waiting.share_lines import Pending, ShareLines

_ADMITTED = Decision("scheduled", clusters=("",))


def share_lines(snapshot: Snapshot) -> ShareLines:
    """The lines, brought up to date."""
    lines = snapshot.share_lines
    if lines.unfiled:
        unfiled, lines.unfiled = lines.unfiled, set()
        if snapshot.members:
            workloads = filter(None, map(snapshot.workloads.get, unfiled))
            unfiled.update([gang for workload in workloads if (gang := workload.gang)])
        for key in unfiled:
            heartbeat.beat()
            if key in lines.pending:
                lines.remove(key)
            if (share := share_of(snapshot, key)) and (pending := _pending(snapshot, share, key)):
                lines.add(pending, is_strict=share.is_strict)
    return lines


def _pending(snapshot: Snapshot, share: Share, key: str) -> Pending | None:
    allocation = snapshot.ledger.allocation(key)
    if allocation.held:
        note_change(snapshot, share, key)
    if (wait := allocation.wait) is not None:
        rank, request = wait.rank, wait.requested.get(share.key, {})
    elif not allocation.held and (found := _as_newcomer(snapshot, share, key)):
        rank, request = found
    else:
        return None
    return Pending(rank + rank + key, (0, *request.values()), key, share.key, request, not wait)


def _as_newcomer(snapshot: Snapshot, share: Share, key: str) -> tuple[str, Amounts] | None:
    """Its rank and what it will ask for, if that can be told without a cycle."""
    if snapshot.has_turns and not share.is_strict and tenant_of(snapshot, key) is not None:
        return None  # Turns are taken in the wait tree.
    decision, front = snapshot.decisions.get(key), False
    if key in snapshot.gangs:
        gang = look_at_gang(snapshot, key)
        faults = decision.memo.values() if decision else ()
        if gang.started or gang.missing or any(reason not in REASONS for _, reason, _ in faults):
            return None
        members, priority = gang.pending[: gang.needed], gang.priority
    elif decision and decision.reason not in REASONS:
        return None
    else:
        if not snapshot.is_schedulable(key) or (snapshot.members and holding_gang(snapshot, key)):
            return None
        members, priority, front = [key], snapshot.priority(key), snapshot.workloads[key].goes_first
    demand: Amounts = {}
    for workload in map(snapshot.workloads.__getitem__, members):
        try:
            if not workload.is_single or snapshot.shares.admitting(workload) is not share:
                return None
        except Misconfigured:
            return None
        add_amounts(demand, workload.demand(_ADMITTED))
    if not (demand and (arrival := arrival_of(snapshot, key))):
        return None
    request = share.charge_for(demand, preemptible=workload.preemptible)
    return rank_of(priority, None, arrival, front=front), request

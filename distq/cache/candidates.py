"""Candidates for preemption: the work that holds a share's quota and may be evicted."""

from __future__ import annotations

from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from distq.cache.gangs import class_priority
from distq.cache.snapshot import Snapshot
from distq.limits.ledger import Eviction
from distq.limits.share import Share
from distq.model.quantity import Amounts, Charges, add_charges

STUCK_AFTER_MS = 60_000
"""How long after its grace period a terminating workload is no longer counted on to end."""


class Candidate(NamedTuple):
    """A workload, or all of a gang. Candidates sort in the order in which they are preempted."""

    is_last_resort: bool
    priority: int
    newness: tuple[int, int]
    """Less for a candidate that was admitted later, or else arrived later."""
    key: str
    members: tuple[str, ...]
    share: str
    charges: Charges

    @property
    def amounts(self) -> Amounts:
        return self.charges[self.share]

    @property
    def admitted_at(self) -> int:
        return -self.newness[0]


class _Known(NamedTuple):
    size: int
    by_key: dict[str, Candidate]
    ranked: list[Candidate]


def candidates_in(snapshot: Snapshot, share: Share) -> list[Candidate]:
    """A share's candidates, best victim first. The share lines must be up to date."""
    keys = snapshot.ledger.holders.get(share.key, {})
    if share.candidates is None or share.candidates.size != len(keys):
        units: dict[str, list[str]] = {}
        for key in keys:
            if (workload := snapshot.workloads.get(key)) and not workload.deleting:
                units.setdefault(workload.gang or key, []).append(key)
        found = filter(None, (_candidate(snapshot, share, *unit) for unit in units.items()))
        ranked = sorted(found)
        share.candidates = _Known(
            len(keys), {candidate.key: candidate for candidate in ranked}, ranked
        )
    known: _Known = share.candidates
    return known.ranked


def note_holder_changed(snapshot: Snapshot, share: Share, key: str) -> None:
    """Drop the share's cached candidates, unless this holder's change leaves them as they are."""
    if share.candidates is not None:
        now = None if snapshot.workloads[key].deleting else _candidate(snapshot, share, key, [key])
        if now is None or now != share.candidates.by_key.get(key):
            share.candidates = None


def _candidate(snapshot: Snapshot, share: Share, key: str, members: list[str]) -> Candidate | None:
    if not all(snapshot.workloads[member].preemptible for member in members):
        return None
    priority = max(map(snapshot.priority, members))
    if key in snapshot.gangs and (own := class_priority(snapshot, key)) is not None:
        priority = own
    admitted_at = min(_admitted_at(snapshot, member) for member in members)
    newness = -admitted_at, -snapshot.ledger.allocation(members[0]).arrival
    charges = held_by(snapshot, members) if members[1:] else snapshot.ledger.held(members[0])
    return Candidate(False, priority, newness, key, tuple(sorted(members)), share.key, charges)


def _admitted_at(snapshot: Snapshot, key: str) -> int:
    workload, decision = snapshot.workloads[key], snapshot.decisions.get(key)
    return workload.started_at or (decision and decision.admitted_at) or workload.adopted_at or 0


def held_by(snapshot: Snapshot, keys: Iterable[str]) -> Charges:
    total: Charges = {}
    for key in keys:
        add_charges(total, snapshot.ledger.held(key))
    return total


def eviction_under_way(snapshot: Snapshot, key: str) -> Eviction | None:
    """A mark is void once its preemptor has gone, unless a bridge has acted on it."""
    allocation = snapshot.ledger.allocation(key)
    if (mark := allocation.eviction) is None or mark.refusal or not allocation.held:
        return None
    preemption = snapshot.ledger.preemptions.get(mark.by)
    is_wanted = key in preemption.victims if preemption else mark.by in snapshot.shares.draining
    return mark if mark.begun or is_wanted else None


def counted_on_until(snapshot: Snapshot, key: str, now: int) -> float | None:
    """Until when a holder that is about to end is expected to do so. None for any other."""
    workload = snapshot.workloads.get(key)
    if workload is None or not snapshot.ledger.held(key):
        return None
    if (deleted := workload.metadata.deletion_timestamp) is None:
        return inf if eviction_under_way(snapshot, key) else None
    is_stuck = now >= deleted + STUCK_AFTER_MS
    return deleted + STUCK_AFTER_MS if workload.preemptible and not is_stuck else None

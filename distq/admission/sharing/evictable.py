"""Who may be evicted now, and who may have them evicted."""

from __future__ import annotations

from collections.abc import Iterable
from math import inf

from distq.cache.candidates import Candidate, counted_on_until
from distq.cache.gangs import arrival_of
from distq.cache.snapshot import Snapshot
from distq.clock import millis


def refused_until(snapshot: Snapshot, keys: Iterable[str]) -> int:
    marks = (snapshot.ledger.allocation(key).eviction for key in keys)
    return max((mark.until for mark in marks if mark), default=0)


def safe_until(snapshot: Snapshot, candidate: Candidate, now: int) -> float:
    """Infinite for a candidate that is about to end anyway."""
    if any(counted_on_until(snapshot, member, now) for member in candidate.members):
        return inf
    least_run = millis(snapshot.settings.min_run_time)
    has_run_at = candidate.admitted_at + least_run if least_run else 0
    return max(has_run_at, refused_until(snapshot, candidate.members))


def is_newer(snapshot: Snapshot, preemptor: str, member: str, candidate: Candidate) -> bool:
    theirs, own = (snapshot.workloads[key].created_at for key in (candidate.members[0], member))
    if theirs is not None and own is not None:
        return theirs > own
    arrival = arrival_of(snapshot, preemptor)
    return 0 < arrival < snapshot.ledger.allocation(candidate.members[0]).arrival


def was_victim(snapshot: Snapshot, members: Iterable[str]) -> bool:
    """Such work only takes back its guarantee, so that no chain of preemptions can close. A higher
    priority than it had is somebody's edit, and no link of a chain.
    """
    marks = ((key, snapshot.ledger.allocation(key).eviction) for key in members)
    return any(mark and snapshot.priority(key) <= mark.priority for key, mark in marks)

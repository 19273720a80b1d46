"""Ranks order the waiters of a wait queue: by priority, and then by arrival."""

from __future__ import annotations

from distq.cache.gangs import arrival_of
from distq.cache.snapshot import Snapshot
from distq.limits.accounts import owner_of
from distq.limits.ledger import Wait
from distq.model.tenant import tenant_key

PRIORITY_WIDTH = 10
"""A rank is text that sorts best first: this many digits for the priority, then the arrival."""

RANK_WIDTH = PRIORITY_WIDTH + 12

FRONT = "0" * 12
"""The arrival of a started gang's missing member."""


def rank_of(priority: int, earlier: Wait | None, arrival: int = 0, *, front: bool = False) -> str:
    """The twin of ``wait_queues.lua``. With no arrival, a new waiter is last in its priority."""
    place = earlier.rank[PRIORITY_WIDTH:] if earlier else f"{arrival:012x}" if arrival else "~"
    return f"{2**31 - 1 - priority:0{PRIORITY_WIDTH}d}{FRONT if front else place}"


def priority_in(rank: str) -> int:
    return 2**31 - 1 - int(rank[:PRIORITY_WIDTH])


def rank(snapshot: Snapshot, key: str, priority: int, *, front: bool = False) -> str:
    """The rank that a workload or gang has, or would get if it had to wait."""
    wait = snapshot.ledger.allocation(key).wait
    return rank_of(priority, wait, arrival_of(snapshot, key), front=front)


def order_of(rank: str, key: str) -> str:
    """Text that sorts waiters best first. A tenant's turn replaces the first copy of the rank."""
    return rank + rank + key


def tenant_of(snapshot: Snapshot, key: str) -> str | None:
    """Whose turns a workload or gang takes, or None if it is simply served by age."""
    found = _tenant_label(snapshot, key) if snapshot.has_turns else None
    return found and found[1]


def weight_of(snapshot: Snapshot, key: str) -> int:
    tenants = snapshot.throttles.tenants
    found = _tenant_label(snapshot, key) if tenants else None
    tenant = tenants.get(tenant_key(*found)) if found else None
    return tenant.spec.weight if tenant else 1


def _tenant_label(snapshot: Snapshot, key: str) -> tuple[str, str] | None:
    label, by_throttle = snapshot.settings.fair_by, snapshot.throttles.fair_by
    workload = snapshot.workloads.get(min(snapshot.members.get(key, ()), default=key))
    if workload is None:
        return None
    if by_throttle:
        selection = snapshot.throttles.selecting(workload, snapshot.settings.throttler_name)
        keys = map(owner_of, selection.accounts)
        label = next((by_throttle[key] for key in keys if key in by_throttle), label)
    return None if label is None else (label, workload.labels.get(label, workload.namespace))

"""The room on clusters that is reserved, and that their own statuses therefore do not show."""

from __future__ import annotations

from typing import Any

from distq.cache.snapshot import Snapshot
from distq.clock import millis
from distq.framework.cycle import Ranking
from distq.model.quantity import format_amounts

_HOLDERS_SHOWN = 3


def reservations(snapshot: Snapshot, ranking: Ranking | None, now: int) -> dict[str, Any]:
    """The reservations on the clusters that passed a workload's filters."""
    ledger, lag = snapshot.ledger, millis(snapshot.settings.status_lag)
    if ranking is None or not ledger.reserved:
        return {}
    clusters = map(ranking.table.at, ranking.rows.tolist())
    made: dict[str, dict[str, int]] = {c.key: {} for c in clusters if c.key in ledger.reserved}
    for key, allocation in ledger.allocations.items():
        for account in allocation.reserved.keys() & made.keys():
            made[account][key] = allocation.reserved_at.get(account, now)
    return {
        account: {
            "reserved": format_amounts(ledger.reserved[account]),
            "holders": sorted(sorted(times), key=times.__getitem__, reverse=True)[:_HOLDERS_SHOWN],
            "endsInSeconds": max(max(times.values()) + lag - now, 0) / 1000,
        }
        for account, times in sorted(made.items())
        if times
    }

"""Decisions that a write itself alters, because others have undone or overtaken them."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from distq.cache.snapshot import Snapshot
from distq.model.resource import ObservedDecision
from distq.store.diff import Change
from distq.store.fetch import Stored


def revise(
    snapshot: Snapshot, changes: Sequence[Change], stored: Stored, *, by_hub: bool
) -> list[Change]:
    """Alters them in the snapshot. Returns the changes, with one for each workload concerned."""
    by_key = {change.key: change for change in changes}
    for change in changes if snapshot.decisions else ():
        if (old := change.old) is None or not change.is_needed or change.is_quiet:
            continue
        key = old.owner if isinstance(old, ObservedDecision) else change.key
        workload, decision = snapshot.workloads.get(key), snapshot.decisions.get(key)
        if workload is None or decision is None:
            continue
        left = snapshot.profiles[workload.profile].revised(decision, old, change.new, by_hub=by_hub)
        if left is not decision:
            held = workload.demand(left) if left and decision.held else {}
            snapshot.set_decision(key, left and replace(left, held=held))
            row = stored.rows[key]
            by_key.setdefault(key, Change(row, row.resource, row.packed)).revises = True
    return list(by_key.values())

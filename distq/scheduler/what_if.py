"""What would move in an exported hub, if it were edited."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from distq.admission.shadow import differences_from_scratch
from distq.cache.snapshot import Snapshot
from distq.errors import InputError
from distq.manifests.parsing import Manifest
from distq.scheduler.simulation import Simulation
from distq.sources.derivation import Derivation, Earlier
from distq.sources.reading import key_among
from distq.visibility.report import Report


def what_if(
    simulation: Simulation,
    hub: Mapping[str, Manifest],
    edits: Mapping[str, Manifest],
    without: Sequence[str],
) -> tuple[Report, dict[str, Any]]:
    """Schedule the hub, and then make the edits and deletions, as if to a running scheduler.

    Returns the end state, and each workload that differs from where the hub had it. One for which
    the hub has no decision is compared with where it went before the edits.
    """
    exported, objects = Snapshot(), Derivation(hub, Earlier()).objects
    without = [key_among(text, {*hub, *objects, *edits}) for text in without]
    if unknown := [
        key for key in without if key not in hub and key not in objects and key not in edits
    ]:
        raise InputError(f"--without {unknown[0]}: the files have no such object")
    for key, manifest in objects.items():
        exported.put(key, manifest.resource if manifest else None, simulation.now)
    exported.recount()
    from_scratch = differences_from_scratch(exported, simulation.now)
    first = simulation.run(hub).to_dict()["workloads"]
    for key in first:
        if (current := exported.current_decision(key)).clusters:
            first[key] |= {"clusters": list(current.clusters), "replicas": current.replicas}
    simulation.end_backoffs()
    report = simulation.run({**edits, **dict.fromkeys(without)})

    moves, last = {}, report.to_dict()["workloads"]
    for key in sorted(first.keys() | last.keys()):
        before, after = first.get(key), last.get(key)
        if _position(before) != _position(after):
            moves[key] = {"from": before, "to": after}
    more = {"differencesFromScratch": from_scratch, "warnings": report.to_dict().get("warnings")}
    return report, {"version": 1, "moves": moves} | {k: v for k, v in more.items() if v}


def _position(workload: dict[str, Any] | None) -> object:
    return workload and (workload["state"], workload["clusters"], workload["replicas"])

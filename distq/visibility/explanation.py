"""One cycle for one workload, with every step shown."""

from __future__ import annotations

from datetime import datetime
from typing import Any

import msgspec

from distq.admission.dry_run import dry_run
from distq.admission.states import PAUSED, States
from distq.cache.candidates import eviction_under_way
from distq.cache.snapshot import Snapshot
from distq.clock import epoch_millis
from distq.errors import NotFound
from distq.framework.extensions import load_entry_points
from distq.framework.profile import Outcome
from distq.limits.accounts import owner_of
from distq.manifests.kinds import checked_key, convert
from distq.manifests.parsing import Objects
from distq.model.decision import Decision
from distq.model.gang import KueuePodGroup, implied_manifest
from distq.model.settings import Settings
from distq.profiles.pods.api import Pod
from distq.sources.derivation import Derivation, Earlier
from distq.sources.reading import key_among, read_input
from distq.sources.remarks import remark_on
from distq.visibility.blockers import Place, why_waiting
from distq.visibility.limits import account_summary
from distq.visibility.objections import objections
from distq.visibility.report import summary
from distq.visibility.reservations import reservations
from distq.visibility.shares import sharing


class Explanation:
    """What ``explain`` returns."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields

    def to_dict(self) -> dict[str, Any]:
        """The result and each step's part in it, as JSON-ready data."""
        return dict(msgspec.to_builtins(self._fields))

    def __repr__(self) -> str:
        return f"<Explanation of {self._fields['key']}: {self._fields['state']}>"


def explain_objects(
    objects: Objects, key: str, now: datetime | None, settings: Settings | None
) -> Explanation:
    snapshot, moment = Snapshot(), epoch_millis(now)
    derivation = Derivation(manifests := read_input(objects, settings), Earlier())
    remark_on(manifests, derivation)
    for object_key, manifest in derivation.objects.items():
        snapshot.put(object_key, manifest.resource if manifest else None, moment)
    if record := derivation.records.get(key := key_among(key, manifests)):
        key = record.first_workload(key)
    for body in filter(None, map(implied_manifest, list(snapshot.members))):
        snapshot.put((gang := convert(KueuePodGroup, body)).key, gang, moment)
    snapshot.recount()
    return explain_in(snapshot, key, moment)


def explain_in(
    snapshot: Snapshot, key: str, now: int, *, has_workers: bool | None = None
) -> Explanation:
    return Explanation(explained(snapshot, key, now, has_workers))


def explained(
    snapshot: Snapshot, key: str, now: int, has_workers: bool | None, place: Place | None = None
) -> dict[str, Any]:
    """``has_workers`` is given for a partition, where work may wait just for want of a worker.
    ``place`` is given if the snapshot lacks some of the waiters.
    """
    load_entry_points()
    key = checked_key(key)
    if key in snapshot.undecodable:
        raise NotFound(f"{key} is set aside, as {snapshot.undecodable[key].message}")
    if key not in snapshot.workloads:
        raise NotFound(
            f"{key} is not a workload" if key in snapshot.resources else f"{key} not found"
        )
    if isinstance(pod := snapshot.workloads[key], Pod) and pod.part_of:
        raise NotFound(f"{key} is part of {pod.part_of}, which is admitted whole: explain that")
    if not snapshot.workloads[key].counts(snapshot.settings):
        raise NotFound(
            f"{key} has finished, is another scheduler's, or only follows those who require it"
        )

    states = States(snapshot, now, {})
    state, outcome, proposal, gang = dry_run(snapshot, key, now, states)
    wait = snapshot.ledger.allocation(key).wait
    lacks_worker = wait and wait.queue and state.state == "scheduled" and not snapshot.paused
    is_paused = snapshot.paused and state.reason == "NoRoom"  # Room alone would not start it.
    if lacks_worker or is_paused or (wait and wait.is_behind):
        state = states.of(key)
    is_held = outcome.destination is not None  # A job starts only when a worker releases it.
    if has_workers is not None and is_held and state.state == "scheduled":
        worker = (
            "no distq worker has got to it yet" if has_workers else "no distq worker is running"
        )
        cause = PAUSED if snapshot.paused else worker
        state = Decision("pending", "Queued", f"{state.clusters[0]} has room for it, but {cause}")
    is_stopped = snapshot.paused and not is_held and states.of(key).message == PAUSED
    if is_stopped or eviction_under_way(snapshot, key):
        state = states.of(key)
    waiting = None
    if state.state != "scheduled" and snapshot.is_schedulable(key):
        waited = states.waited(proposal.key)
        waiting = why_waiting(snapshot, state, proposal, gang, outcome.ranking, waited, now, place)
    throttles = {
        owner_of(c.account): {"verdict": c.verdict, **account_summary(snapshot, c.account, now)}
        for c in proposal.checks
        if snapshot.throttles.part(c.account) is None
    }
    workload = snapshot.workloads[key]
    optional = {
        "reservations": reservations(snapshot, outcome.ranking, now),
        "objections": objections(snapshot.profiles[workload.profile], outcome),
        "warnings": list(snapshot.profiles[workload.profile].ignored(workload)),
    }
    return {
        **without_cycle(key, state, workload.labels),
        "waiting": waiting,
        "unscheduled": outcome.decision.unscheduled,
        **_steps(outcome),
        **outcome.details,
        "throttles": throttles,
        "sharing": sharing(snapshot, key, proposal, now),
    } | {name: value for name, value in optional.items() if value}


def without_cycle(key: str, state: Decision, labels: dict[str, str]) -> dict[str, Any]:
    """The fields that every explanation has."""
    return {
        "version": 1,
        "key": key,
        **summary(state, labels),
        "waiting": None,
        "unscheduled": 0,
        "candidates": [],
        "feasible": [],
        "filters": {},
        "prioritizers": {},
        "scores": {},
        "groups": [],
        "requeueAfter": None,
        "throttles": {},
        "sharing": None,
    }


def _steps(outcome: Outcome) -> dict[str, Any]:
    if (ranking := outcome.ranking) is None:
        return {}
    table = ranking.table

    def names(bits: int) -> list[str]:
        return sorted(table.names_at(table.rows(bits)))

    def by_name(scores: Any, bits: int) -> dict[str, int]:
        shown = table.mask(bits)[ranking.rows]
        return dict(
            sorted(zip(table.names_at(ranking.rows[shown]), scores[shown].tolist(), strict=True))
        )

    filters, chain = {}, []
    for name, bits in ranking.filtered:
        chain.append(name)
        filters[",".join(chain)] = names(bits)
    prioritizers = {
        plugin.name: {
            "weight": plugin.weight,
            "scores": by_name(scores, plugin.covers(outcome.cycle) if plugin.covers else table.all),
        }
        for plugin, scores in ranking.scored
    }
    return {
        "candidates": names(ranking.candidates),
        "feasible": names(ranking.feasible),
        "filters": filters,
        "prioritizers": prioritizers,
        "scores": by_name(ranking.totals, table.all),
    }

"""The state of every workload and throttle."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import msgspec

from distq.admission.shadow import differences, differences_from_scratch, would_decide
from distq.admission.sharing.messages import some_of
from distq.admission.states import Failures, States
from distq.cache.snapshot import Snapshot
from distq.cache.undecodable import UNDECODABLE
from distq.model.decision import Decision
from distq.model.times import format_time
from distq.model.workload import Workload
from distq.profiles import warnings_about
from distq.text import shown_state
from distq.visibility.limits import throttle_summaries
from distq.visibility.query import Query
from distq.visibility.shares import share_summaries
from distq.visibility.unlimited import missed_by_limits
from distq.waiting.turns import next_tenants, tenants_waiting

_TENANTS_SHOWN = 10


class Report:
    """What ``simulate`` and ``status`` return."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON-ready data: ``version``, ``workloads`` and ``throttles``."""
        return dict(msgspec.to_builtins(self._fields))

    def __repr__(self) -> str:
        return f"<Report of {len(self._fields['workloads'])} workloads>"


def make_report(
    snapshot: Snapshot,
    now: int,
    failures: Failures,
    stale: Mapping[str, tuple[int | None, str]],
    of_bridges: Sequence[str],
    query: Query,
    not_due: Mapping[str, tuple[Decision, dict[str, str]]],
) -> Report:
    """``stale`` has since when and why, for each kind. ``of_bridges`` are further warnings.

    ``not_due`` has the state and the labels of the tasks that the snapshot lacks, and that pass
    all but the filters on states.
    """
    states = States(snapshot, now, failures)
    tried = would_decide(snapshot, now) if snapshot.shadow else {}
    workloads, exact, shown = {}, query.states(), query.states(as_shown=True)
    keys = query.keys_among(snapshot, listed_keys(snapshot))
    listed = (
        (key, (tried.get(key) or listed_state(snapshot, states, key), _labels(snapshot, key)))
        for key in keys
    )
    for key, (state, labels) in chain(not_due.items(), listed):
        if state.state in exact and shown_state(key, state.state, state.reason) in shown:
            workloads[key] = summary(state, labels)
    throttles = throttle_summaries(snapshot, now)
    if query.namespace:  # Other namespaces cannot bear on these workloads.
        own = "ClusterThrottle/", f"Throttle/{query.namespace}/"
        throttles = {key: each for key, each in throttles.items() if key.startswith(own)}
    fields = {"version": 1, "workloads": dict(sorted(workloads.items())), "throttles": throttles}
    if snapshot.shares.by_key:
        fields["shares"] = share_summaries(snapshot)
    known = (snapshot.workloads[key] for key in workloads if key in snapshot.workloads)
    if unlimited := missed_by_limits(snapshot, known):
        fields["unlimited"] = unlimited
    if snapshot.has_turns:
        turns = next_tenants(snapshot, now, _TENANTS_SHOWN)
        fields["turns"] = {"next": turns, "tenants": tenants_waiting(snapshot, now)}
    if warnings := [*warnings_about(snapshot.resources.values()), *_ignored(snapshot), *of_bridges]:
        fields["warnings"] = warnings
    if snapshot.shadow:
        fields["differences"] = differences(snapshot, tried)
        fields["differencesFromScratch"] = differences_from_scratch(snapshot, now)
    if stale:
        fields["stale"] = {
            kind: {"since": since and format_time(since), "error": error}
            for kind, (since, error) in stale.items()
        }
    if snapshot.undecodable:
        fields["undecodable"] = {
            key: row.message for key, row in sorted(snapshot.undecodable.items())
        }
    return Report(fields)


def _labels(snapshot: Snapshot, key: str) -> dict[str, str]:
    return snapshot.workloads[key].labels if key in snapshot.workloads else {}


def is_listed(snapshot: Snapshot, key: str) -> bool:
    if (row := snapshot.undecodable.get(key)) is not None:
        return row.is_a(Workload)
    return key in snapshot.workloads and snapshot.workloads[key].counts(snapshot.settings)


def listed_keys(snapshot: Snapshot) -> list[str]:
    return [key for key in (*snapshot.workloads, *snapshot.undecodable) if is_listed(snapshot, key)]


def listed_state(snapshot: Snapshot, states: States, key: str) -> Decision:
    if (row := snapshot.undecodable.get(key)) is not None:
        return Decision("misconfigured", UNDECODABLE, row.message)
    return states.of(key)


def _ignored(snapshot: Snapshot) -> Iterator[str]:
    keys: dict[str, list[str]] = {}
    for key, workload in snapshot.workloads.items():
        for warning in snapshot.profiles[workload.profile].ignored(workload):
            if workload.counts(snapshot.settings):
                keys.setdefault(warning, []).append(key)
    return (f"{some_of(sorted(some))}: {warning}" for warning, some in sorted(keys.items()))


def summary(decision: Decision, labels: dict[str, str]) -> dict[str, Any]:
    return {
        "state": decision.state,
        "clusters": decision.shown_clusters,
        "replicas": dict(decision.replicas),
        "reason": decision.reason,
        "message": decision.message,
        "labels": labels,
    }

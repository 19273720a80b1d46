"""The state of every workload and throttle."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

from distq.admission.shadow import differences, would_decide
from distq.admission.states import Failures, States
from distq.admission.turns import next_tenants, tenants_waiting
from distq.cache.snapshot import Snapshot
from distq.cache.undecodable import UNDECODABLE
from distq.model.decision import Decision
from distq.model.workload import Workload
from distq.profiles import warnings_about
from distq.visibility.limits import throttle_summaries
from distq.visibility.shares import share_summaries

_TENANTS_SHOWN = 10


class Report:
    """What ``simulate`` and ``status`` return."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON-ready data: ``version``, ``workloads`` and ``throttles``."""
        return deepcopy(self._fields)

    def __repr__(self) -> str:
        return f"<Report of {len(self._fields['workloads'])} workloads>"


def make_report(snapshot: Snapshot, now: int, failures: Failures) -> Report:
    states = States(snapshot, now, failures)
    tried = would_decide(snapshot, now) if snapshot.shadow else {}
    workloads = {
        key: summary(tried.get(key) or states.of(key))
        for key, workload in snapshot.workloads.items()
        if workload.counts(snapshot.settings)
    }
    throttles = throttle_summaries(snapshot, now)
    for key, row in snapshot.undecodable.items():
        if row.kind is not None and issubclass(row.kind, Workload):
            workloads[key] = summary(Decision("misconfigured", UNDECODABLE, row.message))
    fields = {"version": 1, "workloads": dict(sorted(workloads.items())), "throttles": throttles}
    if snapshot.shares.by_key:
        fields["shares"] = share_summaries(snapshot)
    if snapshot.has_turns:
        turns = next_tenants(snapshot, now, _TENANTS_SHOWN)
        fields["turns"] = {"next": turns, "tenants": tenants_waiting(snapshot, now)}
    if warnings := warnings_about(snapshot.resources.values()):
        fields["warnings"] = warnings
    if snapshot.shadow:
        fields["differences"] = differences(snapshot, tried)
    if snapshot.undecodable:
        fields["undecodable"] = {
            key: row.message for key, row in sorted(snapshot.undecodable.items())
        }
    return Report(fields)


def summary(decision: Decision) -> dict[str, Any]:
    return {
        "state": decision.state,
        "clusters": list(decision.clusters),
        "replicas": dict(decision.replicas),
        "reason": decision.reason,
        "message": decision.message,
    }

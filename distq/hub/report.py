"""The state of every workload and throttle."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

from distq.hub.shadow import differences, would_decide
from distq.hub.snapshot import Snapshot
from distq.hub.states import States, Troubles
from distq.model.decision import Decision
from distq.model.quantity import format_amounts


class Report:
    """What ``simulate`` and ``status`` return."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON-ready data: ``version``, ``workloads`` and ``throttles``."""
        return deepcopy(self._fields)

    def __repr__(self) -> str:
        return f"<Report of {len(self._fields['workloads'])} workloads>"


def make_report(snapshot: Snapshot, now: int, troubles: Troubles) -> Report:
    states = States(snapshot, now, troubles)
    tried = would_decide(snapshot, now) if snapshot.shadow else {}
    workloads = {
        key: summary(tried.get(key) or states.of(key))
        for key, workload in sorted(snapshot.workloads.items())
        if workload.counts(snapshot.settings)
    }
    throttles = {
        key: throttle_summary(snapshot, key, now)
        for key, throttle in sorted(snapshot.throttles.by_key.items())
        if throttle.spec.throttler_name == snapshot.settings.throttler_name
    }
    fields = {"version": 1, "workloads": workloads, "throttles": throttles}
    return Report(
        fields | {"differences": differences(snapshot, now, tried)} if snapshot.shadow else fields
    )


def summary(decision: Decision) -> dict[str, Any]:
    return {
        "state": decision.state,
        "clusters": list(decision.clusters),
        "replicas": dict(decision.replicas),
        "reason": decision.reason,
        "message": decision.message,
    }


def throttle_summary(snapshot: Snapshot, key: str, now: int) -> dict[str, Any]:
    return {
        "used": format_amounts(snapshot.ledger.used.get(key, {})),
        "threshold": format_amounts(snapshot.throttles.limits(key, now)),
    }

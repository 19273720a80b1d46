"""The state of every workload and throttle."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from msgspec.structs import replace

from distq.hub.planning import check, refusals, throttled
from distq.hub.snapshot import Snapshot
from distq.model.decision import Decision
from distq.model.quantity import add_amounts, format_amounts

Troubles = Mapping[str, tuple[str, str]]
"""A reason and a message for each key whose last cycle crashed."""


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
    workloads = {
        key: summary(current_state(snapshot, key, now, troubles))
        for key, workload in sorted(snapshot.workloads.items())
        if workload.counts(snapshot.settings)
    }
    throttles = {
        key: throttle_summary(snapshot, key, now)
        for key, throttle in sorted(snapshot.throttles.by_key.items())
        if throttle.spec.throttler_name == snapshot.settings.throttler_name
    }
    return Report({"version": 1, "workloads": workloads, "throttles": throttles})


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


def current_state(snapshot: Snapshot, key: str, now: int, troubles: Troubles) -> Decision:
    """A waiter's reason is worked out here and not stored, so that its figures are today's."""
    workload, standing = snapshot.workloads[key], snapshot.standing(key)
    claim = snapshot.ledger.claim(key)
    if workload.running:
        return standing
    if workload.paused:
        state = "scheduled" if standing.clusters and standing.state == "pending" else standing.state
        return replace(standing, state=state, reason=workload.paused, message="it is left as it is")
    if key in troubles:
        reason, message = troubles[key]
        return replace(standing, state="pending", reason=reason, message=message)
    if claim.wait is not None:
        checks = []
        for throttle, more in claim.wait.ask.items():
            add_amounts(wanted := dict(more), claim.held.get(throttle, {}))
            checks.append(check(snapshot, key, throttle, wanted, now))
        return throttled(standing, refusals(sorted(checks)))
    if standing.state == "pending":
        return replace(standing, reason="Queued", message="no worker has tried it yet")
    return standing

"""A throttle's status, in kube-throttler's own form."""

from __future__ import annotations

from distq.admission.states import States
from distq.bridges.kubernetes.protocol import Object
from distq.bridges.kubernetes.writers.context import SyncContext, Write
from distq.cache.snapshot import Snapshot
from distq.model.quantity import PODS, UNIT, Amounts, format_amounts
from distq.model.throttle import Throttle
from distq.model.times import format_time, parse_time


def prepare(context: SyncContext, snapshot: Snapshot, states: States) -> Write | None:
    throttle = snapshot.throttles.by_key[context.key]
    is_foreign = throttle.spec.throttler_name != snapshot.settings.throttler_name
    if is_foreign or snapshot.throttles.is_pause(context.key):  # A pause is only in Redis.
        return None
    used, limits = (
        snapshot.ledger.used.get(context.key, {}),
        snapshot.throttles.limits(context.key, context.now),
    )
    full = {name: name in used and used[name] >= limit for name, limit in limits.items()}
    throttled: Object = {"resourceCounts": {"pod": full.pop(PODS, False)}}
    if full:
        throttled["resourceRequests"] = full
    calculated: Object = {"threshold": _encoded(limits)}
    if messages := _unreadable(throttle):
        calculated["messages"] = messages
    old = dict(context.body.get("status", {}).get("calculatedThreshold", {}))
    at = old.pop("calculatedAt", None)
    calculated["calculatedAt"] = at if at and old == calculated else format_time(context.now)
    status = {"used": _encoded(used), "throttled": throttled, "calculatedThreshold": calculated}
    return lambda: context.set_status(context.body, status)


def _encoded(amounts: Amounts) -> Object:
    encoded: Object = {"resourceCounts": {"pod": amounts[PODS] // UNIT}} if PODS in amounts else {}
    if requests := {name: amount for name, amount in amounts.items() if name != PODS}:
        encoded["resourceRequests"] = format_amounts(requests)
    return encoded


def _unreadable(throttle: Throttle) -> list[str]:
    messages = []
    for index, override in enumerate(throttle.spec.temporary_threshold_overrides):
        for field, text in (("Begin", override.begin), ("End", override.end)):
            try:
                parse_time(text or "2000-01-01T00:00:00Z")
            except ValueError as error:
                messages.append(f"index {index}: Failed to parse {field}: {error}")
                break
    return messages

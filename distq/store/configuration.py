"""What a change to configuration means for the ledger."""

from __future__ import annotations

from typing import Any

from distq.clock import millis
from distq.model.quantity import excess
from distq.model.resource import Cluster, Policy, Resource, Seed
from distq.model.settings import Settings, StoredSettings
from distq.model.throttle import Namespace, Throttle
from distq.store.codec import spell_amounts, spell_limits

Entry = dict[str, Any]
"""One entry of ``write.lua``'s request, but with the object's bytes in place of its number."""


def consequences(key: str, old: Resource | None, new: Resource | None) -> Entry:
    entry: Entry = {}
    for field, resource in (("ungroup", old), ("group", new)):
        if isinstance(resource, Policy | Seed):
            entry[field] = f"{resource.owner if isinstance(resource, Seed) else 'policy'} {key}"
    match new or old:
        case Throttle() as throttle:
            same = new and isinstance(old, Throttle) and old.selects_like(throttle)
            entry |= {
                "limits": spell_limits(throttle.schedule()) if new else "",
                "recount": not same,
            }
        case Cluster() as cluster if new:
            entry |= _resized(old if isinstance(old, Cluster) else None, cluster)
        case Cluster():
            entry["limits"] = ""
        case StoredSettings() as stored:
            entry |= {"settings": _for_lua(stored.settings if new else Settings()), "recount": True}
        case Namespace():
            labels = [resource.labels if resource else {} for resource in (old, new)]
            entry["recount"] = labels[0] != labels[1]
    return entry


def _resized(old: Cluster | None, new: Cluster) -> Entry:
    before, after = old.capacity() if old else {}, new.capacity()
    usage, usage_before = new.reported_usage(), old.reported_usage() if old else None
    if old is not None and before == after and usage == usage_before:
        return {}
    entry: Entry = {
        "limits": spell_limits([(0, after)]) if after else "",
        "roomier": old is None or bool(excess(after, before) or before.keys() - after.keys()),
    }
    if usage is not None and usage_before is not None:
        entry["grown"] = spell_amounts(excess(usage, usage_before))
    return entry


def _for_lua(settings: Settings) -> dict[str, str]:
    return {
        "on_equal": "1" if settings.throttled_on_equal else "0",
        "require_throttle": "1" if settings.require_throttle else "0",
        "keep_room_after": str(millis(settings.keep_room_after)),
        "status_lag": str(millis(settings.status_lag)),
    }

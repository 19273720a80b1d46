"""A cluster as CEL sees it: after a trip through upstream's Go type."""

from __future__ import annotations

from typing import Any

import msgspec

from distq.model.quantity import Quantity, canonical
from distq.model.times import format_time
from distq.profiles.ocm.api import GROUP, ManagedCluster


def document(cluster: ManagedCluster) -> dict[str, Any]:
    """Empty lists and maps are absent, and the structs that Go never omits are there."""
    fields = msgspec.to_builtins(cluster, enc_hook=_scalar)
    spec = {"hubAcceptsClient": False} | fields.get("spec", {})
    status = {"version": {}} | fields.get("status", {})
    typed = {"apiVersion": f"{GROUP}/v1", "kind": cluster.kind}
    return dict(_with_lists(typed | fields | {"spec": spec, "status": status}))


def _scalar(value: Any) -> str:
    return canonical(value) if isinstance(value, Quantity) else format_time(value)


def _with_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_lists(item) for key, item in value.items()}
    return [_with_lists(item) for item in value] if isinstance(value, list | tuple) else value

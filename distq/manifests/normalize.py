"""Bring a manifest to the plain JSON that an API server would store."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from datetime import UTC, date, datetime
from typing import Any

_TEXT_MAPS = ("labels", "annotations", "matchLabels")
_LONGEST_KEY = 1024
DEEPEST = 100
_MOST_VALUES = 2_000_000


def normalize(manifest: Mapping[Any, Any]) -> dict[str, Any]:
    """A copy without nulls, with text for keys and times. Raises ValueError."""
    budget = _MOST_VALUES

    def copy(value: Any, depth: int, field: str) -> Any:
        nonlocal budget
        is_map = type(value) is dict
        if not is_map and type(value) is not list:
            if type(value) is int:
                return _scalar(value, field)
            if isinstance(value, str):
                return value if value.isascii() else value.encode().decode()
            if not isinstance(value, Mapping | list | tuple):
                return _scalar(value, field)
            is_map = isinstance(value, Mapping)
        budget -= len(value)
        depth += 1
        if depth > DEEPEST + 1:
            raise ValueError(f"it is nested more than {DEEPEST} deep")
        if budget < 0:
            raise ValueError(f"it has more than {_MOST_VALUES:,} values")
        # Most values are plain text, and a call for each would take most of the time.
        if not is_map:
            items = []
            for item in value:
                items.append(
                    item if type(item) is str and item.isascii() else copy(item, depth, field)
                )
            return items
        result = {}
        for key, item in value.items():
            if type(key) is not str or not key.isascii():
                key = copy(key, depth, field) if isinstance(key, str) else _key(key, field)
            if len(key) > _LONGEST_KEY:
                raise ValueError(f"{field}: a key is longer than {_LONGEST_KEY:,} characters")
            if type(item) is str and item.isascii():
                result[key] = item
            elif item is not None:
                result[key] = copy(item, depth, key)
            elif field in _TEXT_MAPS:  # `canary:` is a label with an empty value.
                result[key] = ""
        return result

    return dict(copy(manifest, 0, ""))


def _key(key: Any, field: str) -> str:
    value = _scalar(key, field)
    return value if isinstance(value, str) else json.dumps(value)


def _scalar(value: Any, field: str) -> Any:
    if isinstance(value, float) and math.isfinite(value):
        value = int(value) if value.is_integer() else value
    if isinstance(value, int):
        return value if -(2**63) <= value < 2**64 else str(value)
    if value is None or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, datetime):
        return (value if value.tzinfo else value.replace(tzinfo=UTC)).isoformat()
    if isinstance(value, date):
        return value.isoformat()
    raise ValueError(f"{field}: {value!r} cannot be written as JSON")

"""Which fields of a manifest distq reads."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any, get_args, get_type_hints

from distq.model.resource import Shape


def only_read(value: Any, shape: type[Shape] | None) -> Any:
    """A copy without the fields that the shape does not name."""
    if shape is None or not isinstance(value, dict | list):
        return value
    if isinstance(value, list):
        return [only_read(element, shape) for element in value]
    fields = fields_of(shape)
    return {name: only_read(item, fields[name]) for name, item in value.items() if name in fields}


@cache
def fields_of(shape: type[Shape]) -> dict[str, type[Shape] | None]:
    """Each field's name in a manifest, and the shape of it or of its elements."""
    hints, names = (
        get_type_hints(shape),
        zip(shape.__struct_fields__, shape.__struct_encode_fields__, strict=True),
    )
    return {encoded: _shape_in(hints[name]) for name, encoded in names}


def _shape_in(hint: Any) -> type[Shape] | None:
    if getattr(hint, "__origin__", None) is dict:
        return None
    options: Iterable[Any] = get_args(hint) or [hint]
    return next((o for o in options if isinstance(o, type) and issubclass(o, Shape)), None)

"""How large the value of a part of an expression may be."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

ELEMENT = 10
"""An element of a list or map counts as so many characters."""


class Size:
    def __init__(self, length: float = 0, element: Size | None = None) -> None:
        """``length`` is in characters or elements. A map's keys and values are its elements."""
        self.length, self._element = length, element

    @property
    def element(self) -> Size:
        return self._element or SCALAR

    @property
    def has_elements(self) -> bool:
        return self._element is not None

    @cached_property
    def weight(self) -> float:
        """The characters that it takes to go through all of it."""
        return self.length * (ELEMENT + self.element.weight if self.has_elements else 1)

    def at(self, key: Size) -> Size:
        return self.element


class Known(Size):
    """A value that is one of a known few, from the expression's text or from the cluster."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = values
        self.length = max((len(v) for v in values if isinstance(v, _SIZED)), default=0)

    @cached_property
    def element(self) -> Size:
        inside = [each for value in self.values for each in _inside(value)]
        return Known(inside) if inside else SCALAR

    @property
    def has_elements(self) -> bool:
        return any(isinstance(value, dict | list) for value in self.values)

    @cached_property
    def weight(self) -> float:
        return max(map(_weight, self.values), default=0)

    def at(self, key: Size) -> Size:
        match key:
            case Known(values=[str(name)]):
                return Known([v[name] for v in self.values if isinstance(v, dict) and name in v])
        return self.element


SCALAR = Size()
_SIZED = (str, bytes, list, dict)


def any_of(sizes: Sequence[Size]) -> Size:
    sizes = list({id(size): size for size in sizes if size.length}.values())
    if len(sizes) < 2:
        return sizes[0] if sizes else SCALAR
    if len(known := [size for size in sizes if isinstance(size, Known)]) == len(sizes):
        return Known(list({id(v): v for size in known for v in size.values}.values()))
    elements = [size.element for size in sizes if size.has_elements]
    return Size(max(size.length for size in sizes), any_of(elements) if elements else None)


def _inside(value: Any) -> Sequence[Any]:
    if isinstance(value, dict):
        return [*value, *value.values()]
    return value if isinstance(value, list) else ()


def _weight(value: Any) -> int:
    if isinstance(value, str | bytes):
        return len(value)
    return sum(ELEMENT + _weight(each) for each in _inside(value))

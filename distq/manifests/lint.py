"""Likely mistakes in a manifest that is otherwise fine. They may be meant, so they only warn."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from distq.manifests.kinds import KINDS
from distq.manifests.shapes import fields_of
from distq.model.resource import Resource, Shape
from distq.model.throttle import OPTIONS, Throttle


def lint(body: dict[str, Any], resource: Resource | None) -> Iterator[str]:
    if resource is None:
        yield from _misspelt_kind(body["apiVersion"].rpartition("/")[0], body["kind"])
        return
    yield from _misspelt_fields(body, type(resource), "")
    if resource.problem:
        yield resource.problem
    if isinstance(resource, Throttle):
        yield from _unknown_options(resource)
        yield from _overrides(resource)


def _misspelt_kind(group: str, name: str) -> Iterator[str]:
    for kind in KINDS:
        right_group = group == kind.group
        if (right_group and _is_close(name, kind.kind)) or (
            name == kind.kind and kind.group and (not group or _is_close(group, kind.group))
        ):
            yield f"it is skipped. Did you mean {kind.kind}, of the group {kind.group or 'core'}?"
            return


def _misspelt_fields(value: dict[str, Any], shape: type[Shape], path: str) -> Iterator[str]:
    fields = fields_of(shape)
    for name, item in value.items():
        if name not in fields:
            if meant := _closest(name, shape):
                yield f"{path}{name} is ignored. Did you mean {meant}?"
        elif (inner := fields[name]) is not None and isinstance(item, dict):
            yield from _misspelt_fields(item, inner, f"{path}{name}.")
        elif inner is not None and isinstance(item, list):
            for index, element in enumerate(item):
                yield from _misspelt_fields(element, inner, f"{path}{name}[{index}].")


@lru_cache(maxsize=4096)
def _closest(name: str, shape: type[Shape]) -> str | None:
    return next((field for field in fields_of(shape) if _is_close(name, field)), None)


def _is_close(typed: str, real: str) -> bool:
    """Within one edit (two for a long name), apart from case, dashes and underscores."""
    typed, real = (text.lower().replace("_", "").replace("-", "") for text in (typed, real))
    return _within(typed, real, 1 if len(real) < 10 else 2)


def _within(a: str, b: str, edits: int) -> bool:
    while a and b and a[0] == b[0]:
        a, b = a[1:], b[1:]
    if a == b or not edits or abs(len(a) - len(b)) > edits:
        return a == b
    rests = [(a[1:], b), (a, b[1:]), (a[1:], b[1:])]
    if a[:2] == b[1::-1]:
        rests.append((a[2:], b[2:]))
    return any(_within(x, y, edits - 1) for x, y in rests)


def _unknown_options(throttle: Throttle) -> Iterator[str]:
    for name in throttle.annotations:
        if name.lower().startswith("distq") and name not in OPTIONS:
            yield f"the annotation {name} is ignored. A throttle may have {', '.join(OPTIONS)}"


def _overrides(throttle: Throttle) -> Iterator[str]:
    base = throttle.spec.threshold.limits()
    for index, override in enumerate(throttle.spec.temporary_threshold_overrides):
        field = f"spec.temporaryThresholdOverrides[{index}]"
        try:
            override.span()
        except ValueError as error:
            yield f"{field} is ignored: {error}"
        else:
            if dropped := sorted(base.keys() - override.threshold.limits().keys()):
                lifted = ", ".join(dropped)
                yield f"{field} replaces the whole threshold, so it lifts the limit on {lifted}"

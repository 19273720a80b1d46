"""Likely mistakes in a manifest that is otherwise fine. They may be meant, so they only warn."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

from distq.manifests.harmless import harmless_fields
from distq.manifests.kinds import KINDS
from distq.manifests.shapes import fields_of
from distq.model.resource import Resource, Shape
from distq.model.selector import Selector
from distq.model.share import KueuePolicy
from distq.model.spelling import within
from distq.model.throttle import LABEL_SYNTAX, OPTIONS, Throttle

_UNSET: tuple[object, ...] = (None, False, "", [], {})
"""What a server fills in for a field that is not used."""


def lint(body: dict[str, Any], resource: Resource | None) -> Iterator[str]:
    if resource is None:
        yield from _misspelt_kind(body["apiVersion"].rpartition("/")[0], body["kind"])
        return
    if resource.problem:
        yield resource.problem
    if isinstance(resource, KueuePolicy) and (field := resource.unsupported):
        yield f"distq does not implement {field}, so no work that it bears on is admitted"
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


def ignored_fields(value: Any, shape: type[Shape], path: str = "") -> Iterator[str]:
    """A status is full of fields that mean nothing here, so there only a likely slip counts."""
    if not isinstance(value, dict) or _is_all_known(value, shape):
        return
    fields = fields_of(shape)
    for name, item in value.items():
        if (inner := fields.get(name)) is None:
            if name in fields or name in harmless_fields(shape):
                continue
            if meant := _closest(name, shape):
                yield f"{path}{name} is ignored. Did you mean {meant}?"
            elif home := _home(name, shape):
                yield f"{path}{name} is ignored. Should it be under {home}?"
            elif item not in _UNSET and not path.startswith("status."):
                yield f"{path}{name} is ignored, as distq does not know or implement it"
        elif isinstance(item, list):
            for index, element in enumerate(item):
                yield from ignored_fields(element, inner, f"{path}{name}[{index}].")
        else:
            yield from ignored_fields(item, inner, f"{path}{name}.")


def _is_all_known(value: dict[str, Any], shape: type[Shape]) -> bool:
    """The usual case, which needs no paths."""
    left: list[tuple[Any, type[Shape]]] = [(value, shape)]
    for item, its_shape in left:  # The list grows meanwhile.
        known, inner = _known(its_shape)
        for each in item if type(item) is list else (item,):
            if type(each) is not dict or not known.issuperset(each):
                return False
            for name in inner:
                if name in each:
                    left.append((each[name], inner[name]))
    return True


@cache
def _known(shape: type[Shape]) -> tuple[frozenset[str], dict[str, type[Shape]]]:
    """The names that draw no warning, and those among them that have shapes of their own."""
    fields = fields_of(shape)
    return harmless_fields(shape).union(fields), {n: s for n, s in fields.items() if s is not None}


def _home(name: str, shape: type[Shape]) -> str | None:
    """The field that it belongs in, if it is indented one level too little."""
    inner = {field: each for field, each in fields_of(shape).items() if each is not None}
    homes = (field for field, each in inner.items() if name in fields_of(each))
    return "matchLabels" if shape is Selector else next(homes, None)


@lru_cache(maxsize=4096)
def _closest(name: str, shape: type[Shape]) -> str | None:
    return next((field for field in fields_of(shape) if _is_close(name, field)), None)


def _is_close(typed: str, real: str) -> bool:
    """Within one edit (two for a long name), apart from case, dashes and underscores."""
    typed, real = (text.lower().replace("_", "").replace("-", "") for text in (typed, real))
    return within(typed, real, 1 if len(real) < 10 else 2)


def _unknown_options(throttle: Throttle) -> Iterator[str]:
    known = *OPTIONS, LABEL_SYNTAX
    for name in throttle.annotations:
        if name.lower().startswith("distq") and name not in known:
            yield f"the annotation {name} is ignored. A throttle may have {', '.join(known)}"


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

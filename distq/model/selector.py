"""Kubernetes label selectors."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from sys import intern

from msgspec.structs import force_setattr

from distq.model.resource import Shape

_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_KEY = re.compile(rf"((?=[^/]{{1,253}}/){DNS_LABEL}(\.{DNS_LABEL})*/)?{_NAME}")
_VALUE = re.compile(f"({_NAME})?")


@lru_cache(maxsize=16384)
def _shared(key: str, operator: str, values: tuple[str, ...]) -> tuple[str, str, tuple[str, ...]]:
    """Most requirements have many equals, and their texts would be a quarter of a placement."""
    return intern(key), intern(operator), tuple(map(intern, values))


class Requirement(Shape, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        key, operator, values = _shared(self.key, self.operator, self.values)
        force_setattr(self, "key", key)
        force_setattr(self, "operator", operator)
        force_setattr(self, "values", values)

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))

    def text(self) -> str:
        key, *values = (
            word if is_label_key(word) else json.dumps(word, ensure_ascii=False)
            for word in (self.key, *self.values)
        )
        if not values:
            return key if self.operator == "Exists" else f"!{key}"
        if len(values) == 1:
            return f"{key}{'=' if self.operator == 'In' else '!='}{values[0]}"
        return f"{key} {self.operator.lower()} ({', '.join(values)})"


class Selector(Shape, frozen=True):
    """Everything in it must hold, so an empty one matches all. Ask ``problem`` first."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def problem(self) -> str | None:
        """Why Kubernetes would refuse to evaluate this selector, if it would."""
        for key, value in self.match_labels.items():
            if problem := requirement_problem(key, "In", (value,)):
                return problem
        for requirement in self.match_expressions:
            if problem := requirement_problem(
                requirement.key, requirement.operator, requirement.values
            ):
                return problem
        return None

    def text(self) -> str:
        """As kubectl takes it, with double quotes where they are needed."""
        return ",".join(each.text() for each in self.requirements())

    def requirements(self) -> list[Requirement]:
        parts = [Requirement(key, "In", (value,)) for key, value in self.match_labels.items()]
        return [*parts, *self.match_expressions]

    def label_keys(self) -> list[str]:
        return [*self.match_labels, *[requirement.key for requirement in self.match_expressions]]

    def matches(self, labels: Mapping[str, str]) -> bool:
        for requirement in self.match_expressions:
            if not requirement.matches(labels):
                return False
        return self.match_labels.items() <= labels.items()


class TextSelector(Selector, frozen=True):
    """For distq's own work, whose labels may be any text."""

    def problem(self) -> str | None:
        problems = (_operator_problem(r.key, r.operator, r.values) for r in self.match_expressions)
        return next(filter(None, problems), None)


def is_label_key(text: str) -> bool:
    return bool(_KEY.fullmatch(text))


def is_label_value(text: str) -> bool:
    return bool(_VALUE.fullmatch(text))


def _operator_problem(key: str, operator: str, values: tuple[str, ...]) -> str | None:
    if operator not in ("In", "NotIn", "Exists", "DoesNotExist"):
        return f"{operator!r} is not a selector operator: use In, NotIn, Exists or DoesNotExist"
    if bool(values) != (operator in ("In", "NotIn")):
        return f"{operator} on {key!r} {'takes no' if values else 'needs'} values"
    return None


@lru_cache(maxsize=16384)
def requirement_problem(key: str, operator: str, values: tuple[str, ...]) -> str | None:
    if problem := _operator_problem(key, operator, values):
        return problem
    if not is_label_key(key):
        return f"{key!r} is not a valid label key"
    invalid = (value for value in values if not is_label_value(value))
    return next((f"{value!r} is not a valid label value" for value in invalid), None)


def parse_label_key(text: object) -> str:
    if not isinstance(text, str) or not is_label_key(text.strip()):
        raise ValueError(f"{text!r:.60} is not the key of a label, such as customer")
    return text.strip()

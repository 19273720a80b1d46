"""What ``distq={...}`` may say of a task, and the spec that comes of it."""

from __future__ import annotations

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import msgspec
from celery.utils.time import rate as per_second

from distq.errors import InputError
from distq.model.labels import as_text
from distq.model.quantity import parse_cost
from distq.model.share import QUEUE_LABEL
from distq.model.spelling import did_you_mean
from distq.tasks.vetting import debouncing

TASK_LABEL = "distq/task"
RATE_LABEL = "distq/rate-limit-"
"""It ends in a rate, and its value is the task's name."""

_NAMES = "labels", "requests", "priority", "share", "preemptible", "tolerations"
_NAMES_WITH_DEBOUNCE = *_NAMES, "debounce", "max_delay"


class Options(msgspec.Struct, omit_defaults=True, frozen=True):
    """It travels in a message's header, so that a worker can do what its producer could not."""

    id: str = ""
    """That of the task which these are for. A child may have been given its parent's headers."""
    inherited: dict[str, str] = {}
    labels: dict[str, str] = {}
    requests: dict[str, str] = {}
    priority: int | None = None
    share: str | None = None
    preemptible: bool | None = None
    tolerations: list[dict[str, Any]] | None = None
    debounce: tuple[int, int] | None = None
    is_exempt: bool | None = None
    is_partial: bool = False
    """Its producer did not know the task, and so the task's own options are yet to be added."""

    def over(self, lower: Options) -> Options:
        own = {name: value for name in _REPLACED if (value := getattr(self, name)) is not None}
        own |= {name: getattr(lower, name) | getattr(self, name) for name in _MERGED}
        return msgspec.structs.replace(lower, **own)

    @property
    def all_labels(self) -> dict[str, str]:
        return self.inherited | self.labels

    def spec(self, name: str, queue: str, uid: str, default_priority: int) -> dict[str, Any]:
        """As ``Job.task_spec`` gives it."""
        share = {QUEUE_LABEL: self.share} if self.share else {}
        spec = {
            "labels": self.all_labels | share | {TASK_LABEL: name},
            "requests": self.requests,
            "priority": default_priority if self.priority is None else self.priority,
            "preemptible": self.preemptible,
            "tolerations": self.tolerations,
        }
        return {"queue": queue, "uid": uid} | {k: value for k, value in spec.items() if value}

    def to_header(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def from_header(cls, header: str | None, task_id: str) -> Options:
        options = _decode(header) if header else NONE
        return options if options.id == task_id else NONE


NONE = Options()
_MERGED = "inherited", "labels", "requests"
_REPLACED = "priority", "share", "preemptible", "tolerations", "debounce", "is_exempt"
_decode = msgspec.json.Decoder(Options).decode


def parse_options(given: object, name: str) -> Options:
    if given is None or isinstance(given, bool):
        return NONE if given is None else Options(is_exempt=not given)
    if not isinstance(given, Mapping):
        raise InputError(f'{name}: distq is a dict, such as {{"priority": 1}}, not {given!r:.60}')
    for unknown in given.keys() - _NAMES_WITH_DEBOUNCE:
        raise InputError(
            f"{name}: distq is a dict of {', '.join(_NAMES_WITH_DEBOUNCE)}, and not of {unknown}"
            + did_you_mean(str(unknown), _NAMES_WITH_DEBOUNCE)
        )
    fields = {field: given[field] for field in _NAMES if given.get(field) is not None}
    fields["labels"] = as_text(fields.get("labels"))
    fields["requests"] = {r: str(n) for r, n in parse_cost(fields.get("requests", {})).items()}
    if isinstance(tolerations := fields.get("tolerations"), list | tuple):
        fields["tolerations"] = [
            {"key": t, "operator": "Exists"} if isinstance(t, str) else t for t in tolerations
        ]
    if given.get("debounce") is not None or given.get("max_delay") is not None:
        fields["debounce"] = debouncing(name, given.get("debounce"), given.get("max_delay"))
    try:
        return msgspec.convert(fields | {"is_exempt": False}, Options)
    except msgspec.ValidationError as error:
        raise InputError(f"{name}: distq: {error}") from None


def global_rate(rate_limit: str | float | None) -> str | None:
    """Celery spreads a rate's starts evenly, so this has the shortest interval that is exact."""
    rate = Fraction(per_second(rate_limit)).limit_denominator(10**6)
    return f"{rate.numerator}/{rate.denominator}s" if rate else None

"""Where a workload's priority comes from."""

from __future__ import annotations

import re
from typing import ClassVar

from distq.model.decision import Misconfigured
from distq.model.resource import Int32, Policy
from distq.model.share import PRIORITY_LABEL, WorkloadPriorityClass
from distq.model.workload import Workload

PRIORITY_ANNOTATION = "distq/priority"

_INTEGER = re.compile(r"[+-]?[0-9]{1,10}")
_SYSTEM_CLASSES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


class PriorityClass(Policy, frozen=True):
    group: ClassVar[str] = "scheduling.k8s.io"
    kind: ClassVar[str] = "PriorityClass"

    value: Int32 = 0
    global_default: bool = False


def priority_source(workload: Workload) -> int | str:
    """A workload's priority, or the name of the class that gives it ("" for the default class).

    The kind's own field comes first, else its class, else the annotation, else the default class.
    API servers fill the own field with zero, so a zero gives way to the annotation.
    A WorkloadPriorityClass comes before all these, and is named by its key.
    """
    if PRIORITY_LABEL in workload.metadata.labels and workload.has_share:
        return f"{WorkloadPriorityClass.kind}/{workload.labels[PRIORITY_LABEL]}"
    own, class_name = workload.own_priority, workload.priority_class
    if own or (own is not None and class_name):
        return own
    if class_name:
        return class_name
    if text := workload.metadata.annotations.get(PRIORITY_ANNOTATION, "").strip():
        return int(text) if _INTEGER.fullmatch(text) and -(2**31) <= int(text) < 2**31 else text
    return "" if own is None and class_name is not None else 0


class Priorities:
    def __init__(self) -> None:
        self._values = dict(_SYSTEM_CLASSES)
        self._defaults: dict[str, int] = {}

    def put(self, name: str, priority_class: PriorityClass | None) -> None:
        self._values.pop(name, None)
        self._defaults.pop(name, None)
        if priority_class is not None:
            self._values[name] = priority_class.value
            if priority_class.global_default:
                self._defaults[name] = priority_class.value

    def put_workload_class(self, key: str, priority_class: WorkloadPriorityClass | None) -> None:
        self._values.pop(key, None)
        if priority_class is not None:
            self._values[key] = priority_class.value

    def of(self, workload: Workload) -> int:
        source = priority_source(workload)
        if isinstance(source, int):
            return source
        if not source:
            return min(self._defaults.values(), default=0)
        if source not in self._values and source.startswith(f"{WorkloadPriorityClass.kind}/"):
            raise Misconfigured(f"{PRIORITY_LABEL}: {source} does not exist", "InvalidPriority")
        if source == workload.priority_class:
            return self.of_class(source)
        return self.of_class(source, f"{PRIORITY_ANNOTATION} is no 32-bit integer")

    def of_class(self, name: str, context: str = "priorityClassName") -> int:
        if name not in self._values:
            raise Misconfigured(f"{context}: no PriorityClass is named {name!r}", "InvalidPriority")
        return self._values[name]

"""Where a workload's priority comes from."""

from __future__ import annotations

import re
from typing import ClassVar

from distq.model.decision import Misconfigured
from distq.model.resource import Int32, Policy
from distq.model.workload import Workload

PRIORITY_ANNOTATION = "distq/priority"

_INTEGER = re.compile(r"[+-]?[0-9]{1,10}")
_SYSTEM_CLASSES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


class PriorityClass(Policy, frozen=True):
    group: ClassVar[str] = "scheduling.k8s.io"
    kind: ClassVar[str] = "PriorityClass"

    value: Int32 = 0
    global_default: bool = False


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

    def of(self, workload: Workload) -> int:
        """The kind's own field, else its class, else the annotation, else the default class.

        API servers fill the own field with zero, so a zero gives way to the annotation.
        """
        own, class_name = workload.own_priority, workload.priority_class
        if own or (own is not None and class_name):
            return own
        if class_name:
            return self.of_class(class_name)
        if text := workload.annotations.get(PRIORITY_ANNOTATION, "").strip():
            if _INTEGER.fullmatch(text) and -(2**31) <= int(text) < 2**31:
                return int(text)
            return self.of_class(text, f"{PRIORITY_ANNOTATION} is no 32-bit integer")
        if own is None and class_name is not None:
            return min(self._defaults.values(), default=0)
        return 0

    def of_class(self, name: str, context: str = "priorityClassName") -> int:
        if name not in self._values:
            raise Misconfigured(f"{context}: no PriorityClass is named {name!r}", "InvalidPriority")
        return self._values[name]

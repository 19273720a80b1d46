"""The task that this code runs in, where a bridge's own code has started it."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Protocol


class CurrentTask(Protocol):
    devices: dict[str, list[str]]

    def settle(self, cost: dict[str, int]) -> None:
        """The amounts are in thousandths."""


current_task: ContextVar[CurrentTask | None] = ContextVar("task", default=None)

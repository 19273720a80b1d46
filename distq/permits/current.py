"""The permit or the job that this code runs in. A forked RQ job imports this, so it stays light."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING

from distq.model.quantity import parse_cost
from distq.tasks.current import current_task

if TYPE_CHECKING:
    from distq.permits.permit import Permit

entered: ContextVar[tuple[Permit, ...]] = ContextVar("permits", default=())
"""The innermost is last. A context that was copied may still have some that have ended."""


def innermost() -> Permit | None:
    return next((each for each in reversed(entered.get()) if each.is_open), None)


def settle(cost: Mapping[str, str | float]) -> None:
    """Inside a job, a Celery task or a permit: replace its requests with its true cost, once.

    The innermost is meant. Outside them, as when a test calls a job's function, it does nothing.
    """
    if (permit := innermost()) is not None:
        return permit.settle_blocking(cost)
    amounts = parse_cost(cost)
    if (task := current_task.get()) is not None:
        task.settle(amounts)
    elif "rq" in sys.modules:
        from distq.bridges.rq import hooks

        hooks.settle(amounts)
    return None


def assigned() -> dict[str, list[str]]:
    """Inside a job or a Celery task: its own devices, such as {"nvidia.com/gpu": ["1"]}.

    It is empty if its pool lists no devices, and outside them.
    """
    if (task := current_task.get()) is not None:
        return dict(task.devices)
    if "rq" not in sys.modules:
        return {}
    from distq.bridges.rq import hooks

    return hooks.assigned()

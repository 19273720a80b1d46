"""Settle a task's cost from inside it. A forked RQ job imports this, so it stays light."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any

from distq.errors import InputError


def settle_by(send: Callable[[bool], Mapping[str, Any]], key: str, cost: dict[str, int]) -> None:
    """``send`` calls ``settle_task`` in ``lua/lib/feedback.lua``, and is given ``is_vetted``."""
    reply = send(False)
    if "counts" in reply:
        from distq.limits.names import Name, Names

        Names(map(Name.parse, json.loads(reply["counts"]))).check_cost(key, cost)
        reply = send(True)
    if reply.get("was_settled"):
        raise InputError(f"{key} has been settled already")

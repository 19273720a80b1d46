"""Ranks order the waiters of a wait queue: by priority, and then by arrival."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distq.limits.ledger import Wait

PRIORITY_WIDTH = 10
"""A rank is text that sorts best first: this many digits for the priority, then the arrival."""

FRONT = "0" * 12
"""The arrival of a started gang's missing member."""


def rank_of(priority: int, earlier: Wait | None, arrival: int = 0, *, front: bool = False) -> str:
    """As ``wait_queues.lua`` has it. With no ``arrival``, a new one is the last of its priority."""
    place = earlier.rank[PRIORITY_WIDTH:] if earlier else f"{arrival:012x}" if arrival else "~"
    return f"{2**31 - 1 - priority:0{PRIORITY_WIDTH}d}{FRONT if front else place}"


def priority_in(rank: str) -> int:
    return 2**31 - 1 - int(rank[:PRIORITY_WIDTH])

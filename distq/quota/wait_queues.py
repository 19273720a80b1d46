"""What a waiter waits for, and its rank. ``store/lua/lib/wait_queues.lua`` stores both."""

from __future__ import annotations

import msgspec

from distq.model.quantity import Charges

PRIORITY_WIDTH = 10
"""A rank is text that sorts best first: this many digits for the priority, then the arrival."""

FRONT = "0" * 12
"""The arrival of a started gang's missing member."""


class Preemption(msgspec.Struct, frozen=True, gc=False):
    """A nomination that is stored: room that everybody must leave while its victims end."""

    kept: Charges
    victims: dict[str, str] = {}
    """With the reasons. It has none if it counts on room that others are giving up anyway."""


class Wait(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """It is stored under the fields' older names."""

    requested: Charges = msgspec.field(default={}, name="ask")
    """What it needs of its throttles, beyond what it holds."""
    cluster_kinds: tuple[str, ...] = msgspec.field(default=(), name="rooms")
    """The kinds of cluster on which it needs room."""
    equivalence_hash: str = msgspec.field(default="", name="like")
    """The waiter's own key for a gang with spare members, which may fit with others than those that
    it asked for. Any other value is for the first release, which groups waiters by it.
    """
    rank: str
    since: int
    turn: int = 0
    """The sequence number at which its tenant last had a turn. One waiter holds it for a group."""
    preemption: Preemption | None = None

    @property
    def wait_queues(self) -> list[str]:
        return [*self.requested, *self.cluster_kinds]


def rank_of(priority: int, earlier: Wait | None, arrival: int = 0, *, front: bool = False) -> str:
    """As ``wait_queues.lua`` has it. With no ``arrival``, a new one is the last of its priority."""
    place = earlier.rank[PRIORITY_WIDTH:] if earlier else f"{arrival:012x}" if arrival else "~"
    return f"{2**31 - 1 - priority:0{PRIORITY_WIDTH}d}{FRONT if front else place}"


def priority_in(rank: str) -> int:
    return 2**31 - 1 - int(rank[:PRIORITY_WIDTH])

"""A leased key."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(slots=True, eq=False)
class Item:
    """A key that ``pop`` leased. Times are seconds since 1970, by the queue's clock."""

    key: str
    priority: int
    attempts: int
    """How often the key was popped since it was last added, this time included."""
    timestamp: float
    """When the key last became ready."""
    initial_attempt_timestamp: float
    """When the first of those attempts began."""
    _id: str = field(repr=False)
    _token: str = field(repr=False)
    _deadline: float = field(default=math.inf, repr=False)
    _now: Callable[[], float] = field(default=time.monotonic, repr=False)
    members: tuple[str, ...] = ()
    """A BinderQueue unit's members, in order of arrival."""
    group: str | None = None
    """The group that a SchedulingQueue's key was pushed in."""
    _lapses: int = field(default=0, repr=False)
    _healthy: int = field(default=0, repr=False)
    """The last of its attempts that asked to be run again, and did not fail."""
    _lost: bool = field(default=False, repr=False)
    _ended: bool = field(default=False, repr=False)
    _keeps_failures: bool = field(default=False, repr=False)

    @property
    def _failures(self) -> int:
        """The failures in a row, before this attempt."""
        return max(self.attempts - 1 - self._healthy, 0)

    @property
    def lost(self) -> bool:
        """Whether the lease has passed on, or has run out by this process's clock."""
        # Not left to the renewer, which may be waiting on Redis or only just thawed.
        return self._lost or (not self._ended and self._deadline <= self._now())

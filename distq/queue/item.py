"""A leased key."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(slots=True, eq=False)
class Item:
    """A key that ``pop`` leased. Times are seconds since 1970, by the queue's clock."""

    key: str
    priority: int
    attempts: int
    """How often the key was popped since it was last added, this time included."""
    timestamp: float
    """When it last became ready."""
    initial_attempt_timestamp: float
    """When the first of those attempts began."""
    _id: str = field(repr=False)
    _token: str = field(repr=False)
    _deadline: float = field(repr=False)
    members: tuple[str, ...] = ()
    """A BinderQueue unit's members, in order of arrival."""
    lost: bool = False
    """True once this process has seen the lease pass on, or failed to renew it in time."""
    _ended: bool = field(default=False, repr=False)
    _keeps_failures: bool = field(default=False, repr=False)

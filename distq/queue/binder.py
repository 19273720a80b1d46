"""Gödel's binder queue: members that must start together leave together."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from distq.clock import Clock, Duration, millis
from distq.queue.base import Queue, checked_list, checked_priority, checked_text
from distq.queue.item import Item
from distq.queue.limiter import ExponentialBackoff
from distq.queue.scripts import FORGET, JOIN, LOOK_AT_UNITS, SET_UNIT, UNITS, chunks
from distq.scripting.keyspace import Client

_MEMBERS_PER_CALL = 250


class BinderQueue(Queue):
    """A queue of units, by priority and then arrival. An item's ``members`` is the whole unit.

    A unit waits until it has ``min_member`` members. Finishing it marks it "scheduled", and from
    then on each new member goes at once, as an item of its own.
    """

    _machine = UNITS

    def __init__(
        self,
        client: Client,
        name: str,
        *,
        lease: Duration = 30,
        initial_backoff: Duration = 1,
        max_backoff: Duration = 10,
        clock: Clock | None = None,
        leader: bool = True,
    ) -> None:
        super().__init__(client, name, lease=lease, clock=clock, leader=leader)
        self._backoff = ExponentialBackoff(initial_backoff, max_backoff)

    def set_unit(self, unit: str, min_member: int, *, priority: int = 0) -> None:
        """Declare a unit, or change it. Members that came before it have been waiting."""
        if not isinstance(min_member, int) or not 0 <= min_member < 2**31:
            raise ValueError(f"min_member must be a whole number, not {min_member!r}")
        fields = {"min": min_member, "priority": checked_priority(priority)}
        self._change(unit, "unit_changed", set=fields)

    def delete_unit(self, unit: str) -> None:
        """Forget a unit's declaration and status. Any members wait for it again."""
        self._change(unit, "unit_changed", unset=["min", "priority", "status", "activated"])

    def add(self, member: str, unit: str | None = None, *, priority: int = 0) -> None:
        """Put a member in a unit or, with ``priority``, on its own. If leased, it runs again."""
        self.add_many([member], unit, priority=priority)

    def add_many(
        self, members: Iterable[str], unit: str | None = None, *, priority: int = 0
    ) -> None:
        """Add the members in order."""
        self._join(members, unit, priority=checked_priority(priority), again=True)

    def update(self, member: str, unit: str | None = None, *, priority: int = 0) -> None:
        """Move a member to this unit, or add it. Unlike ``add``, it asks for no further run."""
        self._join([member], unit, priority=checked_priority(priority))

    def delete(self, member: str) -> None:
        """Take a member out. A unit that is left short waits again."""
        self._join([member], None, leave=True)

    def add_unit_preemptor(self, item: Item) -> None:
        """End the lease of a unit that waits for its victims to go. It returns after a backoff."""
        self._back_off(item, cause="preemptor_added", firm=True)

    def activate_waiting_unit(self, unit: str) -> bool:
        """Make a waiting unit ready with the members that it has. Says whether it was waiting."""
        return bool(self._change(unit, "unit_activated", activate=True)["activated"])

    def get_unit_status(self, unit: str) -> str | None:
        """The unit's status, or None if it has none."""
        call = LOOK_AT_UNITS(unit=checked_text(unit, "a unit"))
        status: str | None = self._space.send(call).data.get("status")
        return status

    def set_unit_status(self, unit: str, status: str) -> None:
        """Any text will do, but only "scheduled" means something to the queue."""
        self._change(unit, "unit_status_changed", set={"status": checked_text(status, "a status")})

    def delete_unit_status(self, unit: str) -> None:
        """New members of the unit wait for each other again."""
        self._change(unit, "unit_status_changed", unset=["status"])

    def forget(self, key: str) -> None:
        """Let the backoff of this unit, or of this member on its own, start from the beginning."""
        for prefix in "um":
            self._space.send(FORGET(key=prefix + checked_text(key), restart=True))

    def pending_members(self) -> list[str]:
        """The members that are waiting, ready or backing off, in order of arrival."""
        pages = self._space.pages(LOOK_AT_UNITS)
        ticks = {member: tick for page in pages for tick, member in page["pending"]}
        return sorted(ticks, key=ticks.__getitem__)

    def _back_off(self, item: Item, **plan: Any) -> None:
        delay = millis(self._backoff.delay(item.key, item.attempts - 1))
        self._end([item], {"to": "backoff", "backoff": delay, **plan})

    def _join(self, members: Iterable[str], unit: str | None, **request: Any) -> None:
        name = None if unit is None else checked_text(unit, "a unit")
        for chunk in chunks(checked_list(members, "a member"), _MEMBERS_PER_CALL):
            self._space.send(JOIN(members=chunk, unit=name, **request))

    def _change(self, unit: str, cause: str, **request: Any) -> Any:
        call = SET_UNIT(unit=checked_text(unit, "a unit"), cause=cause, **request)
        return self._space.send(call).data

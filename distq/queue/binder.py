"""Gödel's binder queue: members that must start together leave together."""

from __future__ import annotations

from collections.abc import Iterable

from distq.clock import Clock, Duration, millis
from distq.queue.base import Queue, checked_list, checked_priority, checked_text
from distq.queue.item import Item
from distq.queue.limiter import ExponentialBackoff
from distq.queue.requests import (
    UNITS,
    AddMembers,
    Ending,
    Forget,
    PendingMembers,
    RemoveMember,
    SetUnit,
    UnitStatus,
    UnsetUnit,
)
from distq.redis.keyspace import Client
from distq.redis.request import chunks

_MEMBERS_PER_CALL = 250


class BinderQueue(Queue):
    """A queue of units, by priority and then arrival. An item's ``members`` is the whole unit.

    A unit waits until it has ``min_member`` members. Finishing it marks it "scheduled", and from
    then on each new member goes at once, as an item of its own.
    """

    _extensions = (UNITS,)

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
        fields: dict[str, int | str] = {"min": min_member, "priority": checked_priority(priority)}
        self._space.send(SetUnit(_checked_unit(unit), "unit_changed", set=fields))

    def delete_unit(self, unit: str) -> None:
        """Forget a unit's declaration and status. Any members wait for it again."""
        self._space.send(
            UnsetUnit(
                _checked_unit(unit),
                "unit_changed",
                unset=["min", "priority", "status", "activated"],
            )
        )

    def add(self, member: str, unit: str | None = None, *, priority: int = 0) -> None:
        """Put a member in a unit or, with ``priority``, on its own. If leased, it runs again."""
        self.add_many([member], unit, priority=priority)

    def add_many(
        self, members: Iterable[str], unit: str | None = None, *, priority: int = 0
    ) -> None:
        """Add the members in order."""
        self._add(members, unit, priority, rerun=True)

    def update(self, member: str, unit: str | None = None, *, priority: int = 0) -> None:
        """Move a member to this unit, or add it. Unlike ``add``, it asks for no further run."""
        self._add([member], unit, priority, rerun=False)

    def delete(self, member: str) -> None:
        """Take a member out. A unit that is left short waits again."""
        self._space.send(RemoveMember(checked_text(member, "a member")))

    def add_unit_preemptor(self, item: Item) -> None:
        """End the lease of a unit that waits for its victims to go. It returns after a backoff."""
        ending = Ending("backoff", self._delay(item), cause="preemptor_added", ignore_dirty=True)
        self._end([item], ending)

    def activate_waiting_unit(self, unit: str) -> bool:
        """Make a waiting unit ready with the members that it has. Says whether it was waiting."""
        request = UnsetUnit(_checked_unit(unit), "unit_activated", activate=True)
        return bool(self._space.send(request).data["activated"])

    def get_unit_status(self, unit: str) -> str | None:
        """The unit's status, or None if it has none."""
        status: str | None = self._space.send(UnitStatus(_checked_unit(unit))).data.get("status")
        return status

    def set_unit_status(self, unit: str, status: str) -> None:
        """Any text will do, but only "scheduled" means something to the queue."""
        self._space.send(
            SetUnit(
                _checked_unit(unit),
                "unit_status_changed",
                set={"status": checked_text(status, "a status")},
            )
        )

    def delete_unit_status(self, unit: str) -> None:
        """New members of the unit wait for each other again."""
        self._space.send(UnsetUnit(_checked_unit(unit), "unit_status_changed", unset=["status"]))

    def forget(self, key: str) -> None:
        """Let the backoff of this unit, or of this member on its own, start from the beginning."""
        for prefix in "um":
            self._space.send(Forget(prefix + checked_text(key), reset_attempts=True))

    def pending_members(self) -> list[str]:
        """The members that are waiting, ready or backing off, in order of arrival."""
        pages = self._space.pages(PendingMembers())
        arrivals = {member: arrival for page in pages for arrival, member in page["pending"]}
        return sorted(arrivals, key=arrivals.__getitem__)

    def _back_off(self, item: Item) -> None:
        self._end([item], Ending("backoff", self._delay(item)))

    def _delay(self, item: Item) -> int:
        return millis(self._backoff.delay(item.key, item.attempts - 1))

    def _add(self, members: Iterable[str], unit: str | None, priority: int, *, rerun: bool) -> None:
        priority, name = checked_priority(priority), None if unit is None else _checked_unit(unit)
        for chunk in chunks(checked_list(members, "a member"), _MEMBERS_PER_CALL):
            self._space.send(AddMembers(chunk, priority, name, rerun))


def _checked_unit(unit: str) -> str:
    return checked_text(unit, "a unit")

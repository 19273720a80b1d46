"""Karmada's scheduling queue: active, backoff and unschedulable, with wake-up by event."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from distq.clock import Clock, Duration, millis, positive_millis
from distq.queue.base import Queue, checked_list, checked_priority, checked_text
from distq.queue.item import Item
from distq.queue.limiter import ExponentialBackoff
from distq.queue.requests import Ending, Forget, Look, Notify, Push
from distq.redis.keyspace import Client
from distq.redis.request import chunks


class SchedulingQueue(Queue):
    """Highest priority first, then by arrival. A key that cannot run yet waits aside.

    A handle that blocks in ``pop`` stands for leader, unless ``leader`` is false.
    """

    def __init__(
        self,
        client: Client,
        name: str,
        *,
        lease: Duration = 30,
        initial_backoff: Duration = 1,
        max_backoff: Duration = 10,
        max_unschedulable: Duration = 300,
        clock: Clock | None = None,
        leader: bool = True,
    ) -> None:
        super().__init__(client, name, lease=lease, clock=clock, leader=leader)
        self._backoff = ExponentialBackoff(initial_backoff, max_backoff)
        self._max_unschedulable = positive_millis(max_unschedulable, "max_unschedulable")

    def push(self, key: str, priority: int = 0) -> None:
        """Make the key ready at this priority, ending any wait. If leased, it runs once more."""
        self.push_many({key: priority})

    def push_many(self, priorities: Mapping[str, int]) -> None:
        """Push the keys in order."""
        keys = checked_list(priorities)
        values = [checked_priority(priority) for priority in priorities.values()]
        for some_keys, some_values in zip(chunks(keys), chunks(values), strict=True):
            self._space.send(Push(some_keys, some_values))

    def has(self, key: str) -> bool:
        """Whether the key is ready, leased, backing off or parked."""
        state = self._space.send(Look(checked_text(key))).data.get("state")
        return state not in (None, "dead")

    def park(self, item: Item, wake_on: Iterable[str] = ()) -> None:
        """End the lease, and keep the key aside until one of these events or the time-out.

        An event that came during the lease counts. A woken key still sits out its backoff.
        """
        self._end([item], self._parking(item, checked_list(wake_on, "an event")))

    def notify(self, event: str) -> None:
        """Wake the keys that are parked on this event."""
        if self._space.send(Notify(checked_text(event, "an event"))).data["more"]:
            self.flush()

    def push_backoff_if_not_present(self, item: Item) -> None:
        """Have ``done(item)`` send the key to backoff, unless it is pushed meanwhile."""
        self._end([item], self._backing_off(item), deferred=True)

    def push_unschedulable_if_not_present(self, item: Item) -> None:
        """Have ``done(item)`` park the key until the time-out, unless it is pushed meanwhile."""
        self._end([item], self._parking(item, []), deferred=True)

    def forget(self, key: str) -> None:
        """Cancel the key's backoff, so that it does not come back."""
        self._space.send(Forget(checked_text(key), cancel_backoff=True))

    def _back_off(self, item: Item) -> None:
        self._end([item], self._backing_off(item))

    def _backing_off(self, item: Item) -> Ending:
        return Ending("backoff", self._delay(item))

    def _parking(self, item: Item, events: list[str]) -> Ending:
        return Ending("parked", self._delay(item), self._max_unschedulable, events)

    def _delay(self, item: Item) -> int:
        return millis(self._backoff.delay(item.key, item.attempts - 1))

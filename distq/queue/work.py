"""KubeFleet's placement queue, which is client-go's rate-limited work queue."""

from __future__ import annotations

from collections.abc import Iterable

from distq.clock import Clock, Duration, millis
from distq.queue.base import Queue, checked_list, checked_text
from distq.queue.item import Item
from distq.queue.limiter import ExponentialBackoff, RateLimiter
from distq.queue.requests import Delay, Ending, Forget, Look, Push, RateLimit
from distq.redis.keyspace import Client
from distq.redis.request import chunks


class WorkQueue(Queue):
    """First in, first out. Duplicates collapse, and a key is with one worker at most.

    A handle that blocks in ``pop`` stands for leader, unless ``leader`` is false.
    """

    def __init__(
        self,
        client: Client,
        name: str,
        *,
        lease: Duration = 30,
        rate_limiter: RateLimiter | None = None,
        clock: Clock | None = None,
        leader: bool = True,
    ) -> None:
        super().__init__(client, name, lease=lease, clock=clock, leader=leader)
        self._limiter = rate_limiter or ExponentialBackoff(0.005, 1000, rate=10, burst=100)

    def add(self, key: str) -> None:
        """Make the key ready. If it is leased, it runs once more afterwards."""
        self.add_many([key])

    def add_many(self, keys: Iterable[str]) -> None:
        """Add the keys in order."""
        for chunk in chunks(list(dict.fromkeys(checked_list(keys)))):
            self._space.send(Push(chunk))

    def add_after(self, key: str, delay: Duration) -> None:
        """Add the key later. It has one timer, and the earlier deadline wins."""
        self._space.send(Delay([checked_text(key)], millis(delay, "delay")))

    def add_rate_limited(self, key: str) -> None:
        """Add the key when the rate limiter allows, and count a failure."""
        if item := self._leases.get(key):
            item._keeps_failures = True  # Or the loop's next turn would reset the backoff.
        self._space.send(Delay([key], self._next_delay(key), self._limit()))

    def num_requeues(self, key: str) -> int:
        """How many failures were counted since the key was last forgotten."""
        return int(self._space.send(Look(checked_text(key))).data["failures"])

    def forget(self, key: str) -> None:
        """Reset the key's failure count. Its timers keep running."""
        self._space.send(Forget(checked_text(key)))

    def _back_off(self, item: Item) -> None:
        self._end([item], Ending("backoff", self._next_delay(item.key)), limit=self._limit())

    def _next_delay(self, key: str) -> int:
        # Racing replicas may read one count, but the earlier deadline would have won anyway.
        return millis(self._limiter.delay(key, self.num_requeues(key)), "the rate limiter's delay")

    def _limit(self) -> RateLimit:
        return RateLimit(self._limiter.burst, self._limiter.rate or None)

"""What every queue offers its users."""

from __future__ import annotations

import logging
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import redis

from distq.clock import Clock, Duration, millis, positive_millis, seconds
from distq.errors import LeaseLost, QueueClosed
from distq.queue.admin import read_moves
from distq.queue.consumer import Consumer
from distq.queue.elector import Elector, flush
from distq.queue.item import Item
from distq.queue.requests import DONE, Ending, Look, RateLimit
from distq.redis.keyspace import Client, Keyspace
from distq.redis.outage import OUTAGE_PAUSE, is_outage, jittered

log = logging.getLogger("distq")

PRIORITIES = range(-(2**31), 2**31)
_LONGEST_TEXT = 65_536


def checked_text(text: str, what: str = "a key", *, any_length: bool = False) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a string, not {text!r}")
    if len(text) > _LONGEST_TEXT and not any_length:
        raise ValueError(f"{what} may have {_LONGEST_TEXT:,} characters, not {len(text):,}")
    if not text.isascii():
        text.encode()  # Refuses a lone surrogate now, before part of a batch is stored.
    return text


def checked_priority(priority: int) -> int:
    if not isinstance(priority, int) or isinstance(priority, bool):
        raise TypeError(f"a priority must be an integer, not {priority!r}")
    if not PRIORITIES.start <= priority < PRIORITIES.stop:
        raise ValueError(
            f"a priority must fit in a signed 32-bit integer, which {priority} does not"
        )
    return priority


def checked_list(texts: Iterable[str], what: str = "a key") -> list[str]:
    if isinstance(texts, str):
        raise TypeError(f"expected a list of strings, not the one string {texts!r}")
    return [checked_text(text, what) for text in texts]


class Queue(ABC):
    """One replica's handle on a shared queue of keys. It is safe to use from many threads."""

    _extensions: tuple[str, ...] = ()

    def __init__(
        self, client: Client, name: str, *, lease: Duration, clock: Clock | None, leader: bool
    ) -> None:
        self._space = Keyspace(client, "queue", name, clock, self._extensions)
        self._consumer = Consumer(self._space, positive_millis(lease, "lease"))
        self._leases = self._consumer.leases
        self._elector = Elector(self._space)
        self._on_block = self._elector.start if leader else None
        weakref.finalize(self, self._elector.stop).atexit = False

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._space.name!r}>"

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        """How many keys ``pop`` could return now."""
        seen = self._space.send(Look()).data
        return 0 if seen["paused"] else int(seen["depth"]["ready"])

    def __iter__(self) -> Iterator[Item]:
        """Yield items until the handle is closed, holding each while the loop's body runs.

        The next turn finishes an item that the body did not settle, and resets its backoff.
        An exception or ``break`` retries it. The loop outlasts any outage of Redis.
        """
        finished = None
        while item := self._next(finished):
            try:
                self._leases.start_holding([item])  # As `hold` does, but a good deal quicker.
                yield item
            except BaseException:
                self._abandon(item)
                raise
            finally:
                self._leases.stop_holding({item})
            finished = None if item._ended else item

    def pop(self, timeout: Duration | None = None) -> Item | None:
        """Lease the next key, or return None after ``timeout``. Zero never blocks."""
        items = self.pop_many(1, timeout)
        return items[0] if items else None

    def pop_many(self, limit: int, timeout: Duration | None = None) -> list[Item]:
        """Lease up to ``limit`` keys, and 1,000 at most. Blocks only while there are none."""
        if not isinstance(limit, int) or limit < 1:
            raise ValueError(f"limit must be a positive integer, not {limit!r}")
        wait = None if timeout is None else seconds(timeout, "timeout")
        return self._consumer.pop(limit, wait, on_block=self._on_block)

    def done(self, item: Item) -> None:
        """End the lease. Does nothing if this item was already settled."""
        self.done_many([item])

    def done_many(self, items: Iterable[Item]) -> None:
        """End the leases. If some have passed on, the rest still end before LeaseLost is raised."""
        self._end([item for item in dict.fromkeys(items) if not item._ended], DONE)

    def renew(self, item: Item) -> None:
        """Start the lease's time again."""
        if not self._leases.renew([item]):
            raise _lease_lost([item])

    def retry(self, item: Item, after: Duration | None = None) -> None:
        """End the lease, and have the key come back after its backoff, or after ``after``."""
        if after is None:
            self._back_off(item)
        else:
            self._end([item], Ending("backoff", millis(after, "after")))

    def fail(self, item: Item, reason: str) -> None:
        """End the lease, and keep the key as dead until it is added again."""
        reason = checked_text(reason, "a reason", any_length=True)
        self._end([item], Ending("dead", reason=reason))

    @contextmanager
    def hold(self, item: Item) -> Iterator[Item]:
        """Renew the lease in the background. ``item.lost`` says if that has failed."""
        with self._leases.hold([item]):
            yield item

    def flush(self) -> None:
        """Fire every timer that is due, without waiting for the leader."""
        flush(self._space)

    def moves(self) -> dict[str, dict[str, int]]:
        """How many keys have ever moved to each state, by the event that caused it."""
        return read_moves(self._space)

    def run(self) -> None:
        """Stand for leader in the background, until this handle is closed."""
        self._elector.start()

    def close(self) -> None:
        """Stop this handle's pops and loops. Does not block, and is safe in a signal handler."""
        self._consumer.close()
        self._elector.stop()

    def close_with_drain(self, timeout: Duration | None = None) -> bool:
        """Close, wait for this handle's leases, and say whether they ended in time."""
        self.close()
        return self._leases.drain(None if timeout is None else seconds(timeout, "timeout"))

    @abstractmethod
    def _back_off(self, item: Item) -> None:
        """End the lease with this queue's own kind of backoff."""

    def _end(
        self,
        items: Sequence[Item],
        ending: Ending,
        *,
        deferred: bool = False,
        limit: RateLimit | None = None,
    ) -> None:
        if lost := self._leases.end(items, ending, deferred=deferred, limit=limit):
            raise _lease_lost(lost)

    def _next(self, finished: Item | None) -> Item | None:
        """Finish one item of the loop and wait for another, or return None once closed."""
        failing = False
        while True:
            try:
                return self._consumer.pop(1, None, finished=finished, on_block=self._on_block)[0]
            except QueueClosed:
                return None
            except redis.RedisError as error:
                if not is_outage(error):
                    raise
                if self._consumer.closed:
                    return None
                if not failing:
                    log.warning("Redis failed, and will be tried again: %s", error)
                failing = True
                time.sleep(jittered(OUTAGE_PAUSE))
                finished = finished if finished and not finished._ended else None

    def _abandon(self, item: Item) -> None:
        try:
            if not item._ended:
                self.retry(item)
        except (LeaseLost, redis.RedisError) as error:  # The key comes back either way.
            log.warning("could not retry %r: %s", item.key, error)


def _lease_lost(items: Sequence[Item]) -> LeaseLost:
    others = f" (and {len(items) - 1} more)" if len(items) > 1 else ""
    return LeaseLost(f"the lease on {items[0].key!r}{others} has ended or passed on")

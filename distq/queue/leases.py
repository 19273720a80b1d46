"""The leases that one handle holds: ending them, renewing them, and waiting for them."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import redis

from distq.clock import ManualClock, watch
from distq.queue.item import Item
from distq.queue.requests import HAND_BACK, Ending, EndLeases, RateLimit, Renew
from distq.redis.keyspace import Keyspace
from distq.redis.outage import is_outage
from distq.redis.request import KEYS_PER_CALL, Request, chunks

log = logging.getLogger("distq")

_RENEWALS_PER_LEASE = 3


class Leases:
    def __init__(self, space: Keyspace, lease_ms: int) -> None:
        self.lease_ms = lease_ms
        self._space = space
        self.now = time.monotonic if space.clock is None else space.clock.now
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._draining = False
        self._open: dict[str, Item] = {}
        self._prune_at = 1024
        self._pops_under_way = 0
        self._held: set[Item] = set()
        self._forgiven: set[Item] = set()
        self._renewer: threading.Thread | None = None
        watch(space.clock, self)

    def half_a_lease_on(self) -> float:
        """A lease that lapses before this is renewed before anybody relies on it."""
        return self.now() + self.lease_ms / 1000 / 2

    def get(self, key: str) -> Item | None:
        return self._open.get(key)

    def expect(self) -> None:
        """Precedes a pop, so that a drain also waits for the items that it is about to get."""
        with self._lock:
            self._pops_under_way += 1

    def acquired(self, items: Sequence[Item]) -> None:
        """Follows each ``expect``, whatever became of the pop."""
        with self._lock:
            self._pops_under_way -= 1
            for item in items:
                self._open[item._id] = item
            if len(self._open) > self._prune_at:
                self._prune()
            if self._draining:
                self._changed.notify_all()

    def end(
        self,
        items: Sequence[Item],
        ending: Ending,
        *,
        deferred: bool = False,
        limit: RateLimit | None = None,
    ) -> list[Item]:
        """Returns those whose leases had passed on."""
        lost = self._send(
            items, lambda keys, tokens: EndLeases(keys, tokens, ending, deferred, limit)
        )
        if not deferred:
            self.ended([item for item in items if item not in lost])
        return [item for item in items if item in lost]

    def abandon(self, culprit: str | None, reason: str) -> None:
        """For a holder that has stalled. The key at fault ends as dead, and the rest go back."""
        with self._lock:
            items = list(self._open.values())
        self.ended(items, lost=True)  # Nothing renews them from here on, even if Redis is away.
        self.end([item for item in items if item.key == culprit], Ending("dead", reason=reason))
        self.end([item for item in items if item.key != culprit], HAND_BACK)
        for item in items:
            item._lost = True  # So that the holder skips them, should it ever go on.

    def renew(self, items: Sequence[Item]) -> bool:
        deadline = self.now() + self.lease_ms / 1000
        lost = self._send(items, lambda keys, tokens: Renew(keys, tokens, self.lease_ms))
        for item in items:
            if item not in lost:
                item._deadline = deadline
        return not lost

    def ended(self, items: Sequence[Item], *, lost: bool = False) -> None:
        """Note that Redis no longer has these leases."""
        with self._lock:
            for item in items:
                if not lost:
                    item._ended, item._lost = True, False
                elif not item._ended:
                    item._lost = True
                self._held.discard(item)
                if self._open.get(item._id) is item:
                    del self._open[item._id]
            if self._draining:
                self._changed.notify_all()

    def forgive(self, items: Iterable[Item], *, if_held_at: float = -math.inf) -> None:
        """An outage kept this process from them. The next pop tells Redis: see ``lapses.lua``.

        A lease that is lost, though it was still good when the call began, shows an outage too.
        """
        with self._lock:
            self._forgiven.update(i for i in items if not i._ended and if_held_at < i._deadline)

    @contextmanager
    def forgiving(self, items: Sequence[Item]) -> Iterator[None]:
        """Forgive the items if an outage ends the block."""
        try:
            yield
        except redis.RedisError as error:
            if is_outage(error):
                self.forgive(items)
            raise

    def take_forgiven(self) -> list[Item]:
        if not self._forgiven:
            return []
        with self._lock:
            return [self._forgiven.pop() for _ in range(min(len(self._forgiven), KEYS_PER_CALL))]

    @contextmanager
    def hold(self, items: Sequence[Item]) -> Iterator[None]:
        """Renew the items in the background while the block runs."""
        added = self.start_holding(items)
        try:
            yield
        finally:
            self.stop_holding(added)

    def start_holding(self, items: Sequence[Item]) -> set[Item]:
        """Returns those that were not held already."""
        soon = self.half_a_lease_on()
        if late := [item for item in items if not item._ended and item._deadline < soon]:
            self.renew(late)
        with self._lock:
            added = {item for item in items if not item._ended} - self._held
            self._held |= added
            is_running = self._renewer is not None and self._renewer.is_alive()
            # A manual clock says when it moves, so a simulation leaves no thread behind.
            if not (is_running or isinstance(self._space.clock, ManualClock)):
                self._renewer = threading.Thread(
                    target=self._keep_renewing, name="distq-renew", daemon=True
                )
                self._renewer.start()
        return added

    def stop_holding(self, items: set[Item]) -> None:
        with self._lock:
            self._held -= items

    def drain(self, timeout: float | None) -> bool:
        """Wait until every lease has ended or lapsed, and say whether they did."""
        give_up = time.monotonic() + (float("inf") if timeout is None else timeout)
        with self._lock:
            self._draining = True
            while True:
                self._prune()
                if not self._open and not self._pops_under_way:
                    return True
                if (left := give_up - time.monotonic()) <= 0:
                    return False
                lapses = [item._deadline - self.now() for item in self._open.values()]
                self._changed.wait(min(left, self.lease_ms / 1000, *lapses))

    def clock_moved(self) -> None:
        self._renew_held()
        with self._lock:
            self._changed.notify_all()

    def _prune(self) -> None:
        now = self.now()
        self._open = {key: item for key, item in self._open.items() if item._deadline > now}
        self._prune_at = 1024 + 2 * len(self._open)

    def _send(
        self, items: Sequence[Item], request: Callable[[list[str], list[str]], Request]
    ) -> set[Item]:
        lost: list[Item] = []
        began = self.now()
        with self.forgiving(items):
            for chunk in chunks(items):
                keys, tokens = [item._id for item in chunk], [item._token for item in chunk]
                reply = self._space.send(request(keys, tokens))
                lost += [chunk[position] for position in reply.data["lost"]]
        if lost:
            self.forgive(lost, if_held_at=began)
            self.ended(lost, lost=True)
        return set(lost)

    def _keep_renewing(self) -> None:
        while True:
            time.sleep(self.lease_ms / 1000 / _RENEWALS_PER_LEASE)
            with self._lock:
                if not self._held:
                    self._renewer = None
                    return
            self._renew_held()

    def _renew_held(self) -> None:
        with self._lock:
            held = list(self._held)
        self.ended([item for item in held if item.lost], lost=True)
        try:
            self.renew([item for item in held if not item._lost])
        except Exception as error:  # A client that is closed meanwhile raises anything.
            log.warning("could not renew leases on %r: %s", self._space.name, error)

"""The leases that one handle holds: ending them, renewing them, and waiting for them."""

from __future__ import annotations

import logging
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import redis

from distq.clock import ManualClock, watch
from distq.queue.item import Item
from distq.queue.requests import HAND_BACK, Ending, EndLeases, RateLimit, Renew
from distq.redis.keyspace import Keyspace, Reply
from distq.redis.outage import is_outage
from distq.redis.request import KEYS_PER_CALL, Request, chunks
from distq.redis.runtime import Background, Signal, complete

log = logging.getLogger("distq")

_RENEWALS_PER_LEASE = 3


class Leases:
    def __init__(self, space: Keyspace, lease_ms: int) -> None:
        self.lease_ms = lease_ms
        self._space, self._runtime = space, space.runtime
        self.now = time.monotonic if space.clock is None else space.clock.now
        self.start_afresh()
        watch(space.clock, self)
        _all.add(self)

    def start_afresh(self) -> None:
        """Also in a forked child, which must not keep its parent's leases alive."""
        self.on_loss: set[Signal] = set()
        self._lock = threading.RLock()
        self._draining: set[Signal] = set()
        self._open: dict[str, Item] = {}
        self._prune_at = 1024
        self._pops_under_way: list[None] = []
        self._held: set[Item] = set()
        self._forgiven: set[Item] = set()
        self._renewer: Background | None = None
        self._catching_up: Background | None = None

    def half_a_lease_on(self) -> float:
        """A lease that lapses before this is renewed before anybody relies on it."""
        return self.now() + self.lease_ms / 1000 / 2

    def get(self, key: str) -> Item | None:
        return self._open.get(key)

    def expect(self) -> float:
        """Precedes a pop, so that a drain also waits for its items. Returns the time."""
        self._pops_under_way.append(None)
        return self.now()

    def acquired(self, items: Sequence[Item], *, hold: bool) -> None:
        """Follows each ``expect``, whatever became of the pop."""
        with self._lock:
            self._pops_under_way.pop()
            for item in items:
                self._open[item._id] = item
            if hold and items:
                self._held.update(items)
                if self._renewer is None or (self._runtime.is_async and self._renewer.done()):
                    self._start_renewer()
            if len(self._open) > self._prune_at:
                self._prune()
            for signal in self._draining:
                signal.set()

    async def end(
        self,
        items: Sequence[Item],
        ending: Ending,
        *,
        deferred: bool = False,
        limit: RateLimit | None = None,
    ) -> list[Item]:
        """Returns those whose leases had passed on."""
        lost = await self._send(
            items,
            lambda keys, tokens: EndLeases(keys, tokens, ending, deferred, limit),
            ends=not deferred,
        )
        return [item for item in items if item in lost]

    async def abandon(self, culprit: str | None, reason: str) -> None:
        """For a holder that has stalled. The key at fault ends as dead, and the rest go back."""
        with self._lock:
            items = list(self._open.values())
        self.ended(items, lost=True)  # Nothing renews them from here on, even if Redis is away.
        await self.end([i for i in items if i.key == culprit], Ending("dead", reason=reason))
        await self.end([item for item in items if item.key != culprit], HAND_BACK)
        for item in items:
            item._lost = True  # So that the holder skips them, should it ever go on.

    async def renew(self, items: Sequence[Item]) -> bool:
        deadline = self.now() + self.lease_ms / 1000
        lost = await self._send(items, lambda keys, tokens: Renew(keys, tokens, self.lease_ms))
        for item in items:
            if item not in lost:
                item._deadline = deadline
        return not lost

    def ended(self, items: Sequence[Item], *, lost: bool = False) -> None:
        """Note that Redis no longer has these leases."""
        with self._lock:
            still_open = self._open
            for item in items:
                if not lost:
                    item._ended, item._lost = True, False
                elif not item._ended:
                    item._lost = True
                if still_open.get(item._id) is item:
                    del still_open[item._id]
            self._held.difference_update(items)
            for signal in (*self._draining, *self.on_loss) if lost else self._draining:
                signal.set()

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
        """Renew the items in the background while the block runs. For the blocking runtime."""
        added = complete(self.start_holding(items))
        try:
            yield
        finally:
            self.stop_holding(added)

    async def start_holding(self, items: Sequence[Item]) -> set[Item]:
        """Returns those that were not held already."""
        soon = self.half_a_lease_on()
        if late := [item for item in items if not item._ended and item._deadline < soon]:
            await self.renew(late)
        with self._lock:
            added = {item for item in items if not item._ended} - self._held
            self._held |= added
            if self._renewer is None or self._renewer.done():
                self._start_renewer()
        return added

    def _start_renewer(self) -> None:
        # A manual clock says when it moves, so a simulation leaves no thread behind.
        if not isinstance(self._space.clock, ManualClock):
            self._renewer = self._runtime.spawn(self._keep_renewing, "distq-renew")

    def stop_holding(self, items: Iterable[Item]) -> None:
        with self._lock:
            self._held.difference_update(items)

    async def release(self) -> None:
        """End the renewer now, if nothing is held."""
        if not self._held and (renewer := self._renewer) is not None and renewer.cancel():
            self._renewer = None
            await self._runtime.join(renewer)

    async def drain(self, timeout: float | None) -> bool:
        """Wait until every lease has ended or lapsed, and say whether they did."""
        give_up = time.monotonic() + (math.inf if timeout is None else timeout)
        changed = self._runtime.signal()
        try:
            while True:
                with self._lock:
                    self._draining.add(changed)
                    self._prune()
                    if not self._open and not self._pops_under_way:
                        return True
                    lapses = [item._deadline - self.now() for item in self._open.values()]
                if (left := give_up - time.monotonic()) <= 0:
                    return False
                await changed.wait(min(left, self.lease_ms / 1000, *lapses))
        finally:
            with self._lock:
                self._draining.discard(changed)

    def clock_moved(self) -> None:
        if not self._runtime.is_async:
            complete(self._renew_held())
        elif self._held:
            self._catching_up = self._runtime.spawn(self._renew_held, "distq-renew")
        with self._lock:
            for signal in self._draining:
                signal.set()

    async def catch_up(self) -> None:
        """Wait for the renewal that a manual clock's last move has started."""
        if self._catching_up is not None:
            await self._runtime.join(self._catching_up)

    def _prune(self) -> None:
        now = self.now()
        self._open = {key: item for key, item in self._open.items() if item._deadline > now}
        self._prune_at = 1024 + 2 * len(self._open)

    async def _send(
        self,
        items: Sequence[Item],
        request: Callable[[list[str], list[str]], Request],
        *,
        ends: bool = False,
    ) -> set[Item]:
        lost: set[Item] = set()
        began = self.now()

        async def note(chunk: Sequence[Item], reply: Reply) -> None:
            if gone := [chunk[position] for position in reply.data["lost"]]:
                lost.update(gone)
                self.forgive(gone, if_held_at=began)
                self.ended(gone, lost=True)
            if ends:
                self.ended([item for item in chunk if item not in lost] if gone else chunk)

        with self.forgiving(items):
            for chunk in chunks(items):
                keys, tokens = [item._id for item in chunk], [item._token for item in chunk]
                if_cancelled = partial(note, chunk) if ends else None
                # A primary that has been replaced would renew a lease that another now has.
                call = self._space.call(
                    request(keys, tokens), durable=True, if_cancelled=if_cancelled
                )
                await note(chunk, await call)
        return lost

    async def _keep_renewing(self) -> None:
        while True:
            await self._runtime.sleep(self.lease_ms / 1000 / _RENEWALS_PER_LEASE)
            with self._lock:
                if not self._held:
                    self._renewer = None
                    return
            await self._renew_held()

    async def _renew_held(self) -> None:
        with self._lock:
            held = list(self._held)
        self.ended([item for item in held if item.lost], lost=True)
        try:
            await self.renew([item for item in held if not item._lost])
        except Exception as error:  # A client that is closed meanwhile raises anything.
            log.warning("could not renew leases on %r: %s", self._space.name, error)


_all: weakref.WeakSet[Leases] = weakref.WeakSet()


def _after_fork() -> None:
    for leases in _all:
        leases.start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

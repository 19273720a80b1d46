"""The taking end of a queue: pop, block, close."""

from __future__ import annotations

import json
import logging
import math
import time
from asyncio import CancelledError
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import redis

from distq.errors import QueueClosed
from distq.queue.item import Item
from distq.queue.leases import Leases
from distq.queue.requests import HAND_BACK, Look, Pop
from distq.redis.identity import new_token
from distq.redis.keyspace import Keyspace, Reply
from distq.redis.notifier import Notifier
from distq.redis.outage import is_outage
from distq.redis.request import KEYS_PER_CALL
from distq.redis.runtime import Signal

log = logging.getLogger("distq")


class Consumer:
    def __init__(self, space: Keyspace, lease_ms: int) -> None:
        self.leases = Leases(space, lease_ms)
        self.marker = Notifier(space, "marker", polls=True)
        self.closed = False
        self.on_close: set[Signal] = set()
        self.on_block: Callable[[], None] = lambda: None
        self.below: int | None = None
        self.at_least: int | None = None
        """``Pop`` explains ``below`` and ``at_least``."""
        self.urgent_for = 0.0
        """In seconds, as of the last pop."""
        self._space = space
        self._is_async, self._failed = space.runtime.is_async, False

    def close(self) -> None:
        """Takes no lock, so a signal handler may call it."""
        self.closed = True
        for signal in tuple(self.on_close):
            signal.set()

    async def pop(self, limit: int, timeout: float | None, *, hold: bool = False) -> list[Item]:
        give_up = time.monotonic() + (math.inf if timeout is None else timeout)
        notified = False
        while True:
            items = [] if (closed := self.closed) else await self.lease(limit, (), hold=hold)
            if items:
                return items
            if self.closed and (closed or timeout != 0):
                if notified and closed:
                    await self.marker.pass_on()
                raise QueueClosed(f"this handle of the queue {self._space.name!r} is closed")
            if (left := give_up - time.monotonic()) <= 0:
                return items
            notified = await self.wait(self._space.runtime.signal(), left)

    async def wait(self, signal: Signal, seconds: float) -> bool:
        """For keys, for the signal or to be closed. Says whether it was told of keys."""
        self.on_block()
        is_known = signal in self.on_close
        self.on_close.add(signal)
        try:
            return not self.closed and await self.marker.wait(signal, seconds)
        finally:
            if not is_known:
                self.on_close.discard(signal)

    async def lease(
        self, limit: int, finished: Sequence[Item], *, hold: bool = False
    ) -> list[Item]:
        """One round trip, which never blocks. If it is cancelled, it hands its keys back."""
        leases, space, items = self.leases, self._space, None
        request = Pop(min(limit, KEYS_PER_CALL), leases.lease_ms, new_token())
        request.below, request.at_least = self.below, self.at_least
        if forgiven := leases.take_forgiven():
            request.forgiven = [(item._id, item._token) for item in forgiven]
        for item in finished:
            request.finished += item._id, item._token
            if item._keeps_failures:
                request.failing.append(item._id)
        began = leases.expect()
        hand_back = partial(self._hand_back, request, finished, began) if self._is_async else None
        try:
            # A pop that is not confirmed has still leased its keys, which are then out of reach
            # until they lapse. So after one has failed, something harmless goes first.
            if self._failed:
                await space.fail_fast().call(Look(), durable=True)
            reply = await space.call(request, should_retry=self._is_open, if_cancelled=hand_back)
            self._failed, self.urgent_for = False, reply.data.get("urgent_for", 0) / 1000
            leased = self._items(request, reply.data, finished, began)
            if leased and (leased[0]._lapses or leased[0]._deadline < leases.half_a_lease_on()):
                leased = await self._confirmed(leased)
            items = leased
        except redis.RedisError as error:
            self._failed = True
            leases.forgive([*forgiven, *finished] if is_outage(error) else forgiven)
            raise
        finally:
            leases.acquired(items or (), hold=hold)
        return items

    def _is_open(self) -> bool:
        return not self.closed

    async def _hand_back(
        self, request: Pop, finished: Sequence[Item], began: float, reply: Reply
    ) -> None:
        await self.leases.end(self._items(request, reply.data, finished, began), HAND_BACK)

    def _items(
        self, request: Pop, reply: Any, finished: Sequence[Item], began: float
    ) -> list[Item]:
        """Also notes what has become of those that were to be finished."""
        leases, token = self.leases, request.token
        if "lost" in reply:
            lost = [finished[position] for position in reply["lost"]]
            log.warning("the lease on %r had passed on before its work ended", lost[0].key)
            leases.forgive(lost, if_held_at=began)
            leases.ended(lost, lost=True)
            finished = [item for item in finished if item not in lost]
        if finished:
            leases.ended(finished)
        items, now, clock = [], reply["now"] / 1000, leases.now
        deadline = began + leases.lease_ms / 1000
        for key, entry in zip(reply["keys"], reply["entries"], strict=True):
            order, _, progress = entry.partition("|")  # See entries.lua.
            priority, _, _, since = order.split()
            item = Item(key, int(priority), 1, int(since) / 1000, now, key, token, deadline, clock)
            if progress:
                _, attempts, lapses, first, _, _, note = progress.split(" ", 6)
                item.attempts, item.initial_attempt_timestamp = int(attempts), int(first) / 1000
                item._lapses, details = int(lapses), json.loads(note) if note else {}
                item.group, item._healthy = details.get("group"), details.get("healthy", 0)
            items.append(item)
        if "units" in reply:
            for item, unit in zip(items, reply["units"], strict=True):
                item.key, item.members = unit["name"], tuple(unit["members"])
        return items

    async def _confirmed(self, items: list[Item]) -> list[Item]:
        """The items that are still ours. An outage may have held the reply up past their lease.

        It also tells Redis that a key which was leased alone has reached its worker.
        """
        try:
            if await self.leases.renew(items):
                return items
        except CancelledError:
            await self._space.runtime.clean_up(lambda: self.leases.end(items, HAND_BACK))
            raise
        self.leases.forgive(item for item in items if item._lost)
        return [item for item in items if not item._lost]

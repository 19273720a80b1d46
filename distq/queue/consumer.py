"""The taking end of a queue: pop, block, close."""

from __future__ import annotations

import json
import logging
import math
import time
from asyncio import CancelledError
from collections.abc import Callable, Sequence
from typing import Any

import redis

from distq.errors import QueueClosed
from distq.queue.item import Item
from distq.queue.leases import Leases
from distq.queue.requests import HAND_BACK, Finished, Look, Pop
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
        self._space = space
        self._failed = False

    def close(self) -> None:
        """Takes no lock, so a signal handler may call it."""
        self.closed = True
        for signal in tuple(self.on_close):
            signal.set()

    async def pop(
        self, limit: int, timeout: float | None, finished: Sequence[Item] = ()
    ) -> list[Item]:
        """Lease up to ``limit`` keys. ``finished`` are done and forgotten in the same call."""
        give_up = time.monotonic() + (math.inf if timeout is None else timeout)
        notified = False
        while True:
            closed = self.closed
            items = (
                await self.lease(0 if closed else limit, finished) if finished or not closed else []
            )
            finished = ()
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

    async def lease(self, limit: int, finished: Sequence[Item]) -> list[Item]:
        """One round trip, which never blocks. If it is cancelled, it hands its keys back."""
        leases, items = self.leases, list[Item]()
        request = Pop(min(limit, KEYS_PER_CALL), leases.lease_ms, new_token())
        began = leases.now()

        async def hand_back(reply: Reply) -> None:
            await leases.end(self._items(request, reply.data, finished, began), HAND_BACK)

        leases.expect()
        try:
            leased = self._items(
                request, await self._send(request, finished, hand_back), finished, began
            )
            if leased and (leased[0]._lapses or leased[0]._deadline < leases.half_a_lease_on()):
                leased = await self._confirmed(leased)
            items = leased
        finally:
            leases.acquired(items)
        return items

    def _items(
        self, request: Pop, reply: Any, finished: Sequence[Item], began: float
    ) -> list[Item]:
        leases, token = self.leases, request.token
        if lost := [finished[position] for position in reply.get("lost", ())]:
            log.warning("the lease on %r had passed on before its work ended", lost[0].key)
            leases.forgive(lost, if_held_at=began)
            leases.ended(lost, lost=True)
        if finished:
            leases.ended([item for item in finished if item not in lost] if lost else finished)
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
        for item, unit in zip(items, reply.get("units", ()), strict=False):
            item.key, item.members = unit["name"], tuple(unit["members"])
        return items

    async def _confirmed(self, items: list[Item]) -> list[Item]:
        """Those that are still ours. An outage may have held the reply up past their lease.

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

    async def _send(
        self, request: Pop, finished: Sequence[Item], if_cancelled: Callable[..., Any]
    ) -> Any:
        forgiven = self.leases.take_forgiven()
        request.forgiven = [(item._id, item._token) for item in forgiven]
        if finished:
            failing = [item._id for item in finished if item._keeps_failures]
            request.finished = Finished(
                [i._id for i in finished], [i._token for i in finished], failing
            )
        try:
            # A pop that is not confirmed has still leased its keys, which are then out of reach
            # until they lapse. So after one has failed, something harmless goes first.
            if self._failed:
                await self._space.fail_fast().call(Look(), durable=True)
            reply = await self._space.call(
                request, should_retry=lambda: not self.closed, if_cancelled=if_cancelled
            )
        except redis.RedisError as error:
            self._failed = True
            self.leases.forgive([*forgiven, *finished] if is_outage(error) else forgiven)
            raise
        self._failed = False
        return reply.data

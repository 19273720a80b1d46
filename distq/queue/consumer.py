"""The taking end of a queue: pop, block, close."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from typing import Any

import redis

from distq.errors import QueueClosed
from distq.queue.item import Item
from distq.queue.leases import Leases
from distq.queue.requests import Finished, Look, Pop
from distq.redis.identity import new_token
from distq.redis.keyspace import Keyspace
from distq.redis.notifier import Notifier
from distq.redis.outage import is_outage
from distq.redis.request import KEYS_PER_CALL

log = logging.getLogger("distq")


class Consumer:
    def __init__(self, space: Keyspace, lease_ms: int) -> None:
        self.leases = Leases(space, lease_ms)
        self._space = space
        self._marker = Notifier(space, "marker")
        self._failed = False

    @property
    def closed(self) -> bool:
        return self._marker.cancelled

    def close(self) -> None:
        self._marker.cancel()

    def pop(
        self,
        limit: int,
        timeout: float | None,
        *,
        finished: Item | None = None,
        on_block: Callable[[], None] | None = None,
    ) -> list[Item]:
        """Lease up to ``limit`` keys. ``finished`` is done and forgotten in the same round trip."""
        give_up = time.monotonic() + (float("inf") if timeout is None else timeout)
        notified = False
        while True:
            items: list[Item] = []
            self.leases.expect()
            try:
                closed = self.closed
                if finished is not None or not closed:
                    items = self._lease(0 if closed else min(limit, KEYS_PER_CALL), finished)
            finally:
                self.leases.acquired(items)
            finished = None
            if closed:
                if notified:
                    self._marker.pass_on()
                raise QueueClosed(f"this handle of the queue {self._space.name!r} is closed")
            if items or (left := give_up - time.monotonic()) <= 0:
                return items
            if on_block is not None:
                on_block()
            notified = self._marker.wait(left)

    def _lease(self, limit: int, finished: Item | None) -> list[Item]:
        leases, token = self.leases, new_token()
        clock = leases.now
        began = clock()
        deadline = began + leases.lease_ms / 1000
        reply = self._send(limit, token, finished)
        if finished is not None:
            if reply["lost"]:
                log.warning("the lease on %r had passed on before its work ended", finished.key)
                leases.forgive([finished], if_held_at=began)
            leases.ended([finished], lost=reply["lost"])
        items, now, alone = [], reply["now"] / 1000, False
        for key, entry in zip(reply["keys"], reply["entries"], strict=True):
            order, _, progress = entry.partition("|")  # See entries.lua.
            priority, _, _, since = order.split()
            item = Item(key, int(priority), 1, int(since) / 1000, now, key, token, deadline, clock)
            if progress:
                _, attempts, lapses, first, _ = progress.split(maxsplit=4)
                item.attempts, item.initial_attempt_timestamp = int(attempts), int(first) / 1000
                alone = lapses != "0"
            items.append(item)
        for item, unit in zip(items, reply.get("units", ()), strict=False):
            item.key, item.members = unit["name"], tuple(unit["members"])
        return self._confirmed(items) if alone or deadline < leases.half_a_lease_on() else items

    def _confirmed(self, items: list[Item]) -> list[Item]:
        """Those that are still ours. An outage may have held the reply up past their lease.

        It also tells Redis that a key which was leased alone has reached its worker.
        """
        if self.leases.renew(items):
            return items
        self.leases.forgive(item for item in items if item._lost)
        return [item for item in items if not item._lost]

    def _send(self, limit: int, token: str, finished: Item | None) -> Any:
        forgiven = self.leases.take_forgiven()
        request = Pop(limit, self.leases.lease_ms, token)
        request.forgiven = [(item._id, item._token) for item in forgiven]
        if finished is not None:
            request.finished = Finished(finished._id, finished._token, not finished._keeps_failures)
        try:
            # A pop that is not confirmed has still leased its keys, which are then out of reach
            # until they lapse. So after one has failed, something harmless goes first.
            if self._failed:
                self._space.fail_fast().send(Look(), durable=True)
            reply = self._space.send(request, should_retry=lambda: not self.closed)
        except redis.RedisError as error:
            self._failed = True
            self.leases.forgive(
                [*forgiven, finished] if finished and is_outage(error) else forgiven
            )
            raise
        self._failed = False
        return reply.data

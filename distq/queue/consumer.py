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
from distq.queue.scripts import KEYS, KEYS_PER_CALL, LOOK, Machine
from distq.scripting.bell import Bell
from distq.scripting.identity import new_token
from distq.scripting.keyspace import Keyspace
from distq.scripting.outage import is_outage

log = logging.getLogger("distq")


class Consumer:
    def __init__(self, space: Keyspace, lease_ms: int, machine: Machine = KEYS) -> None:
        self.leases = Leases(space, lease_ms, machine.end)
        self._pop = machine.pop
        self._space = space
        self._marker = Bell(space, "marker")
        self._failed = False

    @property
    def closed(self) -> bool:
        return self._marker.hushed

    def close(self) -> None:
        self._marker.hush()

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
        rang = False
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
                if rang:
                    self._marker.pass_on()
                raise QueueClosed(f"this handle of the queue {self._space.name!r} is closed")
            if items or (left := give_up - time.monotonic()) <= 0:
                return items
            if on_block is not None:
                on_block()
            rang = self._marker.wait(left)

    def _lease(self, limit: int, finished: Item | None) -> list[Item]:
        leases, token = self.leases, new_token()
        clock = leases.now
        began = clock()
        deadline = began + leases.lease_ms / 1000
        reply = self._send(limit, token, finished)
        if finished is not None:
            if reply["lost"]:
                log.warning("the lease on %r had passed on before its work ended", finished.key)
                leases.excuse([finished], if_held_at=began)
            leases.ended([finished], lost=reply["lost"])
        items, now, alone = [], reply["now"] / 1000, False
        for key, entry in zip(reply["keys"], reply["entries"], strict=True):
            order, _, progress = entry.partition("|")  # See state.lua.
            priority, _, _, since = order.split()
            item = Item(key, int(priority), 1, int(since) / 1000, now, key, token, deadline, clock)
            if progress:
                _, attempts, lapses, first, _ = progress.split(maxsplit=4)
                item.attempts, item.initial_attempt_timestamp = int(attempts), int(first) / 1000
                alone = lapses != "0"
            items.append(item)
        for item, unit in zip(items, reply.get("extras", ()), strict=False):
            item.key, item.members = unit["name"], tuple(unit["members"])
        return self._confirmed(items) if alone or deadline < leases.half_a_lease_on() else items

    def _confirmed(self, items: list[Item]) -> list[Item]:
        """Those that are still ours. An outage may have held the reply up past their lease.

        It also tells Redis that a key which was leased alone has reached its worker.
        """
        if self.leases.renew(items):
            return items
        self.leases.excuse(item for item in items if item._lost)
        return [item for item in items if not item._lost]

    def _send(self, limit: int, token: str, finished: Item | None) -> Any:
        excused = self.leases.take_excused()
        ending = finished and {
            "key": finished._id,
            "token": finished._token,
            "forget": not finished._keeps_failures,
        }
        excuses = [(item._id, item._token) for item in excused] or None
        call = self._pop(
            limit=limit, lease=self.leases.lease_ms, token=token, finished=ending, excuses=excuses
        )
        try:
            # A pop that is not confirmed has still leased its keys, which are then out of reach
            # until they lapse. So after one has failed, something harmless goes first.
            if self._failed:
                self._space.hurried().send(LOOK(), safe=True)
            reply = self._space.send(call, patient=lambda: not self.closed)
        except redis.RedisError as error:
            self._failed = True
            self.leases.excuse([*excused, finished] if finished and is_outage(error) else excused)
            raise
        self._failed = False
        return reply.data

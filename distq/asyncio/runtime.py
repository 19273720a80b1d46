"""The runtime in which the shared coroutines really suspend. See ``distq.redis.runtime``."""

from __future__ import annotations

import asyncio
import logging
import math
from contextlib import suppress
from typing import Any

from distq.asyncio.transport import AsyncTransport
from distq.redis.runtime import Background, Routine, Signal
from distq.redis.transport import Transport

log = logging.getLogger("distq")

_WAIT_FOR_CLEAN_UP, _LONGEST_CLEAN_UP = 1.0, 5.0

_tasks: set[asyncio.Task[Any]] = set()
"""The event loop holds its tasks only weakly."""


class _Signal:
    def __init__(self) -> None:
        self._is_set = False
        self._waiter: asyncio.Future[None] | None = None

    def set(self) -> None:
        self._is_set = True
        if (waiter := self._waiter) is None or waiter.done():
            return
        with suppress(RuntimeError):  # This thread has no loop.
            if (task := asyncio.current_task()) and task.get_loop() is waiter.get_loop():
                _resolve(waiter)
                return
        with suppress(RuntimeError):  # The loop has been closed.
            waiter.get_loop().call_soon_threadsafe(_resolve, waiter)

    async def wait(self, seconds: float = math.inf) -> bool:
        loop = asyncio.get_running_loop()
        waiter = self._waiter = loop.create_future()
        if not self._is_set:
            timer = loop.call_later(seconds, _resolve, waiter) if seconds < math.inf else None
            try:
                await waiter
            finally:
                if timer is not None:
                    timer.cancel()
        was_set, self._is_set, self._waiter = self._is_set, False, None
        return was_set


def _resolve(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


class _Uncancellable(asyncio.Task[None]):
    """``asyncio.run`` cancels every task as it ends, and then waits for them."""

    def cancel(self, msg: object = None) -> bool:
        return False


class _Asyncio:
    is_async = True

    def transport(self, client: Any, key: bytes) -> Transport:
        return AsyncTransport(client, key)

    def signal(self) -> Signal:
        return _Signal()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def spawn(self, routine: Routine, name: str) -> asyncio.Task[Any]:
        return _kept(asyncio.get_running_loop().create_task(routine(), name=name))

    async def join(self, background: Background, seconds: float = math.inf) -> None:
        assert isinstance(background, asyncio.Task)
        if not background.done():
            await asyncio.wait([background], timeout=seconds if seconds < math.inf else None)

    async def clean_up(self, routine: Routine) -> None:
        await self.join(self.start_clean_up(routine), _WAIT_FOR_CLEAN_UP)

    async def join_clean_ups(self) -> None:
        for task in asyncio.all_tasks():
            if isinstance(task, _Uncancellable):
                await self.join(task)

    def start_clean_up(self, routine: Routine) -> asyncio.Task[None]:
        async def insist() -> None:
            # The work has a task of its own, because a socket's time-out cancels that.
            work = None
            while work is None or work.cancelled():
                work = self.spawn(routine, "distq-clean-up")
                await self.join(work, _LONGEST_CLEAN_UP)
            if not work.done():
                work.cancel()
            elif error := work.exception():
                log.warning("could not clean up after a cancelled call: %s", error)

        return _kept(_Uncancellable(insist(), name="distq-clean-up"))


def _kept(task: asyncio.Task[Any]) -> asyncio.Task[Any]:
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


ASYNCIO = _Asyncio()

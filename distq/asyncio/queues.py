"""The queues for asyncio. Their operations are those of ``distq.queue``, in the other runtime."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Coroutine, Generator
from contextlib import asynccontextmanager, suppress
from functools import cached_property, partial
from typing import Any

from distq.asyncio.runtime import ASYNCIO
from distq.clock import Duration
from distq.queue import base, binder, scheduling, work
from distq.queue.item import Item
from distq.redis.runtime import Routine, Signal

_LONGEST_CLOSE = 1.0


class _Queue(base.Queue):
    _runtime = ASYNCIO

    def __aiter__(self) -> AsyncIterator[Item]:
        """Yield items until the handle is closed, holding each while the loop's body runs.

        The next turn finishes an item that the body did not settle, and resets its backoff. An
        exception or ``break`` retries it, and a cancellation hands it back.
        """
        return _Loop(self)

    @asynccontextmanager
    async def hold(self, item: Item) -> AsyncIterator[Item]:
        """Renew the lease in the background. A block that is cancelled hands the item back."""
        added = await self._leases.start_holding([item])
        try:
            yield item
        except asyncio.CancelledError:
            if added:
                await ASYNCIO.clean_up(partial(self._abandon, item, counts=False))
            raise
        finally:
            self._leases.stop_holding(added)

    def run(self) -> Coroutine[Any, Any, None]:
        """Stand for leader in the background, until closed. It need not be awaited."""
        self._elector.start()
        return _Optional(partial(asyncio.sleep, 0))

    def close(self) -> Coroutine[Any, Any, None]:
        """Stop this handle's pops and loops at once. It is safe in a signal handler.

        Await it to wait, for a second at most, until the handle's background tasks have ended.
        """
        self._close()
        return _Optional(self._release)

    async def close_with_drain(self, timeout: Duration | None = None) -> bool:
        """Close, wait for this handle's leases, and say whether they ended in time."""
        is_drained = await super().close_with_drain(timeout)
        await self._release()
        return is_drained

    async def _release(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_CLOSE):
                await asyncio.sleep(0)  # The pops that were woken leave first.
                await self._elector.join()
                await self._consumer.marker.release()
                await self._leases.release()


class WorkQueue(_Queue, work.WorkQueue):
    __doc__ = work.WorkQueue.__doc__


class SchedulingQueue(_Queue, scheduling.SchedulingQueue):
    __doc__ = scheduling.SchedulingQueue.__doc__


class BinderQueue(_Queue, binder.BinderQueue):
    __doc__ = binder.BinderQueue.__doc__


class _Loop:
    """No generator, since that would learn too late whether its task is being cancelled."""

    def __init__(self, queue: _Queue) -> None:
        self._queue = queue
        self._item: Item | None = None
        self._task: asyncio.Task[Any] | None = None
        self._cancels = 0
        self._left: Signal = ASYNCIO.signal()
        self._is_guarded = False

    def __aiter__(self) -> _Loop:
        return self

    async def __anext__(self) -> Item:
        last, self._item, self._task = self._item, None, asyncio.current_task()
        if not self._is_guarded:
            self._is_guarded = True
            ASYNCIO.spawn(partial(_guard, self._left), "distq-loop")
        self._item = await self._queue._next(last)
        if self._item is None:
            self._left.set()
            raise StopAsyncIteration
        self._cancels = self._task.cancelling() if self._task else 0
        return self._item

    async def aclose(self) -> None:
        if abandon := self._leave():
            await ASYNCIO.clean_up(abandon)

    def __del__(self) -> None:
        if (abandon := self._leave()) is None or self._task is None:
            return
        with suppress(RuntimeError):  # The loop has been closed, and the lease will lapse.
            if asyncio.get_running_loop() is self._task.get_loop():
                ASYNCIO.start_clean_up(abandon)

    def _leave(self) -> Routine | None:
        item, self._item = self._item, None
        self._left.set()
        if item is None or item._ended:
            return None
        self._queue._leases.stop_holding([item])
        is_cancelled = self._task is not None and self._task.cancelling() > self._cancels
        return partial(self._queue._abandon, item, counts=not is_cancelled)


async def _guard(left: Signal) -> None:
    """``asyncio.run`` ends once the tasks that it cancels have. This one stays for the clean-up."""
    try:
        await left.wait()
    except asyncio.CancelledError:
        await left.wait(_LONGEST_CLOSE)
        await ASYNCIO.join_clean_ups()


class _Optional(Coroutine[Any, Any, None]):
    """A coroutine that nobody has to await."""

    def __init__(self, routine: Routine) -> None:
        self._routine = routine

    @cached_property
    def _started(self) -> Coroutine[Any, Any, None]:
        return self._routine()

    def __await__(self) -> Generator[Any, None, None]:
        return self._started.__await__()

    def send(self, value: Any) -> Any:
        return self._started.send(value)

    def throw(self, *error: Any) -> Any:
        return self._started.throw(*error)

    def close(self) -> None:
        self._started.close()

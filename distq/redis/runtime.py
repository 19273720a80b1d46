"""What differs between threads and asyncio, so that all else can be written once.

That code is written as coroutines. With this runtime each ``await`` blocks the thread and never
suspends, so ``complete`` can run them with no event loop. ``distq.asyncio`` has the other runtime.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Protocol, TypeVar

from distq.redis.transport import BlockingTransport, Transport

T = TypeVar("T")
Routine = Callable[[], Coroutine[Any, Any, Any]]


def complete(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run one that awaits only the blocking runtime."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    raise AssertionError("a blocking call was suspended")


class Signal(Protocol):
    """Wakes one waiter, now or at its next wait."""

    def set(self) -> None:
        """Takes no lock, so any thread or signal handler may call it."""

    async def wait(self, seconds: float = math.inf) -> bool:
        """Returns whether it was set, and clears it."""


class Background(Protocol):
    """A thread or a task."""

    def done(self) -> bool: ...

    def cancel(self) -> bool:
        """A thread cannot be cancelled."""


class Runtime(Protocol):
    is_async: bool

    def transport(self, client: Any, key: bytes) -> Transport: ...

    def signal(self) -> Signal: ...

    async def sleep(self, seconds: float) -> None: ...

    def spawn(self, routine: Routine, name: str) -> Background: ...

    async def join(self, background: Background, seconds: float = math.inf) -> None: ...

    async def clean_up(self, routine: Routine) -> None:
        """For a task that has been cancelled: run this to its end, whatever else is cancelled."""


class _Signal:
    def __init__(self) -> None:
        self._tokens: SimpleQueue[None] = SimpleQueue()

    def set(self) -> None:
        if self._tokens.empty():
            self._tokens.put(None)

    async def wait(self, seconds: float = math.inf) -> bool:
        with suppress(Empty):
            self._tokens.get(timeout=_timeout(seconds))
            return True
        return False


class _Thread(threading.Thread):
    def done(self) -> bool:
        return not self.is_alive()

    def cancel(self) -> bool:
        return False


class _Blocking:
    is_async = False

    def transport(self, client: Any, key: bytes) -> Transport:
        return BlockingTransport(client, key)

    def signal(self) -> Signal:
        return _Signal()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def spawn(self, routine: Routine, name: str) -> Background:
        (thread := _Thread(target=lambda: complete(routine()), name=name, daemon=True)).start()
        return thread

    async def join(self, background: Background, seconds: float = math.inf) -> None:
        assert isinstance(background, _Thread)
        background.join(_timeout(seconds))

    async def clean_up(self, routine: Routine) -> None:
        await routine()


def _timeout(seconds: float) -> float | None:
    return None if seconds > 10**9 else max(seconds, 0)


BLOCKING: Runtime = _Blocking()

"""Wait until a script leaves a token on a list.

All who wait for one list through one client share a listener, whose connection is not the pool's.
So any number of them leave the pool to the calls that do the work, and can stop waiting at once.
"""

from __future__ import annotations

import math
import os
import secrets
import threading
import weakref
from contextlib import suppress
from typing import Any

from redis.exceptions import OutOfMemoryError

from distq.redis.executor import longest_block
from distq.redis.keyspace import Keyspace
from distq.redis.outage import FAILURES, OUTAGE_PAUSE, is_outage, jittered
from distq.redis.runtime import Background, Signal

_SHORTEST_BLOCK = 0.002  # Redis reads a time-out that rounds to zero as "for ever".
_LINGER, _LONGEST_STOP, _OWN_TTL = 2.0, 0.5, 10

_listeners: weakref.WeakValueDictionary[tuple[int, bytes], _Listener] = (
    weakref.WeakValueDictionary()
)


class Notifier:
    def __init__(self, space: Keyspace, name: str, *, polls: bool) -> None:
        """With ``polls``, one waiter is also woken now and then, in case a token was lost."""
        self._space, self._key, self._polls = space, space.key(name), polls
        self._listener: _Listener | None = None

    async def wait(self, signal: Signal, seconds: float = math.inf) -> bool:
        """Until ``signal`` is set, too. If it returns True, act on the token or ``pass_on``."""
        listener = self._listener
        if listener is None or listener.pid != os.getpid():
            new = _Listener(self._space, self._key, self._polls)
            listener = self._listener = _listeners.setdefault(
                (id(self._space.client), self._key), new
            )
        listener.add(signal)
        try:
            await signal.wait(seconds)
        except BaseException:
            if listener.remove(signal) is True:
                await self._space.runtime.clean_up(self.pass_on)
            raise
        if isinstance(news := listener.remove(signal), Exception):
            raise news
        return news

    async def pass_on(self) -> None:
        with suppress(*FAILURES):
            await self._space.transport.exchange(("RPUSH", self._key, 1))

    async def release(self) -> None:
        """End the listener's task, unless others need it. A thread ends by itself."""
        if self._listener is not None and self._space.runtime.is_async:
            await self._listener.stop_if_unused()


class _Listener:
    def __init__(self, space: Keyspace, key: bytes, polls: bool) -> None:
        self.pid = os.getpid()
        self._space, self._key, self._polls = space, key, polls
        self._own = space.key(f"hush:{secrets.token_hex(8)}")
        self._is_blocked, self._linger = False, _LINGER
        self._lock = threading.Lock()
        self._waiting: dict[Signal, None] = {}
        self._woken: dict[Signal, bool | Exception] = {}
        self._needed = space.runtime.signal()
        self._background: Background | None = None

    def add(self, signal: Signal) -> None:
        with self._lock:
            self._waiting[signal], self._linger = None, _LINGER
            if self._background is None or self._background.done():
                self._needed = self._space.runtime.signal()
                self._background = self._space.runtime.spawn(self._run, "distq-notifier")
            self._needed.set()

    def remove(self, signal: Signal) -> bool | Exception:
        with self._lock:
            self._waiting.pop(signal, None)
            return self._woken.pop(signal, False)

    async def stop_if_unused(self) -> None:
        if self._waiting or (background := self._background) is None:
            return
        self._linger = 0
        self._needed.set()
        if self._is_blocked:  # To drop the connection instead could lose a token on its way.
            with suppress(*FAILURES):
                commands = ("RPUSH", self._own, 1), ("EXPIRE", self._own, _OWN_TTL)
                await self._space.transport.exchange(*commands)
        await self._space.runtime.join(background, _LONGEST_STOP)
        if not self._waiting and background.cancel():
            self._background = None

    async def _run(self) -> None:
        transport, runtime = self._space.transport, self._space.runtime
        block = (
            "BLPOP",
            self._own,
            self._key,
            max(longest_block(self._space.client), _SHORTEST_BLOCK),
        )
        connection: Any = None
        try:
            while await self._is_needed():
                try:
                    connection = connection or await transport.open()
                    self._is_blocked = True
                    popped = await transport.ask(connection, block)
                    self._is_blocked, has_token = False, bool(popped) and popped[0] == self._key
                    if (has_token or self._polls) and not self._wake(True) and has_token:
                        await transport.ask(connection, ("RPUSH", self._key, 1))
                except Exception as error:
                    # A token may have been lost. The waiter's next call finds out.
                    is_passing = is_outage(error) or isinstance(error, OutOfMemoryError)
                    self._wake(is_passing or not self._polls or error)
                    broken, connection = connection, None
                    if broken:
                        await transport.close(broken)
                    await runtime.sleep(jittered(OUTAGE_PAUSE / 5))
        finally:  # On cancellation, a token on its way is lost, until others poll.
            if connection:
                await transport.close(connection)

    async def _is_needed(self) -> bool:
        while not self._waiting:
            if not await self._needed.wait(self._linger):
                with self._lock:
                    if not self._waiting:
                        self._background = None
                        return False
        return True

    def _wake(self, news: bool | Exception) -> bool:
        """Returns whether anybody was waiting."""
        with self._lock:
            if (signal := next(iter(self._waiting), None)) is not None:
                del self._waiting[signal]
                self._woken[signal] = news
                signal.set()
            return signal is not None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_listeners.clear)

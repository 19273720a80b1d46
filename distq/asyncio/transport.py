"""``distq.redis.transport``, for the clients of ``redis.asyncio``."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import redis
from hiredis import pack_command
from redis.asyncio import RedisCluster
from redis.asyncio.sentinel import SentinelConnectionPool

from distq.redis.outage import FAILURES
from distq.redis.transport import BORROWING, Command

_MOST_CALLS = 16
"""Of one urgency, at once. More would not be quicker, and a pool that is used up raises."""

_turns: weakref.WeakKeyDictionary[Any, tuple[object, list[asyncio.Semaphore]]] = (
    weakref.WeakKeyDictionary()
)


class AsyncTransport:
    def __init__(self, client: Any, key: bytes) -> None:
        self._client, self._key = client, key
        self.is_clustered = isinstance(client, RedisCluster)
        pool = getattr(client, "connection_pool", None)
        self.fails_over = self.is_clustered or isinstance(pool, SentinelConnectionPool)

    async def exchange(
        self,
        command: Command,
        then: Command | None = None,
        meanwhile: Callable[[], object] | None = None,
        is_urgent: bool = False,
    ) -> tuple[Any, Any]:
        with _heeding_cancels():
            async with self._turn(is_urgent):
                pool = await self._pool()
                if self.is_clustered:
                    connection = pool.acquire_connection()
                else:
                    connection = await pool.get_connection(*BORROWING)
                try:
                    packed = pack_command(command) + (pack_command(then) if then else b"")
                    await connection.send_packed_command(packed)
                    reply = await connection.read_response(disable_decoding=True)
                    return reply, then and await connection.read_response()
                except BaseException:
                    await self.close(connection)  # A reply may still be on its way.
                    raise
                finally:
                    if not self.is_clustered:
                        await pool.release(connection)
                    elif hasattr(pool, "release"):
                        pool.release(connection)
                    else:  # An older redis-py.
                        pool._free.append(connection)

    async def rediscover(self, error: Exception) -> None:
        with _heeding_cancels(), suppress(*FAILURES):
            if self.is_clustered:
                await self._client.nodes_manager.initialize()
            elif isinstance(error, redis.ReadOnlyError | redis.TimeoutError):
                await self._client.connection_pool.disconnect(inuse_connections=False)

    async def open(self, pool: Any = None, **settings: Any) -> Any:
        pool = pool or await self._pool()
        return pool.connection_class(**pool.connection_kwargs | settings)

    async def ask(self, connection: Any, command: Command) -> Any:
        with _heeding_cancels():
            await connection.connect()
            await connection.send_packed_command(pack_command(command))
        with _heeding_cancels():
            return await connection.read_response(disable_decoding=True)

    async def close(self, connection: Any) -> None:
        await connection.disconnect(nowait=True)

    async def _pool(self) -> Any:
        if not self.is_clustered:
            return self._client.connection_pool
        await self._client.initialize()
        return self._client.get_node_from_key(self._key)

    def _turn(self, is_urgent: bool) -> asyncio.Semaphore:
        """Timers and renewals have a quarter of the pool, so that they wait for no other calls.
        Those have half, and the rest is left to the program's own commands.
        """
        pool = self._client if self.is_clustered else self._client.connection_pool
        loop, (its_loop, turns) = asyncio.get_running_loop(), _turns.get(pool, (None, []))
        if its_loop is not loop:
            if self.is_clustered:
                size = pool.connection_kwargs.get("max_connections") or 100
            else:
                size = pool.max_connections or 100
            turns = [asyncio.Semaphore(max(min(size // n, _MOST_CALLS), 1)) for n in (2, 4)]
            _turns[pool] = loop, turns
        return turns[is_urgent]


@contextmanager
def _heeding_cancels() -> Iterator[None]:
    """Before Python 3.12, ``wait_for`` can swallow a cancellation, and redis-py uses it."""
    task = asyncio.current_task()
    assert task is not None
    before = task.cancelling()
    try:
        yield
    except Exception:
        if task.cancelling() <= before:
            raise
    if task.cancelling() > before:
        raise asyncio.CancelledError

"""Send commands to the server that has one key, whatever the client's topology."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

import redis
import redis.asyncio
from hiredis import pack_command
from redis.sentinel import SentinelConnectionPool

from distq.redis.outage import FAILURES

Client = redis.Redis | redis.RedisCluster
AsyncClient = redis.asyncio.Redis | redis.asyncio.RedisCluster
Command = tuple[Any, ...]

BORROWING = ("EVALSHA",) if redis.VERSION < (5, 3) else ()
"""The arguments of ``get_connection``: required then, and deprecated since."""


class Transport(Protocol):
    """Replies are not decoded, since some are binary."""

    is_clustered: bool
    fails_over: bool

    async def exchange(
        self,
        command: Command,
        then: Command | None = None,
        meanwhile: Callable[[], object] | None = None,
        is_urgent: bool = False,
    ) -> tuple[Any, Any]:
        """Both on one connection of the client's pool. What ``is_urgent`` waits for no others."""

    async def rediscover(self, error: Exception) -> None:
        """The server that we talk to may no longer be the primary."""

    async def open(self, pool: Any = None, **settings: Any) -> Any:
        """A connection to block on. It is like the pool's, but leaves them all free."""

    async def ask(self, connection: Any, command: Command) -> Any: ...

    async def close(self, connection: Any) -> None: ...


async def ask_once(
    transport: Transport, pool: Any, *commands: Command, **address: Any
) -> list[Any]:
    """On a connection of its own, which gives up soon on a server that cannot be reached."""
    impatient = {"socket_timeout": 1, "socket_connect_timeout": 1, "retry": None}
    connection = await transport.open(pool, **impatient, **address)
    try:
        return [await transport.ask(connection, command) for command in commands]
    finally:
        with suppress(redis.RedisError):
            await transport.close(connection)


class BlockingTransport:
    def __init__(self, client: Any, key: bytes) -> None:
        if isinstance(client, AsyncClient):
            raise TypeError("this is an asyncio Redis client: use the same name in distq.asyncio")
        self._client, self._key = client, key
        self.is_clustered = isinstance(client, redis.RedisCluster)
        pool = getattr(client, "connection_pool", None)
        self.fails_over = self.is_clustered or isinstance(pool, SentinelConnectionPool)

    async def exchange(
        self,
        command: Command,
        then: Command | None = None,
        meanwhile: Callable[[], object] | None = None,
        is_urgent: bool = False,
    ) -> tuple[Any, Any]:
        # A wait covers only its own connection's writes. Borrowing one also goes round the
        # client's own retries, and makes a small call a sixth quicker.
        pool = self._pool() if self.is_clustered else self._client.connection_pool
        connection = pool.get_connection(*BORROWING)
        try:
            packed = pack_command(command)
            connection.send_packed_command([packed + pack_command(then) if then else packed])
            if meanwhile is not None:
                meanwhile()
            reply = connection.read_response(disable_decoding=True)
            return reply, then and connection.read_response()
        except BaseException:
            connection.disconnect()  # A reply may still be on its way.
            raise
        finally:
            pool.release(connection)

    async def rediscover(self, error: Exception) -> None:
        with suppress(*FAILURES):
            if self.is_clustered:
                self._client.nodes_manager.initialize()
            elif isinstance(error, redis.ReadOnlyError | redis.TimeoutError):
                self._client.connection_pool.disconnect(inuse_connections=False)

    async def open(self, pool: Any = None, **settings: Any) -> Any:
        pool = pool or self._pool()
        (connection := pool.connection_class(**pool.connection_kwargs | settings)).connect()
        return connection

    async def ask(self, connection: Any, command: Command) -> Any:
        connection.send_packed_command([pack_command(command)])
        return connection.read_response(disable_decoding=True)

    async def close(self, connection: Any) -> None:
        connection.disconnect()

    def _pool(self) -> Any:
        client = self._client
        if self.is_clustered:
            client = client.get_redis_connection(client.get_node_from_key(self._key))
        return client.connection_pool

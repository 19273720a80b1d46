"""Run one program on the server that has its keys, retrying in an outage."""

from __future__ import annotations

import logging
import re
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import redis
from hiredis import pack_command
from redis.exceptions import MovedError, NoScriptError, OutOfMemoryError
from redis.sentinel import SentinelConnectionPool

from distq import heartbeat
from distq.errors import DistqError
from distq.redis.outage import FAILURES, is_outage, pause_after
from distq.redis.script import Program

log = logging.getLogger("distq")

Client = redis.Redis | redis.RedisCluster
Command = tuple[Any, ...]

LONGEST_RETRY = 240  # Redis remembers a call for 300 s. After that it would run twice.
_RETRY_ALONE, _RETRY_WITH_FAILOVER = 5.0, 45.0
_OLDEST_SERVER = (7, 0)
_BORROWING = ("EVALSHA",) if redis.VERSION < (5, 3) else ()  # Required then, and deprecated since.
_FEW_TRIES = 4
_LONGEST_WAIT = 2.0
_ONE_NODE = "this is one node of a Redis Cluster: use distq.connect(url)"


@dataclass
class ClientOptions:
    """How one client is used. ``connect`` reads the first three from the URL."""

    retry_for: float | None = None
    wait_replicas: int = 0
    wait_aof: bool = False
    reached: bool = False
    """Until a server has answered, a wrong address is likelier than an outage."""
    version_checked: bool = False
    eviction_checked: bool = False


_options: weakref.WeakKeyDictionary[Client, ClientOptions] = weakref.WeakKeyDictionary()


def options_of(client: Client) -> ClientOptions:
    return _options.setdefault(client, ClientOptions())


def longest_block(client: Client) -> float:
    """How long a command may block, to stay inside the socket's time-out."""
    socket_timeout = client.get_connection_kwargs().get("socket_timeout")
    return min(_LONGEST_WAIT, socket_timeout / 2 if socket_timeout else _LONGEST_WAIT)


class Execution(NamedTuple):
    program: Program
    arguments: Sequence[Any]
    durable: bool
    """Return only once the replicas or the disk have all that it saw and did."""
    should_retry: Callable[[], bool]
    """An outage is waited out while this holds, and for the client's ``retry_for`` at most."""
    meanwhile: Callable[[], object] | None
    """Called while Redis runs the script, each time that it is sent."""


class Executor:
    """Runs programs on the server that has ``key``."""

    def __init__(self, client: Client, key: bytes) -> None:
        self._client: Any = client
        self._key = key
        self._options = options_of(client)
        self._clustered = isinstance(client, redis.RedisCluster)
        self._options.reached |= self._clustered  # It could not have been made otherwise.

    @property
    def is_durable(self) -> bool:
        return bool(self._options.wait_replicas or self._options.wait_aof)

    def run(self, execution: Execution) -> Any:
        """The script's reply."""
        options, failures = self._options, 0
        give_up = time.monotonic() + LONGEST_RETRY
        while True:
            try:
                if not options.version_checked:
                    self._check_version()
                if not options.eviction_checked and execution.program.script.effect != "reads":
                    self._check_eviction_policy()
                return self._evaluate(execution)
            except FAILURES as error:
                options.reached |= isinstance(error, redis.ResponseError)
                failures += 1
                heartbeat.beat()  # To wait an outage out is not to stall.
                give_up = min(give_up, time.monotonic() + self._retry_for())
                worth_retrying = failures < _FEW_TRIES or (
                    options.reached and execution.should_retry()
                )
                is_moved = isinstance(error, MovedError) or str(error).startswith("MOVED ")
                if is_moved and not self._clustered:
                    raise redis.ResponseError(_ONE_NODE) from None
                if not worth_retrying or not is_outage(error):
                    raise _explained(error) from None
                time.sleep(pause_after(failures))
                self._rediscover(error)
                if time.monotonic() >= give_up:
                    raise _explained(error) from None

    def _evaluate(self, execution: Execution) -> Any:
        program, arguments, durable, _, meanwhile = execution
        wait = self._wait_command() if durable else None
        try:
            reply, waited = self._exchange((b"EVALSHA", program.sha, *arguments), wait, meanwhile)
        except NoScriptError:
            reply, waited = self._exchange((b"EVAL", program.source, *arguments), wait, meanwhile)
        options = self._options
        options.reached = True
        if durable:
            on_disk, replicas = waited if options.wait_aof else (True, waited)
            if not on_disk or replicas < options.wait_replicas:
                where = f"{replicas} of {options.wait_replicas} replicas" if on_disk else "no disk"
                raise redis.TimeoutError(f"the write has reached {where}, so it may yet be lost")
        return reply

    def _exchange(
        self, command: Command, wait: Command | None, meanwhile: Callable[[], object] | None
    ) -> tuple[Any, Any]:
        # A wait covers only its own connection's writes. Borrowing one also goes round the
        # client's own retries, and makes a small call a sixth quicker.
        pool = self._server().connection_pool
        connection = pool.get_connection(*_BORROWING)
        try:
            packed = pack_command(command)
            connection.send_packed_command([packed + pack_command(wait) if wait else packed])
            if meanwhile is not None:
                meanwhile()
            reply = connection.read_response(disable_decoding=True)  # Blobs are binary.
            return reply, wait and connection.read_response()
        except BaseException:
            connection.disconnect()  # A reply may still be on its way.
            raise
        finally:
            pool.release(connection)

    def _wait_command(self) -> Command:
        name = ("WAITAOF", 1) if self._options.wait_aof else ("WAIT",)
        timeout = max(int(1000 * longest_block(self._client)), 1)
        return (*name, self._options.wait_replicas, timeout)

    def _server(self) -> Any:
        if not self._clustered:
            return self._client
        return self._client.get_redis_connection(self._client.get_node_from_key(self._key))

    def _retry_for(self) -> float:
        if self._options.retry_for is not None:
            return self._options.retry_for
        fails_over = self._clustered or isinstance(
            self._client.connection_pool, SentinelConnectionPool
        )
        return _RETRY_WITH_FAILOVER if fails_over else _RETRY_ALONE

    def _rediscover(self, error: Exception) -> None:
        """The server that we talk to may no longer be the primary."""
        with suppress(*FAILURES):
            if self._clustered:
                self._client.nodes_manager.initialize()
            elif isinstance(error, redis.ReadOnlyError | redis.TimeoutError):
                self._client.connection_pool.disconnect(inuse_connections=False)

    def _check_version(self) -> None:
        """An older server would stop a script half-way, at a command that it lacks."""
        with suppress(redis.ResponseError):  # It is forbidden, or this is fakeredis.
            version = str(self._server().info("server").get("redis_version", ""))
            numbers = tuple(map(int, re.findall(r"\d+", version)[:2]))
            if numbers and numbers < _OLDEST_SERVER:
                raise DistqError(
                    f"distq needs Redis 7.0 or newer, or Valkey, but this is {version}"
                )
        self._options.version_checked = True

    def _check_eviction_policy(self) -> None:
        """Warn, once for each client, of a Redis that may evict. INFO works where CONFIG won't."""
        with suppress(redis.ResponseError):  # It is forbidden, or this is fakeredis.
            policy = self._server().info("memory").get("maxmemory_policy", "noeviction")
            if policy.startswith("volatile"):
                _warn(policy, "forget a call, so that one whose reply was lost runs twice")
            elif policy != "noeviction":
                _warn(policy, "drop queued keys and the ledger")
        self._options.eviction_checked = True


def _warn(policy: str, harm: str) -> None:
    log.warning("a full Redis may %s: set maxmemory-policy to noeviction, not %s", harm, policy)


def _explained(error: Exception) -> Exception:
    if isinstance(error, OutOfMemoryError):
        return OutOfMemoryError("its memory is full (maxmemory), so it takes no new work")
    # So that callers have one root to catch.
    return error if isinstance(error, redis.RedisError) else redis.ConnectionError(str(error))

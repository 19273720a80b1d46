"""Run one script on the server that has its keys, retrying in an outage."""

from __future__ import annotations

import math
import re
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import redis
from msgspec import Struct
from redis.exceptions import MovedError, NoScriptError, OutOfMemoryError
from redis.utils import str_if_bytes

from distq import heartbeat
from distq.errors import DistqError
from distq.redis.outage import FAILURES, is_outage, pause_after
from distq.redis.runtime import Runtime
from distq.redis.script import LIBRARY_PREFIX, Script, link
from distq.redis.sentinels import Sentinels
from distq.redis.transport import Command, ask_once

LONGEST_RETRY = 240  # Redis remembers a call for 300 s. After that it would run twice.
_RETRY_ALONE, _RETRY_WITH_FAILOVER = 5.0, 45.0
_COUNT_FOR_MS = 100
_OLDEST_SERVER = (7, 0)
_FEW_TRIES = 4
_LONGEST_WAIT = 2.0
_EVAL_FOR = 60.0  # After a server has refused Functions.
_LIBRARIES_KEPT = 4
_CHECK_EVICTION_EVERY = 60.0
_ONE_NODE = "this is one node of a Redis Cluster: use distq.connect(url)"


@dataclass
class Known:
    """What a client has learnt of one keyspace from its replies."""

    replicas: int = 0
    has_limits: bool = False
    short_since: float | None = None
    """Since when too few replicas have answered, by the monotonic clock."""
    hides_replicas: bool = False
    counted_at: float = -math.inf


class ReplicasBehind(redis.TimeoutError):
    def __init__(self, reached: int, wanted: int) -> None:
        super().__init__(
            f"the write has reached {reached} of {wanted} replicas, so it may yet be lost"
        )
        self.reached = reached


class PrimaryInDoubt(redis.TimeoutError):
    def __init__(self) -> None:
        super().__init__(
            "Redis has lost a replica, and most Sentinels do not confirm that this server is "
            "still its primary, so the write may yet be lost"
        )


@dataclass
class ClientOptions:
    """How one client is used. ``connect`` reads the first three from the URL."""

    retry_for: float | None = None
    wait_replicas: int | None = None
    """With None, it is as many as each keyspace has seen the server have."""
    wait_aof: bool = False
    reached: bool = False
    """Until a server has answered, a wrong address is likelier than an outage."""
    version_checked: bool = False
    eviction_checked_at: float = -math.inf
    known: dict[bytes, Known] = field(default_factory=dict)
    """By each keyspace's first key."""
    formats_checked: set[str] = field(default_factory=set)
    """The prefixes of the keyspaces that a pipeline may write to, as they need no migration."""
    answered_at: float = 0
    """When a script last returned, by the monotonic clock."""
    evals_until: float = 0
    """Until then scripts are sent with EVAL, since the server has refused Functions."""


_options: weakref.WeakKeyDictionary[Any, ClientOptions] = weakref.WeakKeyDictionary()


def options_of(client: Any) -> ClientOptions:
    return _options.setdefault(client, ClientOptions())


def longest_block(client: Any) -> float:
    """How long a command may block, to stay inside the socket's time-out."""
    socket_timeout = client.get_connection_kwargs().get("socket_timeout")
    return min(_LONGEST_WAIT, socket_timeout / 2 if socket_timeout else _LONGEST_WAIT)


class Execution(Struct, gc=False):
    script: Script
    arguments: Sequence[Any]
    durable: bool
    """Return only once the replicas, and perhaps the disk, have all that it saw and did."""
    replicas: int
    follows_replicas: bool
    """Their number is the keyspace's, so a shortfall is for the caller to deal with."""
    should_retry: Callable[[], bool]
    """An outage is waited out while this holds, and for the client's ``retry_for`` at most."""
    meanwhile: Callable[[], object] | None
    """Called while Redis runs the script, each time that it is sent."""


class Executor:
    """Runs scripts on the server that has ``key``."""

    def __init__(self, client: Any, key: bytes, runtime: Runtime) -> None:
        self._client, self._runtime = client, runtime
        self.transport = runtime.transport(client, key)
        self.sentinels = Sentinels.of(client)
        self._options = options_of(client)
        # A cluster's client cannot be made without reaching a server.
        self._options.reached |= isinstance(client, redis.RedisCluster)

    async def run(self, execution: Execution) -> Any:
        """The script's reply."""
        options, failures = self._options, 0
        give_up = time.monotonic() + LONGEST_RETRY
        while True:
            try:
                if not options.version_checked:
                    await self._check_version()
                is_due = time.monotonic() > options.eviction_checked_at + _CHECK_EVICTION_EVERY
                if is_due and execution.script.effect == "adds":
                    await self._check_eviction_policy()
                return await self._evaluate(execution)
            except FAILURES as error:
                if isinstance(error, ReplicasBehind) and execution.follows_replicas:
                    raise
                options.reached |= isinstance(error, redis.ResponseError)
                failures += 1
                heartbeat.beat()  # To wait an outage out is not to stall.
                give_up = min(give_up, time.monotonic() + self.retry_for())
                worth_retrying = (
                    failures < _FEW_TRIES
                    or (options.reached and execution.should_retry())
                    or str(error) == "Too many connections"  # Other threads have the whole pool.
                )
                is_moved = isinstance(error, MovedError) or str(error).startswith("MOVED ")
                if is_moved and not self.transport.is_clustered:
                    raise redis.ResponseError(_ONE_NODE) from None
                if not worth_retrying or not is_outage(error):
                    raise _explained(error) from None
                await self._runtime.sleep(pause_after(failures))
                await self.rediscover(error, is_lasting=failures > 1)
                if time.monotonic() >= give_up:
                    raise _explained(error) from None

    async def rediscover(self, error: Exception, *, is_lasting: bool) -> None:
        """One failure is usually a stale connection, which is no reason to ask the Sentinels."""
        if self.sentinels and is_lasting:
            await self.sentinels.prefer_the_newest(self.transport)
        await self.transport.rediscover(error)

    async def _evaluate(self, execution: Execution) -> Any:
        options, durable = self._options, execution.durable
        replies = await self._call_function(execution) or await self._call_script(execution)
        reply, waited = replies
        options.reached, options.answered_at = True, time.monotonic()
        if durable:
            on_disk, replicas = waited if options.wait_aof else (True, waited)
            if not on_disk:
                raise redis.TimeoutError("the write has reached no disk, so it may yet be lost")
            # A reply that brings another number of replicas is judged by that.
            if replicas < execution.replicas and not _names_fewer(reply[0], execution.replicas):
                raise ReplicasBehind(replicas, execution.replicas)
        return reply

    async def _call_function(self, execution: Execution) -> tuple[Any, Any] | None:
        """Return None if nothing has run, and EVAL is to be tried."""
        if time.monotonic() < self._options.evals_until:
            return None
        effect = execution.script.effect
        if effect == "reads" and (execution.durable or execution.follows_replicas):
            effect = "moves"
        function = f"{link().name}_{effect}"
        for _ in range(2):
            try:
                return await self._exchange(execution, b"FCALL", function)
            except OutOfMemoryError:
                return None  # An EVAL still gives a call that has run its earlier reply.
            except redis.ResponseError as error:
                is_missing = str(error).startswith("Function not found")
                if not (is_missing or _is_denied(error)):
                    raise
            if not (is_missing and await self._load_library()):
                break
        self._options.evals_until = time.monotonic() + _EVAL_FOR
        return None

    async def _load_library(self) -> bool:
        """Return whether the server has it now. A replica or a full server takes none."""
        exchange = self.transport.exchange
        try:
            listing = "FUNCTION", "LIST", "LIBRARYNAME", f"{LIBRARY_PREFIX}*"
            others = set(
                re.findall(rf"{LIBRARY_PREFIX}[0-9a-f]{{40}}", str(await exchange(listing)))
            )
            await exchange(("FUNCTION", "LOAD", link().library))
        except redis.ResponseError as error:
            return "already exists" in str(error)
        # Each release leaves one. A process that still needs its own loads that again.
        for name in others - {link().name} if len(others) >= _LIBRARIES_KEPT else ():
            with suppress(redis.ResponseError):
                await exchange(("FUNCTION", "DELETE", name))
        return True

    async def _call_script(self, execution: Execution) -> tuple[Any, Any]:
        try:
            return await self._exchange(execution, b"EVALSHA", link().sha)
        except NoScriptError:
            return await self._exchange(execution, b"EVAL", link().source)

    async def _exchange(self, execution: Execution, *start: Any) -> tuple[Any, Any]:
        wait = self._wait_command(execution.replicas) if execution.durable else None
        return await self.transport.exchange(
            (*start, *execution.arguments), wait, execution.meanwhile, execution.script.idempotent
        )

    def _wait_command(self, replicas: int) -> Command:
        name = ("WAITAOF", 1) if self._options.wait_aof else ("WAIT",)
        timeout = max(int(1000 * longest_block(self._client)), 1)
        return (*name, replicas, timeout)

    def retry_for(self, *, may_fail_over: bool = False) -> float:
        if self._options.retry_for is not None:
            return self._options.retry_for
        return _RETRY_WITH_FAILOVER if may_fail_over or self.transport.fails_over else _RETRY_ALONE

    async def _info(self, section: str) -> dict[str, str]:
        """Empty if INFO is forbidden, or this is fakeredis. INFO works where CONFIG won't."""
        with suppress(redis.ResponseError):
            text, _ = await self.transport.exchange(("INFO", section))
            return dict(re.findall(r"(\w+):(.*)\r", str_if_bytes(text)))
        return {}

    async def count_replicas(self, expected: int, *, caught_up: bool = False) -> int:
        """For a server whose scripts cannot. One that has no WAIT is taken to have none."""
        wait = "WAIT", expected + 1, _COUNT_FOR_MS
        with suppress(redis.ResponseError):
            if caught_up:
                count, _ = await self.transport.exchange(wait)
            else:  # A new connection has written nothing, so no replica is behind it.
                (count,) = await ask_once(self.transport, None, wait)
            return int(count)
        return 0

    async def _check_version(self) -> None:
        """An older server would stop a script half-way, at a command that it lacks."""
        version = (await self._info("server")).get("redis_version", "")
        numbers = tuple(map(int, re.findall(r"\d+", version)[:2]))
        if numbers and numbers < _OLDEST_SERVER:
            raise DistqError(f"distq needs Redis 7.0 or newer, or Valkey, but this is {version}")
        self._options.version_checked = True

    async def _check_eviction_policy(self) -> None:
        memory = await self._info("memory")
        policy = memory.get("maxmemory_policy", "")
        if policy.startswith("allkeys") and memory.get("maxmemory") != "0":
            raise DistqError(
                f"with maxmemory-policy {policy}, a full Redis drops waiting work and limits: "
                "set it to noeviction or volatile-lru, or give distq a Redis that is not a cache"
            )
        self._options.eviction_checked_at = time.monotonic()


def _names_fewer(text: bytes, replicas: int) -> bool:
    return text.startswith(b"!") and 0 <= int(text[1 : text.index(b" ")]) < replicas


def _is_denied(error: Exception) -> bool:
    """Whether an ACL or a managed service has no FCALL for us. Both name the command."""
    return bool(re.search(r"(unknown command|permissions to run the) .fcall", str(error), re.I))


def _explained(error: Exception) -> Exception:
    if isinstance(error, OutOfMemoryError):
        return OutOfMemoryError("its memory is full (maxmemory), so it takes no new work")
    # So that callers have one root to catch.
    return error if isinstance(error, redis.RedisError) else redis.ConnectionError(str(error))

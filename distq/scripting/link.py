"""Getting one script to the server that has its keys: again after an outage, and to stay."""

from __future__ import annotations

import logging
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

from distq.scripting.outage import FAILURES, is_outage, pause_after
from distq.scripting.script import Script

log = logging.getLogger("distq")

Client = redis.Redis | redis.RedisCluster
Command = tuple[Any, ...]

LONGEST_RETRY = 240  # Redis remembers a call for 300 s. After that it would run twice.
_RETRY_ALONE, _RETRY_WITH_FAILOVER = 5.0, 45.0
_FEW_TRIES = 4
_LONGEST_WAIT = 2.0
_ONE_NODE = "this is one node of a Redis Cluster: use distq.connect(url)"


@dataclass
class Terms:
    """How one client is used. ``connect`` reads the first three from the URL."""

    retry_for: float | None = None
    wait_replicas: int = 0
    wait_aof: bool = False
    reached: bool = False
    """Until a server has answered, a wrong address is likelier than an outage."""
    vetted: bool = False


_terms: weakref.WeakKeyDictionary[Client, Terms] = weakref.WeakKeyDictionary()


def terms_of(client: Client) -> Terms:
    return _terms.setdefault(client, Terms())


def longest_block(client: Client) -> float:
    """How long a command may block, to stay inside the socket's time-out."""
    socket_timeout = client.get_connection_kwargs().get("socket_timeout")
    return min(_LONGEST_WAIT, socket_timeout / 2 if socket_timeout else _LONGEST_WAIT)


class Errand(NamedTuple):
    script: Script
    arguments: Sequence[Any]
    safe: bool
    """Return only once the replicas or the disk have all that it saw and did."""
    patient: Callable[[], bool]
    """An outage is waited out while this holds, and for the client's ``retry_for`` at most."""
    meanwhile: Callable[[], object] | None
    """Called while Redis runs the script, each time that it is sent."""


class Link:
    """The way to the server that has ``key``."""

    def __init__(self, client: Client, key: bytes) -> None:
        self._client: Any = client
        self._key = key
        self._terms = terms_of(client)
        self._clustered = isinstance(client, redis.RedisCluster)
        self._terms.reached |= self._clustered  # It could not have been made otherwise.

    @property
    def is_durable(self) -> bool:
        return bool(self._terms.wait_replicas or self._terms.wait_aof)

    def run(self, errand: Errand) -> Any:
        """The script's reply."""
        terms, failures = self._terms, 0
        give_up = time.monotonic() + LONGEST_RETRY
        while True:
            try:
                if not terms.vetted and errand.script.effect != "reads":
                    self._vet()
                return self._evaluate(errand)
            except FAILURES as error:
                terms.reached |= isinstance(error, redis.ResponseError)
                failures += 1
                give_up = min(give_up, time.monotonic() + self._retry_for())
                hopeful = failures < _FEW_TRIES or (terms.reached and errand.patient())
                if isinstance(error, MovedError) and not self._clustered:
                    raise redis.ResponseError(_ONE_NODE) from None
                if not hopeful or not is_outage(error):
                    raise _explained(error) from None
                time.sleep(pause_after(failures))
                self._look_again(error)
                if time.monotonic() >= give_up:
                    raise _explained(error) from None

    def _evaluate(self, errand: Errand) -> Any:
        script, arguments, safe, _, meanwhile = errand
        wait = self._wait_command() if safe else None
        try:
            reply, waited = self._exchange((b"EVALSHA", script.sha, *arguments), wait, meanwhile)
        except NoScriptError:
            reply, waited = self._exchange((b"EVAL", script.source, *arguments), wait, meanwhile)
        terms = self._terms
        terms.reached = True
        if safe:
            on_disk, replicas = waited if terms.wait_aof else (True, waited)
            if not on_disk or replicas < terms.wait_replicas:
                where = f"{replicas} of {terms.wait_replicas} replicas" if on_disk else "no disk"
                raise redis.TimeoutError(f"the write has reached {where}, so it may yet be lost")
        return reply

    def _exchange(
        self, command: Command, wait: Command | None, meanwhile: Callable[[], object] | None
    ) -> tuple[Any, Any]:
        # A wait covers only its own connection's writes. Borrowing one also goes round the
        # client's own retries, and makes a small call a sixth quicker.
        pool = self._server().connection_pool
        connection = pool.get_connection()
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
        name = ("WAITAOF", 1) if self._terms.wait_aof else ("WAIT",)
        timeout = max(int(1000 * longest_block(self._client)), 1)
        return (*name, self._terms.wait_replicas, timeout)

    def _server(self) -> Any:
        if not self._clustered:
            return self._client
        return self._client.get_redis_connection(self._client.get_node_from_key(self._key))

    def _retry_for(self) -> float:
        if self._terms.retry_for is not None:
            return self._terms.retry_for
        fails_over = self._clustered or isinstance(
            self._client.connection_pool, SentinelConnectionPool
        )
        return _RETRY_WITH_FAILOVER if fails_over else _RETRY_ALONE

    def _look_again(self, error: Exception) -> None:
        """The server that we talk to may no longer be the primary."""
        with suppress(*FAILURES):
            if self._clustered:
                self._client.nodes_manager.initialize()
            elif isinstance(error, redis.ReadOnlyError | redis.TimeoutError):
                self._client.connection_pool.disconnect(inuse_connections=False)

    def _vet(self) -> None:
        """Warn, once for each client, of a Redis that may evict. INFO works where CONFIG won't."""
        with suppress(redis.ResponseError):  # It is forbidden, or this is fakeredis.
            policy = self._server().info("memory").get("maxmemory_policy", "noeviction")
            if policy.startswith("volatile"):
                _warn(policy, "forget a call, so that one whose reply was lost runs twice")
            elif policy != "noeviction":
                _warn(policy, "drop queued keys and the ledger")
        self._terms.vetted = True


def _warn(policy: str, harm: str) -> None:
    log.warning("a full Redis may %s: set maxmemory-policy to noeviction, not %s", harm, policy)


def _explained(error: Exception) -> Exception:
    if isinstance(error, OutOfMemoryError):
        return OutOfMemoryError("its memory is full (maxmemory), so it takes no new work")
    # So that callers have one root to catch.
    return error if isinstance(error, redis.RedisError) else redis.ConnectionError(str(error))

"""The keys under one hash tag, and the sending of requests to them."""

from __future__ import annotations

import copy
import logging
import os
import re
import secrets
import time
from asyncio import CancelledError
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec
import redis

from distq import clock as clocks
from distq import heartbeat
from distq.clock import Clock, epoch_millis
from distq.errors import FormatError
from distq.redis.executor import (
    Execution,
    Executor,
    Known,
    PrimaryInDoubt,
    ReplicasBehind,
    options_of,
)
from distq.redis.outage import FAILURES, OUTAGE_PAUSE
from distq.redis.pipelines import after_execute, listener_in
from distq.redis.primacy import leave_to_go_on
from distq.redis.request import Blob, CheckFormat, Confirm, Probe, Request
from distq.redis.runtime import BLOCKING, Runtime, complete
from distq.redis.script import Script, link
from distq.redis.transport import AsyncClient, Transport
from distq.redis.transport import Client as Client

log = logging.getLogger("distq")

LOST_LIMITS = (
    "Redis has lost this partition's limits, so new work is held: apply them again, "
    "or go on without them by `distq queue resume`"
)

_COUNT_EVERY = 60
FORMAT = 4
"""The one stored format that scripts run on. They refuse a newer one, and an older is migrated."""


Address = tuple[str, str, str, int]
"""The program's hash, the key, the entry and the format."""


class Reply(NamedTuple):
    data: Any
    blobs: list[bytes]


class Condition(NamedTuple):
    has_lost_limits: bool
    lost_replicas: int

    @property
    def warnings(self) -> list[str]:
        lost = f"Redis has lost {self.lost_replicas} of its replicas, and writes go on without"
        return [LOST_LIMITS] * self.has_lost_limits + [lost] * bool(self.lost_replicas)


@dataclass(slots=True)
class _Caller:
    """An identity that makes one call at a time, so Redis need remember only its last."""

    name: str = field(default_factory=lambda: secrets.token_hex(8))
    calls: int = 0


class _Envelope(msgspec.Struct, omit_defaults=True):
    """See ``lua/lib/call.lua``."""

    request: Request
    format: int
    now: int | None = None
    migrating: str | None = None
    durable: bool = False
    replicas: int | None = None
    counted: int | None = None
    knows_limits: bool | None = None
    caller: str | None = None
    number: int | None = None


class Unmigrated(Exception):
    """A script did nothing, because the migration is not at the position that its caller gave."""

    def __init__(self, position: str) -> None:
        self.position = position
        """Empty if the migration has ended."""


_decode = msgspec.json.Decoder().decode
_idle_callers: list[_Caller] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_callers.clear)


class Keyspace:
    """The keys ``distq:{<family>:<name>}:*``, which one script may change together.

    ``extensions`` are the Lua modules that add to the hooks of its scripts.
    """

    def __init__(
        self,
        client: Client | AsyncClient,
        family: str,
        name: str,
        clock: Clock | None = None,
        extensions: tuple[str, ...] = (),
        runtime: Runtime = BLOCKING,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise ValueError(f"a {family} needs a name that is a non-empty string, not {name!r}")
        self.client: Any = client
        self.name = name
        self.family = family
        self.clock = clock
        self.migrating: str | None = None
        """Set on a migration's own copy, whose requests run only while it is at this position."""
        self._prefix = f"distq:{{{family}:{quote(name, safe='')}}}:"
        self._extensions = extensions
        self._entries: dict[Script, tuple[bytes, bytes, str]] = {}
        self._executor = Executor(client, self.key("meta"), runtime)
        self.runtime = runtime
        self.transport: Transport = self._executor.transport
        self._fail_fast = False
        self.follows_replicas = True
        """Whether a write waits for the server's replicas, unless the client says for how many."""
        self._options = options_of(client)
        self._known = self._options.known.setdefault(self.key("meta"), Known())

    def within(self, prefix: str, extensions: tuple[str, ...]) -> Keyspace:
        """A queue whose keys start with ``prefix``, under the same hash tag."""
        inner = copy.copy(self)
        inner.family = "queue"
        inner._prefix, inner._extensions, inner._entries = self._prefix + prefix, extensions, {}
        inner._known = self._options.known.setdefault(inner.key("meta"), Known())
        return inner

    def fail_fast(self) -> Keyspace:
        """For a loop that will try again by itself: its repeatable calls give up in a moment."""
        same = copy.copy(self)
        same._fail_fast = True
        return same

    def key(self, name: str) -> bytes:
        return (self._prefix + name).encode()

    def address_of(self, script: Script) -> Address:
        """Return what it takes to call a script without this class."""
        key, _, entry = self._entry(script)
        return link().sha, key.decode(), entry, FORMAT

    def probe(self) -> None:
        """Raise unless Redis takes new work, and keeps it as durably as was asked for."""
        self.send(Probe(), durable=True)

    def check(self, *, pauses: bool = False) -> Condition:
        """If it ``pauses``, a loss of limits that this client knew of also holds others' work."""
        reply = self.send(Confirm() if pauses else CheckFormat()).data
        return Condition(reply["has_lost_limits"], reply["lost_replicas"])

    def forget_limits(self) -> None:
        self._known.has_limits = False

    def is_memory_full(self) -> bool:
        try:
            self.send(Probe())
        except redis.OutOfMemoryError:
            return True
        return False

    def send_in(self, pipeline: Any, request: Request) -> None:
        """Add a request to a user's pipeline, whose ``execute`` then waits as a call would."""
        if self._prefix not in (checked := self._options.formats_checked):
            self.send(CheckFormat())  # Nobody could migrate and try again once the pipeline runs.
            checked.add(self._prefix)
        confirm = listener_in(pipeline, self._prefix) or partial(self._confirm, _next_caller())
        envelope, (caller,) = self._envelope(request), confirm.args
        caller.calls += 1
        envelope.caller, envelope.number = caller.name, caller.calls
        envelope.replicas = 0 if self._is_following else None
        # Unlike a Function, a script is loaded by the pipeline itself if the server lacks it.
        *keys, entry = self._entry(request.script)
        script = self.client.register_script(link().source)
        script(keys, (entry, *_arguments(envelope)), client=pipeline)
        after_execute(pipeline, self._prefix, confirm)

    def _confirm(self, caller: _Caller, reply: Any) -> None:
        """A wait for a later write covers the pipeline's, if the same server has both."""
        if isinstance(reply, list):
            if self._is_following:
                self._known.replicas = 0
            _, doubted = self._learn(reply[0].encode() if isinstance(reply[0], str) else reply[0])
            is_waited_for = (
                self._replicas() or doubted or self._known.hides_replicas or self._options.wait_aof
            )
            request = Confirm((caller.name, caller.calls))
            if is_waited_for and self.send(request, durable=True).data["has_lost_call"]:
                raise redis.ConnectionError("a failover of Redis has lost this pipeline's writes")
        _idle_callers.append(caller)

    def send(self, request: Request, **options: Any) -> Reply:
        """``call``, for code that only ever blocks."""
        return complete(self.call(request, **options))

    async def call(
        self,
        request: Request,
        *,
        durable: bool = False,
        should_retry: Callable[[], bool] | None = None,
        meanwhile: Callable[[], object] | None = None,
        if_cancelled: Callable[[Reply], Awaitable[object]] | None = None,
    ) -> Reply:
        """Run a request exactly once. ``Execution`` explains the options.

        A numbered call is always ``durable``. A call that is cancelled may or may not have run.
        With ``if_cancelled`` it is then sent again, which gives its reply either way.
        """
        repeatable = request.script.repeatable
        envelope = self._envelope(request)
        if caller := None if repeatable else _next_caller():
            envelope.caller, envelope.number = caller.name, caller.calls
        should_retry = should_retry or (_never if self._fail_fast and repeatable else _always)
        run = partial(self._run, envelope, durable or not repeatable, should_retry, meanwhile)
        try:
            return await run()
        except CancelledError:
            caller = None  # The call may still be under way, so its number must stay the last.
            if if_cancelled is not None:
                await self.runtime.clean_up(partial(_see_through, run, if_cancelled))
            raise
        finally:
            if caller is not None:
                _idle_callers.append(caller)

    async def all_pages(self, request: Request) -> list[Any]:
        """As ``pages``, in either runtime."""
        pages = [(await self.call(request)).data]
        while (cursor := pages[-1]["cursor"]) != "0":
            pages.append((await self.call(msgspec.structs.replace(request, cursor=cursor))).data)
        return pages

    def pages(self, request: Request) -> Iterator[Any]:
        """The replies to a request that has a ``cursor``, from its first page to its last."""
        while True:
            page = self.send(request).data
            yield page
            if page["cursor"] == "0":
                return
            request = msgspec.structs.replace(request, cursor=page["cursor"])

    @property
    def _is_following(self) -> bool:
        return self.follows_replicas and self._options.wait_replicas is None

    def _replicas(self) -> int:
        return self._known.replicas if self._is_following else self._options.wait_replicas or 0

    async def _run(
        self,
        envelope: _Envelope,
        durable: bool,
        should_retry: Callable[[], bool],
        meanwhile: Callable[[], object] | None,
    ) -> Reply:
        """Send it until it has run on the present format, and waited for enough replicas."""
        script, follows, began = envelope.request.script, durable and self._is_following, None
        while True:
            replicas = self._replicas() if durable else 0
            envelope.durable = bool(replicas or (durable and self._options.wait_aof))
            envelope.replicas = replicas if follows else None
            arguments = b"2", *self._entry(script), *_arguments(envelope)
            execution = Execution(
                script, arguments, envelope.durable, replicas, follows, should_retry, meanwhile
            )
            try:
                reply = await self._executor.run(execution)
                text, doubted = self._learn(reply[0])
                envelope.counted = None  # Sent again, it would bring back a replica that is lost.
                if follows and (self._known.replicas != replicas or await self._has_more(envelope)):
                    continue
                if follows:
                    self._known.short_since, sentinels = None, self._executor.sentinels
                    if (
                        doubted
                        and sentinels
                        and not await sentinels.vouch_for(doubted, self.transport)
                    ):
                        raise PrimaryInDoubt
                # Lua has one empty table, which servers encode as either [] or {}.
                return Reply(_decode(text) or {}, reply[1:])
            except (ReplicasBehind, PrimaryInDoubt) as error:
                began = began or time.monotonic()
                if not follows:
                    raise
                if isinstance(error, PrimaryInDoubt) or not await self._go_on_without(
                    error.reached
                ):
                    give_up = began + self._executor.retry_for(may_fail_over=True)
                    if time.monotonic() >= give_up or not should_retry():
                        raise
                    heartbeat.beat()
                    await self.runtime.sleep(OUTAGE_PAUSE / 5)
                    await self._executor.rediscover(error, is_lasting=True)
                continue
            except redis.ResponseError as error:
                if not (refusal := re.search(r"DISTQ_(FORMAT|MIGRATE) ?(\S*)", str(error))):
                    raise
            if refusal[1] == "FORMAT":
                raise FormatError(
                    f"{self.name!r} is stored in format {refusal[2]}, "
                    "which is newer than this distq can read: upgrade distq"
                )
            if self.migrating is not None:
                raise Unmigrated(refusal[2])
            await import_module("distq.migrations.driver").migrate(self, refusal[2])

    def _learn(self, text: bytes) -> tuple[bytes, str]:
        """Take in the line that ``dispatch.lua`` may begin a reply with.

        Return the rest, and the server's run id if it has lost a replica.
        """
        if not text.startswith(b"!"):
            return text, ""
        line, _, rest = text.partition(b"\n")
        *numbers, doubted = line[1:].decode().split(" ")
        replicas, has_limits, are_hidden = map(int, numbers)
        self._known.hides_replicas = bool(are_hidden)
        self._known.has_limits |= bool(has_limits)
        if replicas >= 0:
            self._known.replicas = replicas
        return rest, doubted

    async def _has_more(self, envelope: _Envelope) -> bool:
        """Whether a server that hides its replicas from scripts has more than are known."""
        known = self._known
        if not known.hides_replicas or time.monotonic() < known.counted_at + _COUNT_EVERY:
            return False
        with suppress(*FAILURES):
            count = await self._executor.count_replicas(known.replicas)
            # A replica that writes have gone on without may be frozen, and still connected.
            if count > known.replicas and (await self.call(CheckFormat())).data["lost_replicas"]:
                count = await self._executor.count_replicas(known.replicas, caught_up=True)
            envelope.counted, known.counted_at = count, time.monotonic()
        return (envelope.counted or 0) > known.replicas

    async def _go_on_without(self, left: int) -> bool:
        """Have all writes wait for fewer replicas, if this server is surely still the primary."""
        known = self._known
        since = known.short_since = known.short_since or time.monotonic()
        seen = (await self.call(CheckFormat())).data
        if known.short_since != since:
            return False  # Another call has reached the replicas meanwhile.
        sentinels, waited = self._executor.sentinels, time.monotonic() - since
        request = await leave_to_go_on(self.transport, sentinels, seen, left, waited)
        if request is None or not (await self.call(request)).data["is_done"]:
            return False
        log.warning(
            "%r: writes go on with %d of Redis's %d replicas", self.name, left, known.replicas
        )
        known.replicas = left
        return True

    def _envelope(self, request: Request) -> _Envelope:
        clock = self.clock or (clocks.for_partitions if self.family == "partition" else None)
        now = None if clock is None else epoch_millis(clock.now())
        knows_limits = self._known.has_limits if self.family == "partition" else None
        return _Envelope(request, FORMAT, now, self.migrating, knows_limits=knows_limits)

    def _entry(self, script: Script) -> tuple[bytes, bytes, str]:
        """Return two keys, and the argument that ``lua/loader.lua`` begins with.

        Lua derives the other keys, which have the same hash tag. The second never exists, so a
        cluster says "try again" for all of a slot's migration, and no script finds half the keys.
        """
        if script not in self._entries:
            entry = link().entry(script, self._extensions)
            self._entries[script] = self.key("meta"), self.key("absent"), entry
        return self._entries[script]


async def _see_through(
    run: Callable[[], Awaitable[Reply]], then: Callable[[Reply], Awaitable[object]]
) -> None:
    await then(await run())


def _arguments(envelope: _Envelope) -> tuple[Any, ...]:
    """Lua's arguments after the entry. Blobs go beside the JSON, which has their positions."""
    blobs: list[Any] = []

    def position(value: object) -> int:
        if isinstance(value, Blob):
            blobs.append(value.value)
            return 2 + len(blobs)
        raise TypeError(f"expected a plain str or number, not {type(value).__name__}: {value!r}")

    encoded = msgspec.json.encode(envelope, enc_hook=position)
    return encoded, *blobs


def _next_caller() -> _Caller:
    try:
        caller = _idle_callers.pop()
    except IndexError:
        caller = _Caller()
    caller.calls += 1
    return caller


def _always() -> bool:
    return True


def _never() -> bool:
    return False

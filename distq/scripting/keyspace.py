"""The keys under one hash tag, and the sending of calls to them."""

from __future__ import annotations

import copy
import os
import random
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec
import redis
from redis.client import NEVER_DECODE

from distq.clock import Clock, epoch_millis
from distq.errors import FormatError
from distq.scripting.script import Call, Script

Client = redis.Redis | redis.RedisCluster

_RESEND_PAUSES = (0.0, 0.05, 0.25)


class Reply(NamedTuple):
    data: Any
    blobs: list[bytes]


@dataclass(slots=True)
class _Caller:
    """An identity that makes one call at a time, so Redis need remember only its last."""

    caller: str = field(default_factory=lambda: secrets.token_hex(8))
    number: int = 0


_idle_callers: list[_Caller] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_callers.clear)


class Keyspace:
    """The keys ``distq:{<family>:<name>}:*``, which one script may change together."""

    def __init__(self, client: Client, family: str, name: str, clock: Clock | None = None) -> None:
        if not isinstance(name, str) or not name:
            raise ValueError(f"a {family} needs a name that is a non-empty string, not {name!r}")
        self.client: Any = client
        self.name = name
        self.clock = clock
        self._prefix = f"distq:{{{family}:{quote(name, safe='')}}}:"
        self._keys: dict[Script, list[bytes]] = {}

    def within(self, prefix: str) -> Keyspace:
        """The keys that start with ``prefix``, under the same hash tag."""
        inner = copy.copy(self)
        inner._prefix, inner._keys = self._prefix + prefix, {}
        return inner

    def key(self, name: str) -> bytes:
        return (self._prefix + name).encode()

    def send(self, call: Call) -> Reply:
        """Run a call exactly once, sending it again if the connection drops."""
        request = dict(call.request)
        if self.clock is not None:
            request["now"] = epoch_millis(self.clock.now())
        if call.script.repeatable:
            return self._resend(call, request)
        try:
            caller = _idle_callers.pop()
        except IndexError:
            caller = _Caller()
        caller.number += 1
        request["call"] = caller
        try:
            return self._resend(call, request)
        finally:
            _idle_callers.append(caller)

    def pages(self, script: Script, **request: Any) -> Iterator[Any]:
        """The replies of a script that scans, from its first page to its last."""
        cursor = "0"
        while True:
            page = self.send(script(cursor=cursor, **request)).data
            yield page
            if (cursor := page["cursor"]) == "0":
                return

    def _resend(self, call: Call, request: dict[str, Any]) -> Reply:
        arguments = [msgspec.json.encode(request), *call.blobs]
        for pause in _RESEND_PAUSES:
            try:
                return self._evaluate(call, arguments)
            except redis.AuthenticationError:
                raise
            except (redis.ConnectionError, redis.TimeoutError):
                time.sleep(pause * random.uniform(0.5, 1.5))
        return self._evaluate(call, arguments)

    def _evaluate(self, call: Call, arguments: list[bytes]) -> Reply:
        script = call.script
        keys = self._keys.get(script)
        if keys is None:
            keys = self._keys[script] = [self.key(name) for name in script.keys]
        rest = (len(keys) + len(call.keys), *keys, *call.keys, *arguments)
        as_bytes = {NEVER_DECODE: True}  # Blobs are binary, whatever the client decodes.
        try:
            try:
                reply = self.client.execute_command("EVALSHA", script.sha, *rest, **as_bytes)
            except redis.exceptions.NoScriptError:
                reply = self.client.execute_command("EVAL", script.source, *rest, **as_bytes)
        except redis.ResponseError as error:
            if "DISTQ_FORMAT" not in str(error):
                raise
            raise FormatError(
                f"{self.name!r} is stored in format {str(error).split()[-1]}, "
                "which is newer than this distq can read: upgrade distq"
            ) from None
        # Lua has one empty table, which servers encode as either [] or {}.
        return Reply(msgspec.json.decode(reply[0]) or {}, reply[1:])

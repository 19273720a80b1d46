"""The keys under one hash tag, and the sending of calls to them."""

from __future__ import annotations

import copy
import os
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec
import redis

from distq.clock import Clock, epoch_millis
from distq.errors import FormatError
from distq.scripting.link import Client as Client
from distq.scripting.link import Errand, Link
from distq.scripting.script import Call, Script

_PROBE = Script("scripting/probe.lua", effect="adds", repeatable=True)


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
        self._link = Link(client, self.key("meta"))
        self._hurried = False

    def within(self, prefix: str) -> Keyspace:
        """The keys that start with ``prefix``, under the same hash tag."""
        inner = copy.copy(self)
        inner._prefix, inner._keys = self._prefix + prefix, {}
        return inner

    def hurried(self) -> Keyspace:
        """For a loop that will try again by itself: its repeatable calls give up in a moment."""
        same = copy.copy(self)
        same._hurried = True
        return same

    def key(self, name: str) -> bytes:
        return (self._prefix + name).encode()

    def probe(self) -> None:
        """Raise unless Redis takes new work, and keeps it as safely as was asked for."""
        self.send(_PROBE(), safe=True)

    def send(
        self,
        call: Call,
        *,
        safe: bool = False,
        patient: Callable[[], bool] | None = None,
        meanwhile: Callable[[], object] | None = None,
    ) -> Reply:
        """Run a call exactly once. ``Errand`` explains the options.

        On a durable client a numbered call is always ``safe``, and on another none is.
        """
        script, request, caller = call.script, dict(call.request), None
        if self.clock is not None:
            request["now"] = epoch_millis(self.clock.now())
        if safe := (safe or not script.repeatable) and self._link.is_durable:
            request["safe"] = True
        if not script.repeatable:
            request["call"] = caller = _next_call()
        keys = self._keys.get(script)
        if keys is None:
            keys = self._keys[script] = [self.key(name) for name in script.keys]
        patient = patient or (_never if self._hurried and script.repeatable else _always)
        try:
            count, encoded = len(keys) + len(call.keys), msgspec.json.encode(request)
            arguments = (count, *keys, *call.keys, encoded, *call.blobs)
            reply = self._link.run(Errand(script, arguments, safe, patient, meanwhile))
        except redis.ResponseError as error:
            if "DISTQ_FORMAT" not in str(error):
                raise
            raise FormatError(
                f"{self.name!r} is stored in format {str(error).split()[-1]}, "
                "which is newer than this distq can read: upgrade distq"
            ) from None
        finally:
            if caller is not None:
                _idle_callers.append(caller)
        # Lua has one empty table, which servers encode as either [] or {}.
        return Reply(msgspec.json.decode(reply[0]) or {}, reply[1:])

    def pages(self, script: Script, **request: Any) -> Iterator[Any]:
        """The replies of a script that scans, from its first page to its last."""
        cursor = "0"
        while True:
            page = self.send(script(cursor=cursor, **request)).data
            yield page
            if (cursor := page["cursor"]) == "0":
                return


def _next_call() -> _Caller:
    try:
        caller = _idle_callers.pop()
    except IndexError:
        caller = _Caller()
    caller.number += 1
    return caller


def _always() -> bool:
    return True


def _never() -> bool:
    return False

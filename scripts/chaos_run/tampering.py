"""What is changed in an actor's own process: calls are recorded, and signals bring faults."""

from __future__ import annotations

import os
import random
import signal
import time
from typing import Any
from unittest import mock

import redis

from chaos_run.history import Recorder, now
from distq.scripting import script
from distq.scripting.keyspace import Keyspace, Reply

DROP_REPLIES, SKEW_CLOCK = signal.SIGUSR1, signal.SIGUSR2

SAFEGUARDS = {
    "token-check": ("queue/lua/state.lua", " and entry.token == token", ""),
    "quota-check": ("store/lua/commit.lua", "has_room(ask, job.keep or NOTHING)", "true"),
}
"""For each, the Lua file, its text, and what is left without it."""


def record_calls(record: Recorder) -> None:
    send = Keyspace.send

    def recording(space: Keyspace, call: script.Call, **options: Any) -> Reply:
        began = now()
        reply = send(space, call, **options)
        what = call.script.path.rpartition("/")[2].removesuffix(".lua")
        for kind, fields in _events(what, call.request, reply.data):
            record(kind, queue=space.name, began=began, what=what, **fields)
        return reply

    mock.patch.object(Keyspace, "send", recording).start()


def _events(what: str, request: Any, reply: Any) -> list[tuple[str, dict[str, Any]]]:
    events: list[tuple[str, dict[str, Any]]] = []
    accepted = []
    if what == "pop":
        if keys := reply["keys"]:
            events.append(("popped", {"keys": keys, "token": request["token"], "pid": os.getpid()}))
        if "finished" in request and not reply["lost"]:
            accepted = [(request["finished"]["key"], request["finished"]["token"])]
    elif what in ("end", "renew"):
        leases = zip(request["keys"], request["tokens"], strict=True)
        accepted = [lease for n, lease in enumerate(leases) if n not in reply["lost"]]
    elif what == "commit":
        for job, outcome in zip(request["jobs"], reply["outcomes"], strict=True):
            if outcome != "lost":
                accepted.append((job.get("under", job["key"]), job["token"]))
            charged = [part["key"] for part in (job, *job.get("members", ())) if "charges" in part]
            if outcome == "stored" and charged:
                events.append(("admitted", {"keys": charged}))
    return [*events, ("wrote", {"accepted": accepted})] if accepted else events


def drop_replies_on_signal(record: Recorder) -> None:
    """Redis runs the next few scripts, but the connection breaks before their replies arrive."""
    read, left = redis.Connection.read_response, 0

    def arm(*_: object) -> None:
        nonlocal left
        left = 3

    def reading(connection: Any, *arguments: Any, **options: Any) -> Any:
        nonlocal left
        reply = read(connection, *arguments, **options)
        if left > 0 and options.get("disable_decoding"):
            left -= 1
            record("dropped")
            connection.disconnect()
            raise redis.ConnectionError("the reply was dropped")
        return reply

    signal.signal(DROP_REPLIES, arm)
    mock.patch.object(redis.Connection, "read_response", reading).start()


def skew_clocks_on_signal(chance: random.Random) -> None:
    """The wall clock goes up to a day either way, and the monotonic one jumps ahead."""
    wall, monotonic, skews = time.time, time.monotonic, [0.0, 0.0]

    def skew(*_: object) -> None:
        skews[:] = chance.uniform(-86400, 86400), skews[1] + chance.uniform(0, 2)

    signal.signal(SKEW_CLOCK, skew)
    mock.patch.object(time, "time", lambda: wall() + skews[0]).start()
    mock.patch.object(time, "monotonic", lambda: monotonic() + skews[1]).start()


def remove_safeguard(name: str) -> None:
    """From every script that this process and its children will assemble."""
    (path, text, rest), gather = SAFEGUARDS[name], script._gather

    def gathering(wanted: str, parts: dict[str, str]) -> None:
        is_new = wanted not in parts
        gather(wanted, parts)
        if is_new and wanted == path:
            assert text in parts[path], f"{path} no longer has {text!r}"
            parts[path] = parts[path].replace(text, rest)

    mock.patch.object(script, "_gather", gathering).start()

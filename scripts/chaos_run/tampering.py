"""What is changed in an actor's own process: calls are recorded, and signals bring faults."""

from __future__ import annotations

import json
import random
import signal
import time
from typing import Any
from unittest import mock

import redis

from chaos_run.history import Recorder, now
from distq.queue.requests import EndLeases, Pop, Renew
from distq.redis.keyspace import Keyspace, Reply
from distq.redis.request import Request
from distq.store.requests import Commit, Decide, DecideInBulk, Evict

DROP_REPLIES, SKEW_CLOCK = signal.SIGUSR1, signal.SIGUSR2


def record_calls(record: Recorder) -> None:
    call = Keyspace.call

    async def recording(space: Keyspace, request: Request, **options: Any) -> Reply:
        began = now()
        for operation in request.operations if isinstance(request, Commit) else ():
            if isinstance(operation, Evict):
                record("evicting", by=operation.key, victims=[v[0] for v in operation.victims])
        if charged := _charged(request):
            record("committing", keys=charged, began=began)
        reply = await call(space, request, **options)
        if charged:
            record("answered", began=began)
        what = type(request).__name__.lower()
        for kind, fields in _events(request, reply.data):
            record(kind, queue=queue_name(space), began=began, what=what, **fields)
        return reply

    mock.patch.object(Keyspace, "call", recording).start()


def queue_name(space: Keyspace) -> str:
    """A partition's delivery queue has the partition's own name."""
    return space.key("").decode()


def _charged(request: Request) -> list[str]:
    keys = []
    for operation in request.operations if isinstance(request, Commit) else ():
        if isinstance(operation, DecideInBulk):
            keys += json.loads(operation.index.value)[0]
        elif isinstance(operation, Decide) and operation.charges:
            keys.append(operation.key)
    return keys


def _events(request: Request, reply: Any) -> list[tuple[str, dict[str, Any]]]:
    events: list[tuple[str, dict[str, Any]]] = []
    accepted = []
    if isinstance(request, Pop):
        if keys := reply["keys"]:
            events.append(("popped", {"keys": keys, "token": request.token}))
        if ending := request.finished:
            ended = zip(ending[::2], ending[1::2], strict=True)
            accepted = [lease for n, lease in enumerate(ended) if n not in reply.get("lost", ())]
    elif isinstance(request, EndLeases | Renew):
        leases = zip(request.keys, request.tokens, strict=True)
        accepted = [lease for n, lease in enumerate(leases) if n not in reply["lost"]]
    elif isinstance(request, Commit):
        for operation, result in zip(request.operations, reply["results"], strict=True):
            if isinstance(operation, DecideInBulk):
                keys, sizes = json.loads(operation.index.value)
                results = [result] * len(keys) if result == "stored" else result
                each = list(zip(keys, results, sizes[1::2], strict=True))
                accepted += [(key, operation.token) for key, its, _ in each if its != "lost"]
                admitted = [key for key, its, size in each if size and its == "stored"]
                events += [("admitted", {"keys": [key]}) for key in admitted]
                continue
            leased, charged = operation.key, []
            if isinstance(operation, Decide | Evict):
                leased = operation.served_under or leased
            if isinstance(operation, Decide):
                charged = [p.key for p in (operation, *(operation.members or ())) if p.charges]
            if result != "lost":
                accepted.append((leased, operation.token))
            if result == "stored" and charged:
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

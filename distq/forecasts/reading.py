"""Read the state of a partition's tasks, in proportion to its lines and not their lengths."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from redis.utils import str_if_bytes

from distq.cache.snapshot import Snapshot
from distq.forecasts.requests import ReadWaiting
from distq.forecasts.routing import Shape, Workers, queue_account, tenant_keys
from distq.limits.accounts import owner_of
from distq.profiles.jobs.api import Pool
from distq.redis.keyspace import Keyspace
from distq.redis.request import chunks
from distq.store.fetch import fetch_policies_but_tenants, fetch_rows, snapshot_of
from distq.store.search import keys_of

MOST_LINES = MOST_RUNNING = 50_000


class NoForecast(Exception):
    """Its text says why, as a clause."""


class _Spec(msgspec.Struct, gc=False):
    labels: dict[str, str] | tuple[()] = ()
    """Lua may write an empty table as a list."""
    requests: dict[str, str] | tuple[()] = ()
    priority: int = 0
    queue: str = ""


class LiveTask(msgspec.Struct, gc=False):
    """No more of its record than a forecast needs: see ``tasks/lua/lib/stored.lua``."""

    spec: _Spec
    runner: str
    prefix: str = ""
    work: str = ""
    queue: str = ""
    admitted_at: float = 0
    has_reserved: bool = False
    by_cycle: bool = False
    cause: tuple[str, float] = ("", 0)
    key: str = ""

    @property
    def labels(self) -> dict[str, str]:
        return self.spec.labels or {}

    def shape(self, workers: str | None = None) -> Shape:
        spec, queue = self.spec, self.queue or self.spec.queue
        requests = {name: int(amount) for name, amount in dict(spec.requests).items()}
        account = queue_account(self.runner, self.prefix, queue) if workers is None else workers
        return Shape(self.key.split("/")[1], self.labels, requests, spec.priority, queue, account)


class Sample(NamedTuple):
    rank: int
    key: str
    arrival: int
    task: LiveTask
    """That of an earlier sample, if its own was not read."""


class WaitingLine(NamedTuple):
    accounts: tuple[str, ...]
    length: int
    turn: int | None
    samples: list[Sample]


_decode = msgspec.json.Decoder(LiveTask).decode


def read_lines(space: Keyspace, key: str | None) -> tuple[list[WaitingLine], int]:
    """Also return the partition's sequence number."""
    request, lines = ReadWaiting(key), dict[str, WaitingLine]()
    while True:
        reply, blobs = space.send(request)
        records = iter(blobs)
        for line in reply.get("lines") or ():
            if samples := list(_samples(line["samples"], records)):
                accounts = tuple(word for word in line["path"].split() if word[0].isupper())
                turn = int(line["turn"]) if "turn" in line else None
                lines[line["path"]] = WaitingLine(accounts, line["count"], turn, samples)
        if max(len(lines), len(reply.get("lines") or ()) * reply["pages"]) > MOST_LINES:
            raise NoForecast(f"work waits in over {MOST_LINES:,} lines")
        if (cursor := reply["cursor"]) == "0":
            return list(lines.values()), reply["sequence"]
        request.cursor = cursor


def _samples(listed: Sequence[Any], records: Iterator[bytes]) -> Iterator[Sample]:
    task = None
    for rank, key, order, has_record in listed:
        task = (has_record and _task(key, next(records))) or task
        if task:
            yield Sample(rank, key, int(order[10:22], 16), task)


def read_tasks(space: Keyspace, keys: Sequence[str]) -> list[LiveTask]:
    found = (_task(key, record) for key, record in _fields(space, "tasks", keys).items())
    return list(filter(None, found))


def read_running(space: Keyspace) -> list[LiveTask]:
    keys = space.client.zrange(space.key("admitted"), 0, MOST_RUNNING)
    if len(keys) > MOST_RUNNING:
        raise NoForecast(f"over {MOST_RUNNING:,} tasks have been admitted, and have yet to end")
    return read_tasks(space, list(map(str_if_bytes, keys)))


def _task(key: str, record: bytes | str) -> LiveTask | None:
    """A record that does not decode is left to the audit."""
    with suppress(msgspec.DecodeError):
        (task := _decode(record)).key = key
        return task
    return None


def read_workers(space: Keyspace, queues: Iterable[str]) -> dict[str, Workers]:
    """For each queue account that has any, and for their crews: see ``slots.lua``."""
    stored = _fields(space, "crews", list(queues))
    stored |= _fields(space, "crews", [text for text in {*stored.values()} if text[:1] != "{"])
    workers = {}
    for census in (msgspec.json.decode(text) for text in stored.values() if text[:1] == "{"):
        crews = census.get("crews") or []
        shared = f"Crew/{census['field']}" if len(census["registered"]) > 1 else ""
        for queue in census["registered"]:
            if own := [crew for crew in crews if queue in crew["queues"] and crew["size"]]:
                position = 1 + max((crew["queues"] for crew in own), key=len).index(queue)
                workers[queue] = Workers([(0, sum(c["size"] for c in own))], shared, position)
        workers[shared] = Workers([(0, sum(crew["size"] for crew in crews))])
    workers.pop("", None)
    return workers


def read_meters(space: Keyspace, accounts: Iterable[str]) -> dict[str, str]:
    """With those of their throttles, which may be backing off as a whole."""
    throttles = {account for account in accounts if "Throttle/" in account}
    if not space.client.exists(space.key("meters")):
        return {}
    return _fields(space, "meters", list({*throttles, *map(owner_of, throttles)}))


def read_limits(space: Keyspace) -> tuple[Snapshot, int]:
    """All that routes tasks but the Tenants, and the present time."""
    stored = fetch_policies_but_tenants(space)
    stored.add(fetch_rows(space, keys_of(space, [Pool])))
    (snapshot := snapshot_of(stored)).paused = stored.paused
    return snapshot, stored.now


def add_tenants(
    space: Keyspace, snapshot: Snapshot, labels: Iterable[Mapping[str, str]], now: int
) -> None:
    if space.client.exists(space.key("tenants")):
        names = [key.partition("/")[2] for key in tenant_keys(snapshot, labels)]
        keys = [f"Tenant/{name}" for name in _fields(space, "tenants", names)]
        for row in fetch_rows(space, [key for key in keys if key not in snapshot.resources]):
            snapshot.put(row.key, row.undecodable() or row.resource, now)


def _fields(space: Keyspace, name: str, fields: Sequence[str]) -> dict[str, str]:
    found = dict[str, str]()
    for chunk in chunks(fields):
        values = space.client.hmget(space.key(name), chunk)
        found |= {f: str_if_bytes(value) for f, value in zip(chunk, values, strict=True) if value}
    return found

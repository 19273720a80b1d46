"""The bridge's side of the interface. It needs no Celery, and decodes no message."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import Any

from redis.utils import str_if_bytes

from distq.bridges.celery.requests import CountWorkers, FindUnserved
from distq.bridges.interface import Bridge, Health, Remains, Running, WorkerCount
from distq.histories.records import Filter, Record, search
from distq.profiles.jobs.api import Job
from distq.redis.keyspace import Keyspace
from distq.redis.request import chunks
from distq.tasks.reading import task_from
from distq.text import some

_QUEUES_PER_CALL = 20


class CeleryBridge(Bridge):
    name = "celery"
    lua_extension = "bridges.celery.lua.lib.extension"

    def count_workers(self, partition: Keyspace, queues: Sequence[str]) -> list[WorkerCount]:
        requests = map(CountWorkers, chunks(queues, _QUEUES_PER_CALL))
        counts = (row for request in requests for row in partition.send(request).data["counts"])
        return [WorkerCount(slots, slots, busy) for slots, busy in counts]

    def health(self, partition: Keyspace) -> Health:
        queues = sorted(partition.send(FindUnserved()).data["queues"])
        warning = f"tasks wait for a Celery worker that has distq installed, on {some(queues)}"
        return Health({}, [warning] * bool(queues))

    def failed(self, partition: Keyspace) -> Iterator[Job]:
        keys = list(
            map(str_if_bytes, partition.client.zrange(partition.key("celery_failed"), 0, -1))
        )
        for key, (kept,) in zip(keys, _records(partition, keys, "task"), strict=True):
            if kept:
                yield task_from(key, kept.encode())

    def remains(self, partition: Keyspace, ends: Sequence[Record]) -> dict[str, Remains]:
        own = [end for end in ends if end.runner == self.name]
        records = _records(partition, [end.key for end in own], "status", "error")
        return {
            end.number: Remains(status, end.description, error * (end.outcome == "failed"))
            for end, (status, error) in zip(own, records, strict=True)
        }

    def whereabouts(self, partition: Keyspace, key: str) -> str | None:
        ((status,),) = _records(partition, [key], "status")
        ends = (end for end in search(partition, Filter(key=key), 1) if end.runner == self.name)
        end = next(ends, None)
        outcome, cause = (
            status or (end and end.outcome),
            f": {end.error}" if end and end.error else "",
        )
        return f"has ended in Celery, as {outcome}{cause}" if outcome else None

    def running_here(self, client: Any) -> Running | None:
        running = sys.modules.get("distq.bridges.celery.running")
        return running.running_here() if running else None


def _records(space: Keyspace, keys: Sequence[str], *fields: str) -> Iterator[list[str]]:
    """See ``lua/lib/records.lua``."""
    for chunk in chunks(keys):
        with space.client.pipeline(transaction=False) as pipeline:
            for key in chunk:
                pipeline.hmget(space.key(f"celery:{key}"), fields)
            rows = pipeline.execute()
        yield from ([str_if_bytes(value or "") for value in row] for row in rows)

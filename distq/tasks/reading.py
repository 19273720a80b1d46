"""What is stored of tasks beyond the rows that a snapshot has."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

import msgspec
from redis.utils import str_if_bytes

from distq.profiles.jobs.api import Job
from distq.redis.keyspace import Keyspace
from distq.redis.request import Blob, chunks
from distq.store.codec import decode_resource, queue_of
from distq.store.requests import Find, ReadLeaves
from distq.store.search import search
from distq.text import some


class _Timer(msgspec.Struct, gc=False):
    due: float


class _Spec(msgspec.Struct, gc=False):
    labels: dict[str, str] | tuple[()] = ()
    """Lua may write an empty table as a list."""
    priority: int = 0


class DeferredTask(msgspec.Struct, gc=False):
    """No more of its record than a list needs, as there may be very many."""

    state: Literal["deferred"]
    spec: _Spec | tuple[()]
    runner: str
    prefix: str = ""
    timer: _Timer | None = None
    key: str = ""

    @property
    def namespace(self) -> str:
        return self.key.split("/")[1]

    @property
    def labels(self) -> dict[str, str]:
        return (self.spec and self.spec.labels) or {}

    @property
    def priority(self) -> int:
        return self.spec.priority if self.spec else 0

    @property
    def due(self) -> int | None:
        return int(self.timer.due) if self.timer else None


class HeldTasks(NamedTuple):
    """The held tasks that need no cycle, which a worker's snapshot leaves out."""

    total: int
    since: int | None
    """When the oldest began to wait."""


class Waiting(NamedTuple):
    since: int
    tenant: str | None
    """Whose turns it takes."""
    accounts: Iterable[str]


def deferred_tasks(space: Keyspace, keys: Sequence[str] | None = None) -> list[DeferredTask]:
    """Those among ``keys``, or else all. A record that does not decode is left to the audit."""
    found = {}
    for key, record in _search_deferred(space) if keys is None else _records(space, keys):
        with suppress(msgspec.DecodeError):
            found[key] = task = msgspec.json.decode(record, type=DeferredTask)
            task.key = key
    return list(found.values())


def task_manifests(space: Keyspace, keys: Sequence[str]) -> dict[str, dict[str, Any]]:
    return {
        key: Job.manifest_of_task(key, msgspec.json.decode(record)["spec"] or {})
        for key, record in _records(space, keys)
    }


def _search_deferred(space: Keyspace) -> Iterable[tuple[str, bytes]]:
    """A backlog is not searched if the snapshots have every task."""
    if not space.client.exists(space.key("tasks")):
        return ()
    with space.client.pipeline(transaction=False) as pipeline:  # A full Redis refuses MULTI.
        pipeline.hlen(space.key("tasks")).hget(space.key("meta"), "listed_tasks")
        count, listed = pipeline.execute()
    if count == int(listed or 0):
        return ()
    return search(space, Find("tasks", containing=[[Blob('"deferred"')]]))


def _records(space: Keyspace, keys: Sequence[str]) -> Iterable[tuple[str, bytes]]:
    for chunk in chunks(keys):
        records = space.client.hmget(space.key("tasks"), chunk)
        yield from ((key, record) for key, record in zip(chunk, records, strict=True) if record)


def task_from(key: str, record: bytes) -> Job:
    job = decode_resource(key, record)
    assert isinstance(job, Job)
    return job


def summarize_held(space: Keyspace) -> HeldTasks:
    """``places.lua`` lists every held task by age, in the line "@since"."""
    line = space.key("task_lines"), "(@since ", "(@since!"
    oldest = space.client.zrangebylex(*line, 0, 1)
    since = int(oldest[0].split()[1], 16) if oldest else None
    return HeldTasks(space.client.zlexcount(*line), since)


def count_held(space: Keyspace) -> Counter[str]:
    """Return how many held tasks wait for each account."""
    found = search(space, Find("wait_counts", "[A-Z]*"))
    return Counter({account: int(count) for account, count in found})


def read_startable(space: Keyspace) -> Counter[str]:
    """Return, for each queue, how many tasks more workers could start: see ``startable.lua``."""
    counts = Counter[str]()
    for account, count in space.client.hscan_iter(space.key("startable"), count=1000):
        counts[queue_of(str_if_bytes(account))] += int(count)
    return counts


def held_tenants(space: Keyspace) -> list[str]:
    """Return the tenants that have held tasks, by priority and then by turn."""
    places = []
    for label, turn in space.client.zscan_iter(space.key("task_turns"), count=1000):
        priority, _, name = str_if_bytes(label).removeprefix("~").split(":")
        places.append((-int(priority), turn, unquote(name)))
    return list(dict.fromkeys(name for *_, name in sorted(places)))


def oldest_held(space: Keyspace) -> Iterator[Waiting]:
    """Yield the first held task of each leaf of the tree. Each tenant's oldest is among them."""
    for page in space.pages(ReadLeaves()):
        for path, since in (page["since"] or {}).items():
            words = path.split()[1:-1]
            in_turn = (unquote(word.rpartition(":")[2]) for word in words if word[0] == "~")
            yield Waiting(int(since), next(in_turn, None), words)


def stuck_warnings(space: Keyspace) -> list[str]:
    """Of the tasks that have failed for good, and keep their places: see ``sequences.lua``."""
    keys = sorted(map(str_if_bytes, space.client.hkeys(space.key("stuck"))))
    cure = "so the ordered work behind waits for `distq requeue` or `distq delete`"
    return [f"{some(keys)} failed for good, {cure}"] if keys else []


def read_admitted(space: Keyspace) -> tuple[int, float]:
    """Return how many tasks have been admitted with no cycle, and their waits in seconds."""
    count, waited = space.client.hmget(space.key("task_totals"), ["admitted", "waited"])
    return int(count or 0), int(waited or 0) / 1000

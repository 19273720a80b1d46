"""The queues and partitions on a Redis, by the names that operators use."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import unquote

import msgspec

from distq.bridges.registry import delivery_queues, open_partition
from distq.clock import Clock
from distq.errors import NotFound
from distq.queue.admin import Admin
from distq.redis.keyspace import Client, Keyspace
from distq.visibility.answers import Answer

_META = re.compile(r"distq:\{(queue|partition):([^}]+)\}:\w*meta")


class Catalog(NamedTuple):
    queues: list[str]
    """A program's queue has its own name. A partition's is "@name", and a bridge's "@name/its"."""
    partitions: list[str]
    shadows: list[str]
    """The partitions that only look on at a hub."""


class KeyRow(Answer, kw_only=True):
    key: str
    priority: int
    attempts: int
    seconds: float
    """The key's age if it is ready, waiting or dead, and otherwise the time that is left."""
    holder: str | None
    reason: str | None


class QueueRow(Answer, kw_only=True):
    name: str
    paused: bool
    leader: str | None
    depth: dict[str, int]
    oldest_seconds: float | None
    keys: dict[str, list[KeyRow]]
    """The first few of each state."""


def read_catalog(client: Client) -> Catalog:
    """List the queues and partitions, which takes a look at the name of every key in Redis."""
    queues, partitions = set[str](), set[str]()
    for found in client.scan_iter("distq:{*}:*meta", count=1000):
        key = found if isinstance(found, str) else found.decode(errors="replace")
        if (match := _META.fullmatch(key)) and match[1] == "queue":
            queues.add(unquote(match[2]))
        elif match:
            partitions.add(partition := unquote(match[2]))
            own = _of_partition(client, partition, None).items()
            queues.update(name for name, space in own if space.key("meta") == key.encode())
    modes = {p: client.hget(open_partition(client, p).key("meta"), "bridge") for p in partitions}
    shadows = [name for name, mode in modes.items() if mode in ("shadow", b"shadow")]
    return Catalog(sorted(queues), sorted(partitions), sorted(shadows))


def open_queue(client: Client, name: str, clock: Clock | None = None) -> Admin:
    choices = [Keyspace(client, "queue", name, clock)] if name else []
    for partition in (name[1:], name[1:].rpartition("/")[0]) if name.startswith("@") else ():
        if partition and (space := _of_partition(client, partition, clock).get(name)):
            choices.append(space)
    for space in choices:
        if client.exists(space.key("meta")):
            return Admin(space)
    raise NotFound(f"no queue is named {name!r}: see `distq queue list`")


def queue_row(client: Client, name: str, limit: int, clock: Clock | None) -> QueueRow:
    fields = open_queue(client, name, clock).inspect(limit)
    return msgspec.convert(fields | {"name": name}, QueueRow)


def _of_partition(client: Client, partition: str, clock: Clock | None) -> dict[str, Keyspace]:
    space = open_partition(client, partition, clock)
    others = {f"@{partition}/{name}": queue for name, queue in delivery_queues(space).items()}
    return {f"@{partition}": space} | others

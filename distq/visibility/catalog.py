"""The queues on a Redis, by the names that operators use."""

from __future__ import annotations

import re
from urllib.parse import unquote

from distq.bridges.registry import delivery_queues, open_partition
from distq.errors import NotFound
from distq.queue.admin import Admin
from distq.redis.keyspace import Client, Keyspace

_META = re.compile(r"distq:\{(queue|partition):([^}]+)\}:\w*meta")


def queue_names(client: Client) -> list[str]:
    """A program's queue has its own name. A partition's is "@name", and a bridge's "@name/its"."""
    names = set()
    for found in client.scan_iter("distq:{*}:*meta", count=1000):
        key = found if isinstance(found, str) else found.decode(errors="replace")
        if (match := _META.fullmatch(key)) and match[1] == "queue":
            names.add(unquote(match[2]))
        elif match:
            queues = _of_partition(client, unquote(match[2])).items()
            names.update(name for name, space in queues if space.key("meta") == key.encode())
    return sorted(names)


def open_queue(client: Client, name: str) -> Admin:
    choices = [Keyspace(client, "queue", name)] if name else []
    for partition in (name[1:], name[1:].rpartition("/")[0]) if name.startswith("@") else ():
        if partition and (space := _of_partition(client, partition).get(name)):
            choices.append(space)
    for space in choices:
        if client.exists(space.key("meta")):
            return Admin(space)
    raise NotFound(f"no queue is named {name!r}: see `distq queue list`")


def _of_partition(client: Client, partition: str) -> dict[str, Keyspace]:
    space = open_partition(client, partition)
    others = {f"@{partition}/{name}": queue for name, queue in delivery_queues(space).items()}
    return {f"@{partition}": space} | others

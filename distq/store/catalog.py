"""The queues on a Redis, by the names that operators use."""

from __future__ import annotations

import re
from urllib.parse import unquote

from distq.errors import NotFound
from distq.queue.admin import Admin
from distq.scripting.keyspace import Client, Keyspace
from distq.store.scripts import open_partition, outbox_of

_META = re.compile(r"distq:\{(queue|partition):([^}]*)\}:(out_)?meta")


def queue_names(client: Client) -> list[str]:
    """A program's queue has its own name. A partition's is "@name", and "@name/outbox"."""
    names = set()
    for key in client.scan_iter("distq:{*}:*meta", count=1000):
        if match := _META.fullmatch(key if isinstance(key, str) else key.decode(errors="replace")):
            name = unquote(match[2])
            names.add(name if match[1] == "queue" else f"@{name}{'/outbox' if match[3] else ''}")
    return sorted(names)


def open_queue(client: Client, name: str) -> Admin:
    choices: list[tuple[Keyspace, str | None]] = []
    if name:
        choices.append((Keyspace(client, "queue", name), None))
    if choices and name.startswith("@") and (partition := name[1:].removesuffix("/outbox")):
        choices.append((open_partition(client, name[1:]), "store/lua/removal.lua"))
        if partition != name[1:]:
            choices.append((outbox_of(open_partition(client, partition)), None))
    for space, hooks in choices:
        if client.exists(space.key("meta")):
            return Admin(space, hooks)
    raise NotFound(f"no queue is named {name!r}: see `distq queue list`")

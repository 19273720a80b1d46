"""The public calls that change a partition."""

from __future__ import annotations

from collections.abc import Iterable

import redis

from distq.bridges.registry import BRIDGES, open_partition
from distq.errors import InputError
from distq.manifests.kinds import aliases, checked_key
from distq.manifests.parsing import Objects, parse_objects
from distq.model.settings import Settings
from distq.redis.keyspace import Client, Keyspace
from distq.store.apply import write
from distq.store.fetch import fetch_rows
from distq.store.partition import DEFAULT_PARTITION


def apply(
    client: Client,
    objects: Objects,
    *,
    partition: str = DEFAULT_PARTITION,
    settings: Settings | None = None,
) -> dict[str, str]:
    """Store manifests, each replacing the object of its key, and queue the work among them.

    If any is malformed, raises InputError and stores none. Returns "created", "configured" or
    "unchanged" for each key. Without ``settings``, the partition keeps the ones that it has.
    """
    return write(open_partition(client, partition), parse_objects(objects, settings), by_user=True)


def delete(
    client: Client, keys: str | Iterable[str], *, partition: str = DEFAULT_PARTITION
) -> list[str]:
    """Remove objects and free what they held. Returns the keys of those that existed."""
    space = open_partition(client, partition)
    doomed = dict.fromkeys(
        stored_key(space, key) for key in ([keys] if isinstance(keys, str) else keys)
    )
    results = write(space, doomed)
    for key in doomed:
        for other in aliases(key) if results[key] == "absent" else ():
            results[key] = write(space, {other: None})[other]
    absent = [key for key in doomed if results[key] == "absent"]
    elsewhere = {key for bridge in BRIDGES for key in bridge.delete_unstored(space, absent)}
    return [key for key in doomed if results[key] == "deleted" or key in elsewhere]


def stored_key(space: Keyspace, text: str) -> str:
    """As ``checked_key``, but a row can be deleted even if its key is not one that distq knows."""
    try:
        return checked_key(text)
    except InputError as error:
        try:
            if text.isprintable() and next(fetch_rows(space, [text])).version:
                return text
        except redis.RedisError:
            pass  # The mistyped key is the likelier cause, and the clearer message.
        raise error from None

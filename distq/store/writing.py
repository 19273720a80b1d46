"""Apply and delete: read what is stored, work out what follows, and write it if nothing moved."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from distq.errors import DistqError
from distq.manifests.kinds import checked_key, namesakes
from distq.manifests.parsing import Manifest, Objects, parse_objects
from distq.model.settings import Settings
from distq.scripting.keyspace import Client, Keyspace
from distq.store.draft import Draft, Generation, OnProgress
from distq.store.scripts import DEFAULT_PARTITION, open_partition

_MOST_ROUNDS = 50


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
    return write(open_partition(client, partition), parse_objects(objects, settings))


def delete(
    client: Client, keys: str | Iterable[str], *, partition: str = DEFAULT_PARTITION
) -> list[str]:
    """Remove objects and free what they held. Returns the keys of those that existed."""
    space = open_partition(client, partition)
    doomed = dict.fromkeys(map(checked_key, [keys] if isinstance(keys, str) else keys))
    results = write(space, doomed)
    for key in doomed:
        for other in namesakes(key) if results[key] == "absent" else ():
            results[key] = write(space, {other: None})[other]
    return [key for key in doomed if results[key] == "deleted"]


def write(
    space: Keyspace,
    changes: Mapping[str, Manifest | None],
    *,
    generation: Generation | None = None,
    on_progress: OnProgress | None = None,
) -> dict[str, str]:
    """Store each manifest, or remove the key if it has None."""
    results: dict[str, str] = {}
    for _ in range(_MOST_ROUNDS):
        draft = Draft(space, changes)
        stale = draft.send(generation, on_progress)
        results |= {k: v for k, v in draft.results.items() if v != "unchanged" or k not in results}
        if not (changes := {key: change for key, change in changes.items() if key in stale}):
            return results
    raise DistqError(f"{next(iter(changes))} keeps being changed by others: try again")

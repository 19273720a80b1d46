"""Store sources, and keep what is made from them in step.

The objects are written before the records, so the same change mends one that was cut short.
Afterwards it looks again, because a template and its policy may have been stored at the same time.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any

import msgspec

from distq.errors import DistqError
from distq.manifests.parsing import Manifest, note_skipped
from distq.notes import warn
from distq.redis.keyspace import Keyspace
from distq.redis.request import Blob, chunks
from distq.sources.api import Source
from distq.sources.derivation import Changes, Derivation, Earlier, Record
from distq.sources.remarks import remark_on
from distq.store.codec import known_kind
from distq.store.fetch import fetch_rows
from distq.store.partition import OBJECTS_PER_CALL
from distq.store.requests import (
    FetchSources,
    ListSources,
    LookForSources,
    SourceChange,
    StoreSources,
)

_MOST_ROUNDS = 50


class StoredSources(Earlier):
    def __init__(self, space: Keyspace) -> None:
        self._space, found = space, space.send(LookForSources()).data
        self.has_sources, self.is_mirrored = found["any"], found["mirrored"]
        self.packed: dict[str, bytes] = {}
        """The records that have been read."""

    def records(self, keys: Collection[str]) -> dict[str, Record]:
        wanted = {*(k for k in keys if not k.endswith("/")), *self._list(keys)}
        for chunk in chunks(sorted(wanted - self.packed.keys()), OBJECTS_PER_CALL):
            self.packed |= zip(chunk, self._space.send(FetchSources(chunk)).blobs, strict=True)
        found = (key for key in sorted(wanted) if self.packed[key])
        return {key: msgspec.msgpack.decode(self.packed[key], type=Record) for key in found}

    def objects(self, keys: Collection[str]) -> dict[str, Manifest]:
        rows = (row for row in fetch_rows(self._space, list(keys)) if row.resource)
        return {row.key: Manifest("the partition", row.manifest(), row.resource) for row in rows}

    def _list(self, keys: Collection[str]) -> Iterator[str]:
        prefixes = {key for key in keys if key.endswith("/")}
        outer = [
            p for p in prefixes if p.count("/") == 1 or f"{p.partition('/')[0]}/" not in prefixes
        ]
        for chunk in chunks(sorted(outer), OBJECTS_PER_CALL):
            page: dict[str, Any] = {"more": True, "keys": [None]}
            while page["more"]:
                page = self._space.send(ListSources(chunk, page["keys"][-1])).data
                yield from page["keys"]

    def unsaved(self, derivation: Derivation) -> list[SourceChange]:
        packed = {k: msgspec.msgpack.encode(r) if r else b"" for k, r in derivation.records.items()}
        pairs = ((key, self.packed.get(key, b""), after) for key, after in packed.items())
        return [SourceChange(key, Blob(old), Blob(new)) for key, old, new in pairs if old != new]


def write_derived(
    space: Keyspace,
    changes: Changes,
    store: Callable[[Changes], dict[str, str]],
) -> dict[str, str]:
    """``store`` writes objects. Returns what it does, and the same for each changed source."""
    if (stored := StoredSources(space)).is_mirrored:
        warn("nothing is derived in a partition that follows a live hub")
        sources = {k: m for k, m in changes.items() if m and isinstance(m.resource, Source)}
        note_skipped(manifest.body for manifest in sources.values())
        return store({key: m for key, m in changes.items() if key not in sources})

    derivation, results, unrecorded = Derivation(changes, stored), dict[str, str](), set[str]()
    remark_on(changes, derivation)
    for _ in range(_MOST_ROUNDS):
        objects = {**dict.fromkeys(unrecorded), **derivation.objects}
        written = store({key: m for key, m in objects.items() if m or known_kind(key)})
        unsaved = stored.unsaved(derivation)
        for key, result in (written | _results(changes, derivation, stored)).items():
            results[key] = results.get(key, result) if result == "unchanged" else result
        if not unsaved:
            return results
        chunked = chunks(unsaved, OBJECTS_PER_CALL)
        has_lost = any(space.send(StoreSources(chunk)).data.get("stale") for chunk in chunked)
        records = [record for record in derivation.records.values() if record]
        unrecorded = {key for record in records if has_lost for key in record.made}
        changes, stored = changes if has_lost else {}, StoredSources(space)
        derivation = Derivation(changes, stored, {*derivation.selected, *derivation.records})
        if not (has_lost or stored.unsaved(derivation)):
            return results
    raise DistqError(f"{next(iter(derivation.records))} keeps being changed by others: try again")


def _results(changes: Changes, derivation: Derivation, stored: StoredSources) -> dict[str, str]:
    """For the sources among the changes."""
    results, before = {}, stored.records(changes.keys() & stored.packed.keys())
    for key in (key for key in changes if key in derivation.records):
        old, new = before.get(key), derivation.records[key]
        if changes[key] is None:
            results[key] = "deleted"
        elif new is not None:
            is_same = old is not None and old.body == new.body
            results[key] = "unchanged" if is_same else "configured" if old else "created"
    return results

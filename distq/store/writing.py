"""Apply and delete: read what is stored, work out what follows, and write it if nothing moved."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from distq.errors import DistqError
from distq.hub.snapshot import Snapshot
from distq.manifests.kinds import checked_key, kind_of_key
from distq.manifests.parsing import Manifest, Objects, parse_objects
from distq.model.resource import Policy, Resource, Seed
from distq.model.settings import Settings, StoredSettings
from distq.model.throttle import Namespace, Throttle
from distq.model.workload import Workload
from distq.queue.scripts import chunks
from distq.scripting.keyspace import Client, Keyspace
from distq.store.codec import Row, pack_manifest, rows_of, spell_charges, spell_limits
from distq.store.scripts import (
    DEFAULT_PARTITION,
    ENTRIES_PER_CALL,
    FETCH,
    WRITE,
    new_nonce,
    open_partition,
)

log = logging.getLogger("distq")

Entry = dict[str, Any]
"""One entry of ``write.lua``'s request, but with the object's bytes in place of its number."""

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
    doomed = dict.fromkeys(map(checked_key, [keys] if isinstance(keys, str) else keys))
    results = write(open_partition(client, partition), doomed)
    return [key for key in doomed if results[key] == "deleted"]


def write(space: Keyspace, changes: Mapping[str, Manifest | None]) -> dict[str, str]:
    """Store each manifest, or remove the key if it has None."""
    results: dict[str, str] = {}
    for _ in range(_MOST_ROUNDS):
        draft = _Draft(space, changes)
        stale = draft.send()
        results |= {k: v for k, v in draft.results.items() if v != "unchanged" or k not in results}
        if not (changes := {key: change for key, change in changes.items() if key in stale}):
            return results
    raise DistqError(f"{next(iter(changes))} keeps being changed by others: try again")


def _fetch(space: Keyspace, keys: Sequence[str]) -> Iterable[Row]:
    for chunk in chunks(keys, 2 * ENTRIES_PER_CALL):
        yield from rows_of(space.send(FETCH(keys=chunk)).blobs)


class _Draft:
    """One attempt. Its snapshot has only the policies, the keys that change, and their seeds."""

    def __init__(self, space: Keyspace, changes: Mapping[str, Manifest | None]) -> None:
        self.results: dict[str, str] = {}
        self._space = space
        self._snapshot = Snapshot()
        self._rows: dict[str, Row] = {}
        self._old: dict[str, Resource | None] = {}
        self._changes = dict(changes)
        self._epoch, self._now = "", 0
        self._load()

    def send(self) -> set[str]:
        """Write everything, and return the keys that somebody else changed meanwhile."""
        stale: set[str] = set()
        for chunk in chunks(self._entries(), ENTRIES_PER_CALL):
            blobs: list[bytes] = []
            for entry in chunk:
                if "object" in entry:
                    blobs.append(entry["object"])
                    entry["object"] = len(blobs) - 1
            call = WRITE(blobs, nonce=new_nonce(), epoch=self._epoch, entries=chunk)
            reply = self._space.send(call).data
            refused = [chunk[position] for position in reply["stale"]]
            stale.update(entry["key"] for entry in refused)
            # Charges still hold under a new epoch only if this very call raised it.
            if reply["epoch"] == call.request["nonce"]:
                self._epoch = reply["epoch"]
            if any(entry.get("recount") for entry in refused):
                return set(self._changes)
        return stale

    def _load(self) -> None:
        kinds = set(map(kind_of_key, self._changes))
        needs_policies = any(issubclass(kind, Workload | Seed | Throttle) for kind in kinds)
        # The epoch is read first, so that any later change to the policies fails the write.
        page, blobs = self._space.send(FETCH(after="") if needs_policies else FETCH(keys=[]))
        self._epoch, self._now = page["epoch"], page["now"]
        rows = list(rows_of(blobs))
        while "after" in page:
            page, blobs = self._space.send(FETCH(after=page["after"]))
            rows += rows_of(blobs)
        for row in [*rows, *_fetch(self._space, list(self._changes))]:
            self._rows[row.key], self._old[row.key] = row, row.resource()
            self._put(row.key, self._old[row.key])
            self._snapshot.set_decision(row.key, row.decision())

    def _put(self, key: str, resource: Resource | None) -> None:
        if issubclass(kind_of_key(key), Policy | Seed | Workload):  # Clusters alter no charge.
            self._snapshot.put(key, resource, self._now)

    def _entries(self) -> list[Entry]:
        """Configuration first, then what runs or ends, then new work by priority."""
        snapshot = self._snapshot
        for key, manifest in list(self._changes.items()):
            if self._ends(key, manifest):  # As Kubernetes collects what an object owned.
                self._changes |= {
                    k: None for k in snapshot.seed_keys(key) if k not in self._changes
                }
                snapshot.set_decision(key, None)
            self.results[key] = "deleted" if self._old[key] else "absent"
        had_throttles = bool(snapshot.throttles.by_key)
        for key, manifest in self._changes.items():
            self._put(key, manifest.resource if manifest else None)
        _warn_of_ignored_throttles(snapshot, self._changes)
        any_throttles = had_throttles or bool(snapshot.throttles.by_key)

        configuration, running, queued = [], [], []
        for key, manifest in self._changes.items():
            if (entry := self._object_entry(key, manifest)) is None:
                continue
            if entry.get("quiet"):
                configuration.append(entry)
            elif not issubclass(kind_of_key(key), Workload):
                new = manifest.resource if manifest else None
                configuration.append(entry | _configuring(key, self._old[key], new, any_throttles))
            elif (entry := entry | self._scheduling(key, manifest))["queue"] == "out":
                running.append(entry)
            elif entry["charges"] and entry["queue"] == "new":
                running.append(entry | {"queue": "later"})
                queued.append({"key": key, "queue": "now", "priority": entry["priority"]})
            else:
                queued.append(entry)
        queued.sort(key=lambda entry: -entry["priority"])
        return [*configuration, *running, *queued]

    def _ends(self, key: str, manifest: Manifest | None) -> bool:
        """Whether the stored object is deleted, or replaced by another of the same name."""
        old, new = self._old[key], manifest.resource if manifest else None
        if old is None or new is None:
            return old is not None
        uids = old.metadata.uid, new.metadata.uid
        return all(uids) and uids[0] != uids[1]

    def _object_entry(self, key: str, manifest: Manifest | None) -> Entry | None:
        row = self._rows[key]
        entry: Entry = {"key": key, "version": row.version}
        if manifest is None:
            return entry | {"remove": True} if row.version else None
        packed = pack_manifest(manifest.body)
        if packed == row.manifest:
            self.results[key] = "unchanged"
            return None
        self.results[key] = "configured" if row.version else "created"
        return entry | {"object": packed, "quiet": manifest.resource == self._old[key]}

    def _scheduling(self, key: str, manifest: Manifest | None) -> Entry:
        snapshot = self._snapshot
        entry: Entry = {"reset": self._ends(key, manifest), "queue": "out"}
        if manifest is not None and not snapshot.workloads[key].counts(snapshot.settings):
            entry["reset"] = True
        if snapshot.is_schedulable(key):
            entry["queue"] = "edited" if key in snapshot.decisions else "new"
            entry["priority"] = snapshot.priority(key)
        return entry | {"charges": spell_charges(snapshot.charges(key))}


def _warn_of_ignored_throttles(snapshot: Snapshot, keys: Iterable[str]) -> None:
    name, throttles = snapshot.settings.throttler_name, snapshot.throttles.by_key
    for key in keys:
        if key in throttles and throttles[key].spec.throttler_name != name:
            log.warning("%s is ignored, as its spec.throttlerName is not %r", key, name)


def _configuring(
    key: str, old: Resource | None, new: Resource | None, any_throttles: bool
) -> Entry:
    entry: Entry = {}
    for field, resource in (("ungroup", old), ("group", new)):
        if isinstance(resource, Policy | Seed):
            entry[field] = f"{resource.owner if isinstance(resource, Seed) else 'policy'} {key}"
    match new or old:
        case Throttle() as throttle:
            entry["limits"] = spell_limits(throttle) if new else ""
            entry["recount"] = not (
                new and isinstance(old, Throttle) and old.selects_like(throttle)
            )
        case StoredSettings() as stored:
            entry["on_equal"] = "1" if new and stored.spec.throttled_on_equal else "0"
            entry["recount"] = True
        case Namespace():
            labels = [resource.labels if resource else {} for resource in (old, new)]
            entry["recount"] = labels[0] != labels[1]
        case Seed():
            entry["recount"] = any_throttles
    return entry

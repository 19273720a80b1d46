"""One attempt at a write: the entries for ``write.lua``, worked out from what is stored."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from distq.errors import DistqError
from distq.hub.gangs import class_priority, is_left_to_gang
from distq.hub.ledger import NO_CLAIM
from distq.hub.snapshot import Snapshot
from distq.manifests.kinds import kind_of_key
from distq.manifests.parsing import Manifest
from distq.model.gang import PodGroup
from distq.model.resource import Policy, Resource, Seed
from distq.model.throttle import Throttle
from distq.model.workload import Workload
from distq.queue.scripts import chunks
from distq.scripting.keyspace import Keyspace
from distq.store.codec import Row, pack_manifest, rows_of, spell_charges
from distq.store.configuration import Entry, consequences
from distq.store.scripts import ENTRIES_PER_CALL, FETCH, REMOVE, WRITE, new_nonce

log = logging.getLogger("distq")

OnProgress = Callable[[str, int, int], None]
"""Told what is being done, how much of it is done, and how much there is."""


class Superseded(DistqError):
    def __init__(self) -> None:
        super().__init__("Redis has lost writes, or another replica watches the API server now")


@dataclass
class Generation:
    """A watcher's right to write. Each write uses it up, and leaves the next."""

    token: str = field(default_factory=new_nonce)


def fetch_rows(space: Keyspace, keys: Sequence[str]) -> Iterable[Row]:
    for chunk in chunks(keys, 2 * ENTRIES_PER_CALL):
        yield from rows_of(space.send(FETCH(keys=chunk)).blobs)


def _fetch_policies(space: Keyspace, wanted: bool = True) -> tuple[str, int, list[Row]]:
    """The epoch, the time and, if wanted, the policies' rows."""
    page, blobs = space.send(FETCH(after="") if wanted else FETCH(keys=[]))
    epoch, now, rows = page["epoch"], page["now"], list(rows_of(blobs))
    while "after" in page:
        page, blobs = space.send(FETCH(after=page["after"]))
        rows += rows_of(blobs)
    return epoch, now, rows


def read_policies(space: Keyspace) -> Snapshot:
    snapshot, (_, now, rows) = Snapshot(), _fetch_policies(space)
    for row in rows:
        snapshot.put(row.key, row.resource(), now)
    return snapshot


class Draft:
    """Its snapshot has only the policies, the keys that change, their seeds and their gangs."""

    def __init__(self, space: Keyspace, changes: Mapping[str, Manifest | None]) -> None:
        self.results: dict[str, str] = {}
        self._space = space
        self._snapshot = Snapshot()
        self._rows: dict[str, Row] = {}
        self._old: dict[str, Resource | None] = {}
        self._changes = dict(changes)
        self._epoch, self._now = "", 0
        self._load()

    def send(self, generation: Generation | None, on_progress: OnProgress | None) -> set[str]:
        """Write everything, and return the keys that somebody else changed meanwhile."""
        stale: set[str] = set()
        entries = self._entries()
        for number, chunk in enumerate(chunks(entries, ENTRIES_PER_CALL)):
            if on_progress is not None:
                on_progress("Storing", number * ENTRIES_PER_CALL, len(entries))
            blobs: list[bytes] = []
            for entry in chunk:
                if "object" in entry:
                    blobs.append(entry["object"])
                    entry["object"] = len(blobs) - 1
            call = (WRITE if blobs else REMOVE)(
                blobs,
                nonce=new_nonce(),
                epoch=self._epoch,
                entries=chunk,
                generation=generation and generation.token,
            )
            reply = self._space.send(call).data
            if reply.get("superseded"):
                raise Superseded
            if generation is not None:
                generation.token = call.request["nonce"]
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
        needs_policies = any(issubclass(kind, Workload | Throttle | PodGroup) for kind in kinds)
        # The epoch is read first, so that any later change to the policies fails the write.
        self._epoch, self._now, rows = _fetch_policies(self._space, needs_policies)
        resources = [manifest.resource for manifest in self._changes.values() if manifest]
        gangs = {r.gang for r in resources if isinstance(r, Workload) and r.gang}
        self._take(
            [*rows, *fetch_rows(self._space, [*self._changes, *gangs - self._changes.keys()])]
        )
        owners = {r.owner for r in (*resources, *self._old.values()) if isinstance(r, Seed)}
        self._take(fetch_rows(self._space, list(owners - self._rows.keys())))

    def _take(self, rows: Iterable[Row]) -> None:
        for row in rows:
            if row.key not in self._rows:
                self._rows[row.key], self._old[row.key] = row, row.resource()
                self._put(row.key, self._old[row.key])
                self._snapshot.set_decision(row.key, row.decision())
                self._snapshot.ledger.set(row.key, row.claim())

    def _put(self, key: str, resource: Resource | None) -> None:
        if issubclass(kind_of_key(key), Policy | Seed | Workload | PodGroup):
            self._snapshot.put(key, resource, self._now)

    def _entries(self) -> list[Entry]:
        """Configuration first, then what runs or ends, then new work by priority."""
        snapshot = self._snapshot
        for key, manifest in list(self._changes.items()):
            if self._ends(key, manifest):  # As Kubernetes collects what an object owned.
                seeds = [k for k in snapshot.seed_keys(key) if k not in self._changes]
                self._changes |= dict.fromkeys(seeds)
                snapshot.set_decision(key, None)
            self.results[key] = "deleted" if self._old[key] else "absent"
        for key, manifest in self._changes.items():
            self._put(key, manifest.resource if manifest else None)
        _warn_of_ignored_throttles(snapshot, self._changes)

        configuration: list[Entry] = []
        running: list[Entry] = []
        queued: list[Entry] = []
        for key, manifest in self._changes.items():
            kind, new = kind_of_key(key), manifest.resource if manifest else None
            if (entry := self._object_entry(key, manifest)) is None:
                continue
            if entry.get("quiet"):
                configuration.append(entry)
                continue
            if issubclass(kind, PodGroup):
                entry |= self._gang_fields(key, manifest)
                early = configuration
            elif issubclass(kind, Workload):
                entry |= self._workload_fields(key, manifest)
                early = running
            else:
                entry |= consequences(key, self._old[key], new)
                if issubclass(kind, Seed):
                    entry["recount"] = any(map(self._is_in_force, (self._old[key], new)))
                configuration.append(entry)
                continue
            if "priority" not in entry:
                early.append(entry)
            elif early is configuration or (entry["charges"] and entry["queue"] == "new"):
                early.append(entry | {"queue": "later"})
                queued.append({"key": key, "queue": "now", "priority": entry["priority"]})
            else:
                queued.append(entry)
        queued.sort(key=lambda entry: -entry["priority"])
        return [*configuration, *running, *queued]

    def _is_in_force(self, seed: Resource | None) -> bool:
        """Whether it is what a stored workload is charged for, as that has no decision yet."""
        owner = seed.owner if isinstance(seed, Seed) else ""
        undecided = owner in self._snapshot.workloads and owner not in self._snapshot.decisions
        return undecided and self._old.get(owner) is not None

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

    def _gang_fields(self, key: str, manifest: Manifest | None) -> Entry:
        fields: Entry = {"reset": self._ends(key, manifest), "charges": {}, "queue": "out"}
        return (
            fields | {"priority": class_priority(self._snapshot, key) or 0} if manifest else fields
        )

    def _workload_fields(self, key: str, manifest: Manifest | None) -> Entry:
        snapshot, workload = self._snapshot, self._snapshot.workloads.get(key)
        over = workload is None or not workload.counts(snapshot.settings)
        fields: Entry = {"reset": over or self._ends(key, manifest), "queue": "out"}
        if fields["reset"]:
            snapshot.ledger.set(key, NO_CLAIM)
        if snapshot.is_schedulable(key):
            fields["priority"] = snapshot.priority(key)
            if not is_left_to_gang(snapshot, key):
                fields["queue"] = "edited" if key in snapshot.decisions else "new"
        gangs = {r.gang for r in (self._old[key], workload) if isinstance(r, Workload) and r.gang}
        for gang in sorted(gangs):
            own = class_priority(snapshot, gang)
            its_priority = fields.get("priority", 0) if own is None else own
            fields.setdefault("gangs", []).append((gang, its_priority))
        return fields | {"charges": spell_charges(snapshot.charges(key))}


def _warn_of_ignored_throttles(snapshot: Snapshot, keys: Iterable[str]) -> None:
    name, throttles = snapshot.settings.throttler_name, snapshot.throttles.by_key
    for key in keys:
        if key in throttles and throttles[key].spec.throttler_name != name:
            log.warning("%s is ignored, as its spec.throttlerName is not %r", key, name)

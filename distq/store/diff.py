"""The first two steps of a write: read the rows that it depends on, and compare them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from distq.errors import InputError
from distq.manifests.parsing import Manifest, amended_settings, parse_manifest
from distq.model.resource import ObservedDecision, Resource
from distq.model.share import ClusterQueue, LocalQueue, ResourceFlavor
from distq.model.workload import Workload
from distq.redis.keyspace import Keyspace
from distq.store.codec import Row, pack_manifest
from distq.store.fetch import Stored, fetch_common, fetch_rows
from distq.store.policies import add_throttles, namespace_keys

R = TypeVar("R", bound=Resource)

Manifests = Mapping[str, Manifest | None]
"""By key. None stands for a deletion."""


@dataclass(slots=True)
class Change:
    row: Row
    """What is stored."""
    new: Resource | None = None
    packed: bytes = b""
    revises: bool = False
    """The object's decision changes, or is dropped, in the same write."""

    @property
    def key(self) -> str:
        return self.row.key

    @property
    def old(self) -> Resource | None:
        return self.row.resource

    @property
    def is_needed(self) -> bool:
        if self.new is None:
            return bool(self.row.version)
        is_forced = bool(self.row.problems) or self.revises
        return self.packed != self.row.packed or is_forced

    @property
    def is_quiet(self) -> bool:
        """Whether the change edits only what no decision reads."""
        is_same = self.new is not None and self.new == self.old
        return is_same and not (self.row.problems or self.revises)

    @property
    def result(self) -> str:
        if self.new is None:
            return "deleted" if self.is_needed else "absent"
        return (
            "unchanged" if not self.is_needed else "configured" if self.row.version else "created"
        )

    @property
    def ends_old(self) -> bool:
        """Whether the stored object is deleted, or replaced by another of the same name."""
        if self.new is None or self.old is None:
            return self.new is None and self.is_needed
        uids = self.old.metadata.uid, self.new.metadata.uid
        return all(uids) and uids[0] != uids[1]


def read_affected(space: Keyspace, manifests: Manifests) -> Stored:
    """The keys' own rows, and those of their gangs, observed decisions, owners and policies."""
    stored = fetch_common(space)  # With the epoch, so any later change to a policy fails the write.

    def add(keys: Iterable[str]) -> None:
        stored.add(
            fetch_rows(space, [key for key in dict.fromkeys(keys) if key not in stored.rows])
        )

    def to_be(kind: type[R]) -> list[R]:
        after = [coming.get(key, row.resource) for key, row in stored.rows.items()]
        return [resource for resource in after if type(resource) is kind]

    coming = {key: manifest.resource if manifest else None for key, manifest in manifests.items()}
    workloads = [new for new in coming.values() if isinstance(new, Workload)]
    add([*manifests, *(w.gang for w in workloads if w.gang), *namespace_keys(workloads)])
    old = [row.resource for row in stored.rows.values() if row.resource]
    add(r.owner for r in (*coming.values(), *old) if isinstance(r, ObservedDecision))
    # A change to an observed decision may revise its owner's decision, and so its charges.
    owners = {r.owner for r in old if isinstance(r, ObservedDecision)} - coming.keys()
    revisable = [r for key in owners if isinstance(r := stored.rows[key].resource, Workload)]
    add([*(w.gang for w in revisable if w.gang), *namespace_keys(revisable)])
    workloads += revisable
    add(w.local_queue for w in workloads if w.local_queue)
    add(queue.share for queue in to_be(LocalQueue))
    flavors = [name for queue in to_be(ClusterQueue) for name in queue.spec.flavors]
    add(f"{ResourceFlavor.kind}/{name}" for name in flavors if workloads)
    add_throttles(space, stored, workloads, coming)
    return stored


def as_a_user_may(stored: Stored, manifests: Manifests) -> Manifests:
    """With the statuses that distq has written, and the settings that are to be kept. Raises if an
    object objects to what is stored.
    """
    allowed = dict(manifests)
    for key, manifest in manifests.items():
        if manifest is None or manifest.resource is None:
            continue
        row = stored.rows[key]
        if objection := manifest.resource.objection(row.resource):
            raise InputError(f"{manifest.read_from}: {key}: {objection}")
        if manifest.only:
            allowed[key] = amended_settings(row.resource, manifest.only)
        if manifest.resource.has_own_status:
            status = row.manifest().get("status") if row.resource else None
            if status != manifest.body.get("status"):
                allowed[key] = parse_manifest(manifest.body | {"status": status}, "apply", key)
    return allowed


def diff(stored: Stored, manifests: Manifests) -> list[Change]:
    """A change for each manifest, and a deletion for whatever an object that ends has owned."""
    rows = stored.rows
    changes = [
        Change(rows[key], manifest.resource, pack_manifest(manifest.body))
        if manifest
        else Change(rows[key])
        for key, manifest in manifests.items()
    ]
    ended = {change.key for change in changes if change.ends_old}
    return changes + [
        Change(row)
        for key, row in rows.items()
        if isinstance(row.resource, ObservedDecision) and row.resource.owner in ended
        if key not in manifests
    ]

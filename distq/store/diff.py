"""The first two steps of a write: read the rows that it depends on, and compare them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from distq.manifests.parsing import Manifest
from distq.model.gang import PodGroup
from distq.model.resource import ObservedDecision, Resource
from distq.model.throttle import Throttle
from distq.model.workload import Workload
from distq.redis.keyspace import Keyspace
from distq.store.codec import Row, known_kind, pack_manifest
from distq.store.fetch import Stored, fetch_epoch, fetch_policies, fetch_rows

Manifests = Mapping[str, Manifest | None]
"""By key. None stands for a deletion."""


@dataclass(slots=True)
class Change:
    row: Row
    """What is stored."""
    new: Resource | None = None
    packed: bytes = b""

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
        return self.packed != self.row.packed or bool(self.row.problems)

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
    kinds = filter(None, set(map(known_kind, manifests)))
    needs_policies = any(issubclass(kind, Workload | Throttle | PodGroup) for kind in kinds)
    # The epoch is read first, so that any later change to the policies fails the write.
    stored = fetch_policies(space) if needs_policies else fetch_epoch(space)

    def add(keys: Iterable[str]) -> None:
        for row in fetch_rows(
            space, [key for key in dict.fromkeys(keys) if key not in stored.rows]
        ):
            stored.rows.setdefault(row.key, row)

    new = [manifest.resource for manifest in manifests.values() if manifest]
    add([*manifests, *(r.gang for r in new if isinstance(r, Workload) and r.gang)])
    old = [row.resource for row in stored.rows.values()]
    add(r.owner for r in (*new, *old) if isinstance(r, ObservedDecision))
    return stored


def diff(rows: Mapping[str, Row], manifests: Manifests) -> list[Change]:
    """A change for each manifest, and a deletion for whatever an object that ends has owned."""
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

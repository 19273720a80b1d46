"""Read some rows, without loading the whole partition."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from distq.cache.snapshot import Snapshot
from distq.manifests.kinds import KINDS
from distq.model.priority import PriorityClass
from distq.model.resource import Policy
from distq.model.settings import StoredSettings
from distq.model.share import WorkloadPriorityClass
from distq.model.tenant import Tenant
from distq.redis.keyspace import Keyspace
from distq.redis.request import chunks
from distq.store.codec import Row, decode_rows
from distq.store.partition import OBJECTS_PER_CALL
from distq.store.requests import FetchPolicies, FetchRows, ScanMeters


class Stored(NamedTuple):
    epoch: str
    """From before any of the rows was read."""
    now: int
    rows: dict[str, Row]
    counted: bool
    shadow: bool
    paused: bool
    head: str
    """The log's last entry, from before any of the rows was read."""

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self.rows.setdefault(row.key, row)


def fetch_rows(space: Keyspace, keys: Sequence[str]) -> Iterator[Row]:
    """A row for each key, stored or not, and for each of its observed decisions."""
    for chunk in chunks(keys, 2 * OBJECTS_PER_CALL):
        yield from decode_rows(space.send(FetchRows(chunk)).blobs)


def fetch_common(space: Keyspace) -> Stored:
    """The few policies that bear on any workload: the priority classes and the settings."""
    return _fetch_policies(
        space, [f"{kind.kind}/" for kind in (PriorityClass, StoredSettings, WorkloadPriorityClass)]
    )


def fetch_all_policies(space: Keyspace) -> Stored:
    return _fetch_policies(space, [""])


def fetch_policies_but_tenants(space: Keyspace) -> Stored:
    kinds = (kind for kind in KINDS if issubclass(kind, Policy) and kind is not Tenant)
    return _fetch_policies(space, sorted(f"{kind.key_kind()}/" for kind in kinds))


def add_meters(space: Keyspace, snapshot: Snapshot, after: str | None) -> bool:
    """Returns False if the log no longer has the entry ``after``."""
    for page in space.pages(ScanMeters("0", after)):
        if page.get("gap"):
            return False
        for account, text in (page["meters"] or {}).items():
            snapshot.ledger.set_meters(account, text)
    return True


def snapshot_of(stored: Stored) -> Snapshot:
    snapshot = Snapshot()
    for row in stored.rows.values():
        snapshot.put(row.key, row.undecodable() or row.resource, stored.now)
    return snapshot


def _fetch_policies(space: Keyspace, prefixes: list[str]) -> Stored:
    page: dict[str, Any] = {"after": None}
    stored = None
    while stored is None or "after" in page:
        page, blobs = space.send(FetchPolicies(prefixes, page["after"]))
        flags = page["counted"], page["shadow"], page["paused"]
        stored = stored or Stored(page["epoch"], page["now"], {}, *flags, page["head"])
        stored.add(decode_rows(blobs))
    return stored

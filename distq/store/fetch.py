"""Read some rows, without loading the whole partition."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from distq.cache.snapshot import Snapshot
from distq.redis.keyspace import Keyspace
from distq.redis.request import chunks
from distq.store.codec import Row, decode_rows
from distq.store.partition import OBJECTS_PER_CALL
from distq.store.requests import FetchPolicies, FetchRows


class Stored(NamedTuple):
    epoch: str
    """From before any of the rows was read."""
    now: int
    rows: dict[str, Row]


def fetch_rows(space: Keyspace, keys: Sequence[str]) -> Iterator[Row]:
    """A row for each key, stored or not, and for each of its observed decisions."""
    for chunk in chunks(keys, 2 * OBJECTS_PER_CALL):
        yield from decode_rows(space.send(FetchRows(chunk)).blobs)


def fetch_epoch(space: Keyspace) -> Stored:
    moment = space.send(FetchRows([])).data
    return Stored(moment["epoch"], moment["now"], {})


def fetch_policies(space: Keyspace) -> Stored:
    page, blobs = space.send(FetchPolicies())
    stored = Stored(page["epoch"], page["now"], _by_key(decode_rows(blobs)))
    while "after" in page:
        page, blobs = space.send(FetchPolicies(page["after"]))
        stored.rows.update(_by_key(decode_rows(blobs)))
    return stored


def read_policies(space: Keyspace) -> Snapshot:
    snapshot, (_, now, rows) = Snapshot(), fetch_policies(space)
    for row in rows.values():
        snapshot.put(row.key, row.undecodable() or row.resource, now)
    return snapshot


def _by_key(rows: Iterable[Row]) -> dict[str, Row]:
    return {row.key: row for row in rows}

"""Format 3 is 0.2.0's with shares, ``distq.Queue``, devices or derived objects."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from distq.manifests.kinds import KINDS
from distq.migrations.jobs import adopt_jobs, convert_records, resume_hand_overs, settle_jobs
from distq.model.resource import Cluster
from distq.redis.keyspace import Keyspace
from distq.redis.request import Request, chunks
from distq.redis.script import Script
from distq.store.apply import send_operations
from distq.store.codec import Row
from distq.store.diff import Change
from distq.store.fetch import fetch_common, fetch_rows
from distq.store.operations import operations_for
from distq.store.requests import Find
from distq.store.search import keys_of, search

OBJECTS_PER_BATCH = 100


def store_configuration_anew(space: Keyspace, cursor: str) -> Iterator[str]:
    """Write each policy, pool and cluster as if it were new, so that all that a write derives from
    it is stored: its account, with type and options, and its rule.

    This raises the epoch, so the allocations are recounted before anything more is admitted.
    """
    keys = set[str]()
    while keys != (keys := _configuration_keys(space)):
        pass  # A scan skips keys if another server takes it over, so two must agree.
    for batch in chunks(sorted(key for key in keys if key > cursor), OBJECTS_PER_BATCH):
        while not _store_anew(space, batch):
            pass
        yield batch[-1]
    space.client.hdel(space.key("meta"), "indexed")
    space.client.unlink(space.key("selectors"))


def _configuration_keys(space: Keyspace) -> set[str]:
    policies = (member.partition(" ")[2] for member, _ in search(space, Find("groups", "policy *")))
    return {*policies, *keys_of(space, [kind for kind in KINDS if issubclass(kind, Cluster)])}


def _store_anew(space: Keyspace, keys: Sequence[str]) -> bool:
    """Returns False if another process wrote meanwhile. A row that does not decode is left."""
    stored = fetch_common(space)
    stored.add(fetch_rows(space, keys))
    changes = [
        Change(Row(row.key, row.version, b""), row.resource, row.packed)
        for row in map(stored.rows.__getitem__, keys)
        if row.resource
    ]
    return not send_operations(space, operations_for(changes, stored), stored.epoch)


class ConvertAdmissions(Request):
    script = Script("migrations.lua.commands.convert_admissions", idempotent=True)


def convert_admissions(space: Keyspace, cursor: str) -> Iterator[str]:
    while space.send(ConvertAdmissions()).data["more"]:
        yield ""


class ConvertEnds(Request):
    script = Script("migrations.lua.commands.convert_ends", idempotent=True)


def convert_ends(space: Keyspace, cursor: str) -> Iterator[str]:
    """There are at most 2,000."""
    space.send(ConvertEnds())
    yield ""


STEPS = (
    convert_ends,
    store_configuration_anew,
    convert_admissions,
    adopt_jobs,
    settle_jobs,
    convert_records,
    resume_hand_overs,
)

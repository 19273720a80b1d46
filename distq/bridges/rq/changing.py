"""Requeue jobs, and change their priorities."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from distq.bridges.registry import open_partition
from distq.bridges.rq.names import ENDED, rq_time
from distq.bridges.rq.records import RqRecord, records_by_key
from distq.bridges.rq.requests import Amend, HoldEnded, ReplaceManifest, Requeue
from distq.bridges.rq.workers import Workers
from distq.errors import InputError
from distq.manifests.kinds import checked_key, kind_of_key
from distq.model.resource import Int32
from distq.profiles.jobs.api import Job
from distq.redis.keyspace import Client, Keyspace
from distq.redis.request import Blob, chunks
from distq.store.apply import edit
from distq.store.codec import pack_manifest
from distq.store.partition import DEFAULT_PARTITION, OBJECTS_PER_CALL, new_nonce


def requeue(
    client: Client, keys: str | Iterable[str], *, partition: str = DEFAULT_PARTITION
) -> list[str]:
    """Have jobs that have ended run again, under their quotas. Returns the keys of those that will.

    A job that has not ended is left as it is, and so is one whose record RQ no longer has.
    """
    return requeue_in(open_partition(client, partition), job_keys(keys))


def set_priority(
    client: Client, keys: str | Iterable[str], priority: int, *, partition: str = DEFAULT_PARTITION
) -> list[str]:
    """Change jobs' priority. A held one keeps its age. Returns the keys of those that exist."""
    try:
        msgspec.convert(priority, Int32)
    except msgspec.ValidationError:
        raise InputError(f"a priority is a whole number of 32 bits, not {priority!r}") from None
    space, wanted = open_partition(client, partition), job_keys(keys)

    def with_priority(key: str, manifest: dict[str, Any]) -> dict[str, Any]:
        return manifest | {"spec": manifest.get("spec", {}) | {"priority": priority}}

    changed = set(edit(space, wanted, with_priority))
    in_rq = records_by_key(space, (key for key in wanted if key not in changed))
    for chunk in chunks(list(in_rq.items()), OBJECTS_PER_CALL):
        operations = [
            ReplaceManifest(
                job.prefix,
                job.workload.name,
                key,
                Blob(job.packed),
                Blob(pack_manifest(with_priority(key, job.manifest()))),
            )
            for key, job in chunk
        ]
        done = space.send(Amend(new_nonce(), operations)).data["done"]
        changed.update(operations[position].key for position in done)
    changed.update(edit(space, [key for key in in_rq if key not in changed], with_priority))
    return [key for key in wanted if key in changed]


def job_keys(keys: str | Iterable[str]) -> list[str]:
    checked = list(dict.fromkeys(map(checked_key, [keys] if isinstance(keys, str) else keys)))
    for key in checked:
        if kind_of_key(key) is not Job:
            raise InputError(f"{key} is not an RQ job")
    return checked


def requeue_in(space: Keyspace, keys: Sequence[str], *, at_front: bool = False) -> list[str]:
    found, requeued = records_by_key(space, keys), list[str]()
    workers = {prefix: Workers(space.client, prefix) for prefix, *_ in found.values()}

    def has_ended(job: RqRecord) -> bool:
        if job.status != "canceled":
            return job.status in ENDED
        return workers[job.prefix].running(job.workload.name, job.origin, is_deleted=False) is None

    ended = [found[key] for key in keys if key in found and has_ended(found[key])]
    for chunk in chunks(ended, OBJECTS_PER_CALL):
        operations = [
            HoldEnded(
                j.prefix, j.workload.name, j._replace(at_front=at_front).as_new_job(), j.status
            )
            for j in chunk
        ]
        done = space.send(Requeue(new_nonce(), operations, rq_time())).data["done"]
        requeued += (chunk[position].workload.key for position in done)
    return requeued

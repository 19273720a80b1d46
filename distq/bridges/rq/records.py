"""RQ's records of the jobs that only it has for now, because they are not due or have ended."""

from __future__ import annotations

import json
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgpack
from redis.client import NEVER_DECODE

from distq.bridges.rq.names import MANIFEST_FIELD, intake_of, job_id_of, prefixes_of, text
from distq.bridges.rq.requests import JobRecord, NewJob
from distq.manifests.kinds import convert
from distq.profiles.jobs import api
from distq.redis.keyspace import Keyspace
from distq.redis.request import Blob, chunks
from distq.store.codec import pack_manifest

NOT_DUE = ("deferred", "scheduled", "rate_limited", "ready_to_enqueue")

_FIELDS = (
    *("distq", MANIFEST_FIELD, "status", "origin", "rate_limit_key"),
    *("enqueue_at_front", "enqueue_at_front_on_retry", "ended_at"),
)


class RqRecord(NamedTuple):
    prefix: str
    workload: api.Job
    packed: bytes
    """Its manifest."""
    status: str
    origin: str
    is_gated: bool
    at_front: bool

    def manifest(self) -> dict[str, Any]:
        manifest: dict[str, Any] = msgpack.unpackb(self.packed)
        return manifest

    def as_new_job(self) -> NewJob:
        return new_job(self.workload, self.packed, self.prefix, self.at_front, self.is_gated)

    def is_not_due(self, space: Keyspace) -> bool:
        return self.status in NOT_DUE or (self.status, self.origin) == ("queued", intake_of(space))


def new_job(workload: api.Job, packed: bytes, prefix: str, front: bool, gated: bool) -> NewJob:
    queue = workload.spec.queue or None
    record = JobRecord(secrets.token_hex(4), prefix, workload.gang, front, queue, not gated)
    job = NewJob(workload.key, workload.spec.priority, record, Blob(packed), labels=workload.labels)
    job.has_share = workload.has_share
    if workload.spec.gang is not None:
        metadata = {"name": workload.spec.gang.name, "namespace": workload.namespace}
        gang = {"apiVersion": "distq/v1", "kind": "Gang", "metadata": metadata}
        job.gang_manifest = Blob(pack_manifest(gang))
    return job


def read_records(space: Keyspace, ids: Sequence[tuple[str, str]]) -> Iterator[RqRecord | None]:
    """For each prefix and id. None if the record lacks a manifest of this partition's."""
    for chunk in chunks(ids):
        with space.client.pipeline(transaction=False) as pipeline:
            for prefix, job_id in chunk:
                key = f"{prefix}:job:{job_id}"
                pipeline.execute_command("HMGET", key, *_FIELDS, **{NEVER_DECODE: True})
            rows = pipeline.execute()
        yield from (
            _decode(space, prefix, row) for (prefix, _), row in zip(chunk, rows, strict=True)
        )


def records_by_key(space: Keyspace, keys: Iterable[str]) -> dict[str, RqRecord]:
    wanted = {key for key in keys if key.startswith(f"{api.Job.kind}/")}
    prefixes = prefixes_of(space) if wanted else []
    found = read_records(space, [(p, job_id_of(key)) for p in prefixes for key in sorted(wanted)])
    return {job.workload.key: job for job in found if job and job.workload.key in wanted}


def records_in(space: Keyspace, registries: Sequence[str]) -> Iterator[RqRecord]:
    """All in these registries of RQ's, for each queue that the partition has used."""
    for origin, _ in space.client.hscan_iter(space.key("origins")):
        prefix, _, queue = text(origin).partition(" ")
        for registry in registries:
            members = space.client.zscan_iter(f"{prefix}:{registry}:{queue}", count=1000)
            ids = [(prefix, text(job_id)) for job_id, _ in sorted(members, key=lambda m: m[1])]
            yield from filter(None, read_records(space, ids))


def _decode(space: Keyspace, prefix: str, row: list[bytes | None]) -> RqRecord | None:
    link, packed, status, origin, gate, front, front_on_retry, ended_at = (f or b"" for f in row)
    with suppress(ValueError, TypeError, msgpack.UnpackException):
        fields = json.loads(link)
        if fields.get("ended") == space.key("ended").decode():
            workload = convert(api.Job, msgpack.unpackb(packed))
            assert isinstance(workload, api.Job)
            at_front = front == b"1" or (front_on_retry == b"1" and bool(ended_at))
            is_gated = gate.decode() == intake_of(space) or "gate" in fields
            return RqRecord(
                prefix, workload, packed, status.decode(), origin.decode(), is_gated, at_front
            )
    return None

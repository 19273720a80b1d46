"""What RQ still has of the jobs whose tasks have ended. Nothing is ever unpickled."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from redis.client import NEVER_DECODE

from distq.bridges.interface import Remains
from distq.bridges.rq.names import job_id_of, prefixes_of, text
from distq.histories.records import Record
from distq.profiles.jobs.api import Job
from distq.redis.keyspace import Keyspace
from distq.redis.request import chunks
from distq.tasks.reading import task_from

_LONGEST_ERROR, _LONGEST_DESCRIPTION = 20_000, 300
_MOST_INFLATED = 2**22


def status_of(space: Keyspace, key: str) -> str | None:
    records = [f"{prefix}:job:{job_id_of(key)}" for prefix in prefixes_of(space)]
    return next((status for job, status in _ended(space, records) if job.key == key), None)


def failed_jobs(space: Keyspace) -> Iterator[Job]:
    """Those in RQ's registries of failures, for each queue that the partition has used."""
    for origin, _ in space.client.hscan_iter(space.key("origins")):
        prefix, _, queue = text(origin).partition(" ")
        members = space.client.zscan_iter(f"{prefix}:failed:{queue}", count=1000)
        ids = (text(job_id) for job_id, _ in sorted(members, key=lambda member: member[1]))
        yield from (job for job, _ in _ended(space, [f"{prefix}:job:{each}" for each in ids]))


def _ended(space: Keyspace, records: Sequence[str]) -> Iterator[tuple[Job, str]]:
    for chunk in chunks(records):
        with space.client.pipeline(transaction=False) as pipeline:
            for record in chunk:
                pipeline.hmget(record, ["distq", "distq_task", "status"])
            rows = pipeline.execute()
        for encoded, kept, status in rows:
            link = json.loads(encoded or "{}")
            if kept and link.get("partition") == quote(space.name, safe=""):
                yield task_from(link["key"], text(kept).encode()), text(status)


def read_remains(space: Keyspace, ends: Sequence[Record]) -> Iterator[Remains]:
    with space.client.pipeline(transaction=False) as pipeline:
        for end in ends:
            job_id = job_id_of(end.key)
            fields = "HMGET", f"{end.prefix}:job:{job_id}", "status", "description"
            pipeline.execute_command(*fields, **{NEVER_DECODE: True})
            if end.outcome == "failed":
                pipeline.xrevrange(f"{end.prefix}:results:{job_id}", count=1)
        replies = iter(pipeline.execute())
    for end in ends:
        status, description = (field or b"" for field in next(replies))
        results = next(replies) if end.outcome == "failed" else ()
        latest = results[0][1] if results else {}
        error = latest.get(b"exc_string") or latest.get("exc_string")
        yield Remains(
            status.decode(errors="replace"),
            description.decode(errors="replace")[:_LONGEST_DESCRIPTION],
            _inflated(error) if error else "",
        )


def _inflated(error: bytes | str) -> str:
    """A traceback ends in its cause, so it is cut at the front."""
    try:
        whole = zlib.decompressobj().decompress(base64.b64decode(error), _MOST_INFLATED)
    except (ValueError, zlib.error):
        return "RQ's record of the error does not decode."
    return whole.decode(errors="replace")[-_LONGEST_ERROR:]

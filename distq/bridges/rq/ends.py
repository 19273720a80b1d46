"""The jobs that have ended most recently. RQ's records are read as text, and never unpickled."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from redis.client import NEVER_DECODE

from distq.bridges.rq.names import job_id_of, text
from distq.redis.keyspace import Keyspace

_LONGEST_ERROR, _LONGEST_DESCRIPTION = 20_000, 300
_MOST_INFLATED = 2**22


class End(NamedTuple):
    key: str
    outcome: str
    at: int
    prefix: str
    queue: str


class Remains(NamedTuple):
    """What RQ still has of a job."""

    status: str
    description: str
    error: str


def read_ends(space: Keyspace, *, failed_only: bool) -> list[End]:
    """The latest first. ``ends.lua`` caps their number."""
    entries = space.client.xrevrange(space.key("failed" if failed_only else "ends"))
    parts = (text(*fields.values()).split(" ", 4) for _, fields in entries)
    return [End(key, outcome, int(at), prefix, queue) for key, outcome, at, prefix, queue in parts]


def read_remains(space: Keyspace, ends: Sequence[End]) -> Iterator[Remains]:
    with space.client.pipeline(transaction=False) as pipeline:
        for end in ends:
            job_id = job_id_of(end.key)
            fields = "HMGET", f"{end.prefix}:job:{job_id}", "status", "description"
            pipeline.execute_command(*fields, **{NEVER_DECODE: True})
            if end.outcome == "failed":
                pipeline.xrevrange(f"{end.prefix}:results:{job_id}")
        replies = iter(pipeline.execute())
    for end in ends:
        status, description = (field or b"" for field in next(replies))
        results = next(replies) if end.outcome == "failed" else ()
        errors = (
            (abs(int(text(result_id).partition("-")[0]) - end.at), error)
            for result_id, fields in results
            if (error := fields.get(b"exc_string") or fields.get("exc_string"))
        )
        _, error = min(errors, default=(0, None))  # It may have failed more than once.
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

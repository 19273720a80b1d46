"""The requests of the bridge to RQ. Two of them touch RQ's own keys, outside the hash tag."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from distq.redis.request import Blob, ExternalKey, Request
from distq.redis.script import Script

_COMMANDS = "bridges.rq.lua.commands"

Finding = Literal["ok", "failed", "held", "active", "lost"]
"""The first two have ended. RQ has a "lost" job as queued, but it is on no queue."""


class JobRecord(Struct, omit_defaults=True):
    """This is stored as it is, so no field may be renamed."""

    uid: str
    gang: str | None = None
    front: bool = False


class NewJob(Struct, omit_defaults=True):
    key: str
    priority: int
    record: JobRecord
    manifest: Blob
    job_key: ExternalKey
    fields: list[Blob]
    """The names and values of RQ's hash, in turns."""
    gang_manifest: Blob | None = None
    ttl: int | None = None
    labels: dict[str, str] = {}


class Submit(Request):
    script = Script(f"{_COMMANDS}.submit", "adds")
    nonce: str
    jobs: list[NewJob]
    checked: bool = False
    """The caller has made sure that a throttle selects each."""


class AdmittedJob(Struct):
    key: str
    id: str
    queue: str
    job_key: ExternalKey
    queue_key: ExternalKey


class Release(Request):
    script = Script(f"{_COMMANDS}.release", idempotent=True)
    jobs: list[AdmittedJob]
    queues_key: ExternalKey
    at: str
    """The time, as RQ writes it."""


class ReadDue(Request):
    script = Script(f"{_COMMANDS}.read_due", "reads")


class RecordFindings(Request):
    script = Script(f"{_COMMANDS}.record_findings")
    nonce: str
    findings: list[tuple[str, str, Finding]]
    """With each job's key and uid."""
    canceled: list[str] = []
    """Keys to check at once."""
    cancellations: str | None = None
    """How far RQ's cancelled jobs have been read, if that has moved."""

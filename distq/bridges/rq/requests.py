"""The requests of the bridge to RQ."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from distq.redis.request import Blob, Request
from distq.redis.script import Script

_COMMANDS = "bridges.rq.lua.commands"


class NewJob(Struct, omit_defaults=True):
    key: str
    spec: dict[str, Any]
    created_at: str
    fields: list[Blob] = []
    """The names and values of RQ's hash, in turns."""
    enqueued_at: str | None = None
    """Its record keeps this time if it is admitted at once."""
    at: int | None = None
    after: int | None = None
    has_dependencies: bool = False
    has_ttl: bool = False
    is_named: bool = False
    """The user chose its id."""
    unique: bool = False
    again: bool = False
    """It is the job that has this id already, so its options stay."""
    changes: list[str] = []
    """But these fields of its spec are laid over them."""
    max_delay: int | None = None
    """For a job that is debounced by ``after``: the longest that its first enqueue may wait."""
    work: str | None = None
    """The name of its function."""


class Booking(Struct):
    """See ``tasks/lua/lib/backlogs.lua``."""

    id: str
    lasts: int


class Submit(Request):
    script = Script(f"{_COMMANDS}.submit", "adds")
    prefix: str
    jobs: Sequence[NewJob]
    replace: bool = False
    """A new job takes over from one of its id that has not ended."""
    ungated: bool = False
    """This RQ has no rate limits: see ``lua/lib/records.lua``."""
    has_plugins: bool = False
    is_dry_run: bool = False
    is_unanswered: bool = False
    """Nobody reads the reply, so a job that is refused does not keep the others out."""
    names: str | None = None
    """The version of the partition's names that the jobs have passed, if it may be stale."""
    booking: Booking | None = None
    """A dry run books the jobs' places in their backlogs. Any other uses those, and checks none."""
    cancels_booking: bool = False


class Report(Request):
    script = Script(f"{_COMMANDS}.report", idempotent=True)
    prefix: str


class ReportEnd(Report):
    key: str
    outcome: str
    queues: Sequence[str] | None = None
    """Those of its worker, if it has several, in the order in which it will look at them."""
    burst_worker: str | None = None
    """The name of its worker, if that quits at an empty queue."""
    ran: int | None = None
    error: str | None = None


class ReportRetry(Report):
    key: str
    ran: int | None = None


class Look(Report):
    ids: Sequence[str]
    key: str | None = None
    """That of the one job, in case its record is gone."""
    has_ended_parent: bool = False


class SettleJob(Report):
    key: str
    cost: dict[str, int]
    is_vetted: bool = False
    """The resources that the job has not requested are no near misses."""


class BackOffJob(Report):
    key: str
    length: int
    throttle: str | None = None


FROM_HOOKS: Any = Look | ReportEnd | ReportRetry | SettleJob | BackOffJob


class TakeOff(Report):
    ids: Sequence[str]
    queue: str
    delete: bool = False


class ReadWaits(Request):
    script = Script(f"{_COMMANDS}.read_waits", "reads")
    prefix: str
    ids: Sequence[str]


class CountWorkers(Request):
    script = Script(f"{_COMMANDS}.count_workers", "reads")
    prefix: str
    queues: Sequence[str]

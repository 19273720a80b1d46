"""The requests of the bridge to RQ."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import Struct

from distq.redis.request import Blob, Operation, Request
from distq.redis.script import Script
from distq.store.codec import EncodedCharges

_COMMANDS = "bridges.rq.lua.commands"

ANY_THAT_IS_NOT_RUNNING = "*"


class JobRecord(Struct, omit_defaults=True):
    """This is stored as it is, so no field may be renamed."""

    uid: str
    """New for each admission, so that a late report cannot end the next one."""
    rq: str
    """The prefix of RQ's keys."""
    gang: str | None = None
    front: bool = False
    queue: str | None = None
    """The ``distq.Queue`` that it was put on."""
    ungated: bool = False
    """Its RQ has no rate limits: see ``lua/lib/records.lua``."""


class NewJob(Struct, omit_defaults=True):
    key: str
    priority: int
    record: JobRecord
    manifest: Blob
    gang_manifest: Blob | None = None
    labels: dict[str, str] = {}
    has_share: bool = False
    # Only for Submit:
    fields: list[Blob] = []
    """The names and values of RQ's hash, in turns."""
    at: int | None = None
    after: int | None = None
    has_dependencies: bool = False
    serializer: str | None = None
    named: bool = False
    """The user chose its id."""
    again: bool = False
    """It is the job that has this id already, so its results and callbacks stay."""
    replaces: str | None = None
    """The status and the time of creation of the record that is to make way."""


class Submit(Request):
    script = Script(f"{_COMMANDS}.submit", "adds")
    nonce: str
    jobs: list[NewJob]
    checked: bool = False
    """The caller has made sure that a throttle selects each."""


class Release(Request):
    script = Script(f"{_COMMANDS}.release", idempotent=True)
    admitted: Sequence[tuple[str, str]]
    """Keys, with their destinations."""
    default_prefix: str
    time: str


class ReadDue(Request):
    script = Script(f"{_COMMANDS}.read_due", "reads")
    default_prefix: str


class DueJob(Struct):
    key: str
    uid: str
    prefix: str
    status: str
    """It is "" if RQ has no record."""
    is_stopping: bool
    in_gang: bool
    is_prefix_guessed: bool = False
    queue: str | None = None
    """Where it was released to."""
    is_admitted: bool = False
    """It has yet to be released."""
    worker: str = ""
    started_at: str = ""
    timeout: float | None = None
    lost_for: int = 0
    last_sign: str | None = None
    preempted_for: int | None = None
    is_unstoppable: bool = False


class Due(Struct):
    unreleased: list[tuple[str, str]] = []
    jobs: list[DueJob] = []
    intake: list[tuple[str, str]] = []
    """Prefixes and ids."""


class Finding(Operation):
    key: str
    uid: str


class EndJob(Finding):
    failed: bool


class KeepHeld(Finding):
    pass


class Stop(Struct):
    """Tell these workers to stop the job, if its record is still as the bridge has read it."""

    workers: list[str]
    status: str
    started_at: str


class KeepReleased(Finding):
    after: int | None = None
    """When to look again, if not in the next round."""
    last_sign: str | None = None
    """Its time counts for as long as this stays the same."""
    stop: Stop | None = None


class Cancel(Finding):
    status: str
    is_memory_full: bool


class Suspend(Finding):
    pass


class Recall(Finding):
    priority: int


class HoldPreempted(Finding):
    status: str


class RefuseEviction(Finding):
    why: str
    left_alone_for: int


class FollowUp(Struct):
    """A job by which an RQ worker runs what only the application can."""

    id: str
    fields: dict[str, Blob]


class Abandon(Finding):
    status: str
    error: str
    """As RQ stores it in a result."""
    executions: list[str] = []
    may_retry: bool = False
    follow_up: FollowUp | None = None


class RecordFindings(Request):
    script = Script(f"{_COMMANDS}.record_findings")
    nonce: str
    findings: Sequence[Finding]
    default_prefix: str
    time: str


class Survey(Struct):
    number: int
    prefixes: list[str] = []
    outside: list[tuple[str, str]] = []
    """The prefixes and ids of jobs that run without having been released."""


class Recorded(Struct):
    survey: Survey | None = None
    pause: int | None = None
    """Until the next round, if there is need for one."""


class OnRecord(Operation):
    """An operation on RQ's record of a job."""

    prefix: str
    id: str


class HoldDue(OnRecord):
    job: NewJob


class HoldEnded(OnRecord):
    job: NewJob
    status: str


class Refuse(OnRecord):
    """Fail a job in the intake that is none of this partition's."""

    error: str


class CountRunning(OnRecord):
    job: NewJob
    decision: Blob
    charges: EncodedCharges
    epoch: str


class TakeIn(Request):
    script = Script(f"{_COMMANDS}.take_in")
    nonce: str
    operations: Sequence[OnRecord]
    time: str


class Requeue(TakeIn):
    script = Script(f"{_COMMANDS}.take_in", "adds")


class Recheck(OnRecord):
    key: str


class TakeOff(OnRecord):
    queue: str
    delete: bool = False


class Drop(OnRecord):
    key: str
    status: str
    is_memory_full: bool


class ReplaceManifest(OnRecord):
    key: str
    old: Blob
    new: Blob


class Amend(Request):
    script = Script(f"{_COMMANDS}.amend")
    nonce: str
    operations: Sequence[OnRecord]


class FindGhosts(Request):
    script = Script(f"{_COMMANDS}.find_ghosts", "reads")
    keys: Sequence[str]

"""The requests of the bridge to Celery."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from distq.redis.request import Blob, Request
from distq.redis.script import Script

_COMMANDS = "bridges.celery.lua.commands"


class NewTask(Struct, omit_defaults=True):
    spec: dict[str, Any]
    """Its ``uid`` tells this message from any other with the same id."""
    prefix: str
    description: str
    at: int | None = None
    expires_at: int | None = None
    work: str | None = None
    """The name of its function."""


class Submit(Request):
    script = Script(f"{_COMMANDS}.submit", "adds")
    key: str
    new: NewTask
    message: Blob
    names: str | None = None
    """The version of the partition's names that it has passed. Without one, it is work that has
    been accepted already, and is not refused.
    """
    must_wait: bool = False
    """It takes its turn even if no limit selects it."""
    publishes: bool = False
    """The caller will publish it, if it is admitted at once."""
    replaces: str | None = None
    """The uid of the same task, as a producer stored it that did not know its options."""
    debounce: int | None = None
    max_delay: int | None = None


class Continue(Submit, tag="submit"):
    """For work that has been accepted already, which even a full Redis must take."""

    script = Script(f"{_COMMANDS}.submit")


class Start(Request):
    script = Script(f"{_COMMANDS}.report")
    key: str
    uid: str
    epoch: str
    worker: str
    run: str
    acks_late: bool = False
    is_dead_lettered: bool = False


class Settle(Request):
    script = Start.script
    key: str
    run: str
    cost: dict[str, int]
    is_vetted: bool = False


class BackOff(Request):
    script = Start.script
    key: str
    run: str
    length: int
    throttle: str | None = None


class Revoke(Request):
    script = Start.script
    keys: Sequence[str]


class Ended(Struct, omit_defaults=True):
    key: str
    run: str
    outcome: str
    error: str | None = None
    trace: str | None = None
    uid: str | None = None
    """Given if the task is over even though this run never started."""


class Heartbeat(Struct, omit_defaults=True):
    slots: int
    lease: int
    can_stop: bool = False
    is_idle: bool = False
    """It has a slot for which the broker has given it nothing."""


class Sync(Request):
    script = Script(f"{_COMMANDS}.sync")
    worker: str
    prefix: str
    queues: Sequence[str]
    ends: Sequence[Ended] = ()
    heartbeat: Heartbeat | None = None
    kept: Sequence[str] = ()
    """The keys of the tasks that it has received, and has not given to its pool yet."""
    takes_dropped: bool = False
    is_last: bool = False


class CountWorkers(Request):
    script = Script(f"{_COMMANDS}.count_workers", "reads")
    queues: Sequence[str]


class FindUnserved(Request):
    script = Script(f"{_COMMANDS}.find_unserved", "reads")

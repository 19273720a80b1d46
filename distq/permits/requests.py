"""The requests of those who take permits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from distq.redis.request import Request
from distq.redis.script import Script

_COMMANDS = "permits.lua.commands"


class Take(Request):
    script = Script(f"{_COMMANDS}.take", "adds")
    key: str
    spec: dict[str, Any]
    caller: str
    lease: int
    names: str
    """The version of the partition's names that it has passed."""
    may_wait: bool = False
    pool: str | None = None
    within: str | None = None
    """The key of the job that takes it."""
    arrival: int | None = None
    since: int | None = None
    """``arrival`` and ``since`` are given for one that has been dropped while it waited."""
    has_renewed: bool = False


class Collect(Request):
    script = Script(f"{_COMMANDS}.collect")
    caller: str
    ended: str | None = None
    renewed: Sequence[str] = ()
    expected: int = 0
    """How many of the caller's permits are known to have been stored as waiting."""


class Release(Request):
    script = Script(f"{_COMMANDS}.report", idempotent=True)
    key: str


class Settle(Request):
    script = Script(f"{_COMMANDS}.report")
    accounts: Sequence[str]
    at: int
    estimate: dict[str, int]
    cost: dict[str, int]
    key: str | None = None
    labels: dict[str, str] | None = None


class GiveUp(Request):
    script = Settle.script
    key: str
    refund: Settle | None = None


class BackOff(Request):
    script = Settle.script
    accounts: Sequence[str]
    length: int
    throttle: str | None = None

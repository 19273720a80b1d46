"""The requests that read a partition's history."""

from __future__ import annotations

from collections.abc import Sequence

from distq.redis.request import Request
from distq.redis.script import Script

_COMMANDS = "histories.lua.commands"


class Search(Request):
    script = Script(f"{_COMMANDS}.search", "reads")
    count: int
    before: str | None = None
    key: str | None = None
    failed: bool = False
    labels: Sequence[tuple[str, Sequence[str]]] = ()
    """Each label's key, and the values of which it must have one."""


class FindLatest(Request):
    script = Script(f"{_COMMANDS}.find_latest", "reads")
    keys: Sequence[str]


class ReadTotals(Request):
    script = Script(f"{_COMMANDS}.read_totals", "reads")
    label: str
    since: int
    """In days since 1970."""
    cursor: str | None = None

"""The requests that change tasks, other than submitting them."""

from __future__ import annotations

from collections.abc import Sequence

from distq.redis.request import Request
from distq.redis.script import Script

_AMEND = "tasks.lua.commands.amend"


class Amend(Request):
    script = Script(_AMEND)
    keys: Sequence[str]


class Cancel(Amend):
    is_memory_full: bool = False


class SetPriority(Amend):
    priority: int


class Requeue(Amend):
    script = Script(_AMEND, "adds")
    at_front: bool = False


class NotePlugins(Request):
    script = Script(_AMEND, idempotent=True)
    applies: bool


class CatchUp(Request):
    script = NotePlugins.script

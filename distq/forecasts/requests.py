"""The requests that read what a forecast starts from."""

from __future__ import annotations

from distq.redis.request import Request
from distq.redis.script import Script


class ReadWaiting(Request):
    script = Script("forecasts.lua.commands.read_waiting", "reads")
    key: str | None = None
    cursor: str = "0"

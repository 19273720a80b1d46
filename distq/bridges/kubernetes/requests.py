"""The requests of the bridge to Kubernetes."""

from __future__ import annotations

from typing import Literal

from distq.queue.requests import Delay
from distq.redis.request import Blob, Request
from distq.redis.script import Script
from distq.store.codec import EncodedCharges

_COMMANDS = "bridges.kubernetes.lua.commands"

Mode = Literal["kubernetes", "shadow"]


class Register(Request):
    script = Script(f"{_COMMANDS}.register", idempotent=True)
    mode: Mode
    fencing_token: str | None = None


class ReportHealth(Request):
    script = Script(f"{_COMMANDS}.report_health", idempotent=True)
    fencing_token: str
    errors: dict[str, str]
    warnings: list[str]
    listed: list[str]


class CloseRates(Request):
    script = Script(f"{_COMMANDS}.close_rates", idempotent=True)
    times: dict[str, int]


class ReadHealth(Request):
    script = Script(f"{_COMMANDS}.read_health", "reads")


class Gather(Request):
    script = Script(f"{_COMMANDS}.gather", "reads")
    keys: list[str]


class RequeueAfter(Delay):
    """For the outbox. It is no new work, and does no harm if it runs twice."""

    script = Script(Delay.script.module, idempotent=True)


class CountInFlight(Request):
    script = Script(f"{_COMMANDS}.count_in_flight")
    key: str
    change: int | None = None
    """1 before a write, and -1 after a clear answer. None forgets them all."""


class RefuseEviction(Request):
    script = Script(f"{_COMMANDS}.refuse_eviction")
    key: str
    why: str
    left_alone_for: int


class Revoke(Request):
    script = Script(f"{_COMMANDS}.revoke")
    nonce: str
    key: str
    version: str
    token: str
    """Of the outbox's lease."""
    decision: Blob
    priority: int
    timeout: int
    epoch: str
    charges: EncodedCharges
    """What the workload still holds."""
    unreserve: EncodedCharges

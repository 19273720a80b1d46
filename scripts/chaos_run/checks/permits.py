"""What permits' callers have reported of themselves."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from chaos_run.history import Event, History


class Permit(NamedTuple):
    asking: Event
    granted_by: float
    held_until: float
    """When its holder last saw that it was not lost."""
    devices: list[str]


def permits(history: History) -> list[Permit]:
    asking = {event["key"]: event for event in history["asking"]}
    last = {pulse["key"]: pulse["began"] for pulse in history["holding"]}
    return [
        Permit(asking[each["key"]], each["at"], last.get(each["key"], 0), each["devices"])
        for each in history["permitted"]
    ]


def stranded_callers(history: History) -> Iterator[str]:
    over = {event["key"] for event in history["asked"]}
    dead = {event["pid"] for event in history["exited"]}
    for event in history["asking"]:
        if event["key"] not in over and event["pid"] not in dead:
            yield f"the caller of {event['key']} is still waiting"

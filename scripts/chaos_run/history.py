"""What the actors saw, one JSON line for each event, timed by the machine's monotonic clock."""

from __future__ import annotations

import json
import os
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

Event = dict[str, Any]
History = defaultdict[str, list[Event]]
"""By kind, and in order of time."""

_FILE = "history.jsonl"


def now() -> float:
    """The same in every process, and untouched by the skew that actors are given."""
    return time.clock_gettime(time.CLOCK_MONOTONIC)


class Recorder:
    """Unbuffered, so that a killed process has lost at most the line that it was writing."""

    def __init__(self, folder: Path) -> None:
        self._file = (folder / _FILE).open("ab", buffering=0)

    def __call__(self, kind: str, **fields: Any) -> None:
        event = {"kind": kind, "at": now(), "pid": os.getpid(), **fields}
        self._file.write(b"\n" + json.dumps(event).encode())


def read_history(folder: Path) -> History:
    events = []
    for line in (folder / _FILE).read_text().splitlines():
        with suppress(json.JSONDecodeError):
            events.append(json.loads(line))
    history: History = defaultdict(list)
    for event in sorted(events, key=lambda event: event["at"]):
        history[event["kind"]].append(event)
    return history

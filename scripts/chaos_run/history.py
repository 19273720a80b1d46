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

LEASE = 0.6
CPU_LIMITS = {"Throttle/default/a": 8, "Throttle/default/b": 12, "ClusterThrottle/all": 16}


def now() -> float:
    """The same in every process, and untouched by the skew that actors are given."""
    return time.clock_gettime(time.CLOCK_MONOTONIC)


class Recorder:
    """Unbuffered, so that a killed process has lost at most the line that it was writing."""

    def __init__(self, folder: Path) -> None:
        path = folder / f"{os.getpid()}-{now()}.jsonl"
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def __call__(self, kind: str, **fields: Any) -> None:
        os.write(self._file, json.dumps({"kind": kind, "at": now(), **fields}).encode() + b"\n")


def read_history(folder: Path) -> History:
    events = []
    for path in folder.glob("*.jsonl"):
        for line in path.read_text().splitlines():
            with suppress(json.JSONDecodeError):
                events.append(json.loads(line))
    history: History = defaultdict(list)
    for event in sorted(events, key=lambda event: event["at"]):
        history[event["kind"]].append(event)
    return history

"""What several checks read from a history."""

from __future__ import annotations

from collections.abc import Iterable
from signal import SIGKILL
from typing import NamedTuple

from chaos_run.history import Event, History

NEVER = float("inf")


class CeleryWorker(NamedTuple):
    host: str | None
    lease: float
    died_at: float


class Run(NamedTuple):
    """Of an RQ job or a Celery task, as its own code has reported it."""

    key: str
    taken_at: float
    """When its worker had it. RQ starts it between then and `began`."""
    began: float
    lasted_until: float
    devices: list[str]
    has_returned: bool
    was_killed: bool
    """By one of the faults."""
    may_be_undone: bool
    """A failover may have lost its start: see failovers.py."""
    history_number: int
    """How often Redis had been emptied when it was submitted. What came before is unknown there."""
    worker: CeleryWorker | None


def runs(history: History) -> list[Run]:
    last: dict[tuple[int, float], float] = {
        (tick["pid"], tick["began"]): tick["at"] for tick in history["running"]
    }
    returned = {(run["pid"], run["began"]) for run in history["returned"]}
    killed = {fault["pid"] for fault in history["fault"]}
    deaths = {each["pid"]: each["at"] for each in history["exited"]}
    # An exit is noticed late if the run is waiting for a server.
    deaths |= {e["pid"]: e["at"] for e in reversed(history["struck"]) if e.get("signal") == SIGKILL}
    hosts = {each["pid"]: each["host"] for each in history["spawned"]}

    def worker_of(run: Event) -> CeleryWorker | None:
        pid = run.get("worker")
        return CeleryWorker(hosts.get(pid), run["lease"], deaths.get(pid, NEVER)) if pid else None

    return [
        Run(
            run["key"],
            run["taken_at"],
            run["began"],
            last.get((run["pid"], run["began"])) or run["at"],
            run["devices"],
            (run["pid"], run["began"]) in returned,
            run["pid"] in killed,
            run.get("may_be_undone", False),
            _history_number(history, run),
            worker_of(run),
        )
        for run in history["started"]
    ]


def _history_number(history: History, run: Event) -> int:
    """A job that may have been stored on either side of a loss is in a history of its own."""
    if not history["emptied"]:
        return 0
    tries = (e["at"] for e in history["submitting"] if run["key"] in e["keys"])
    submitted = max((at for at in tries if at < run["began"]), default=0)
    first = sum(loss["at"] < submitted for loss in history["emptied"])
    last = sum(loss["began"] < run["began"] for loss in history["emptied"])
    return first if first == last else -int(run["pid"])


def losses_between(history: History, began: float, until: float) -> int:
    return sum(began < loss["at"] and loss["began"] < until for loss in history["emptied"])


def by_history(all_runs: list[Run]) -> Iterable[list[Run]]:
    """The runs that one Redis knew of together, without those that a failover may have undone."""
    groups: dict[int, list[Run]] = {}
    for run in all_runs:
        if not run.may_be_undone:
            groups.setdefault(run.history_number, []).append(run)
    return groups.values()


def workloads(history: History) -> dict[str, Event]:
    """By key, its first submission."""
    return {key: event for event in reversed(history["submitting"]) for key in event["keys"]}


def deletions(history: History) -> dict[str, float]:
    """By key, when somebody first set out to delete, cancel or end it."""
    return {key: event["at"] for event in reversed(history["deleting"]) for key in event["keys"]}


def first_seen(history: History) -> dict[str, float]:
    return {key: seen["at"] for seen in reversed(history["saw"]) for key in seen["scheduled"]}

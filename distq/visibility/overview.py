"""A partition at a glance, and what is wrong with it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from distq.bridges.registry import delivery_queues, read_health
from distq.cache.snapshot import Snapshot
from distq.profiles.jobs.api import Pool
from distq.queue.admin import Admin, read_moves
from distq.redis.keyspace import Keyspace
from distq.store.backlog import read_backlog
from distq.store.requests import ListProcesses
from distq.store.throughput import read_throughput
from distq.text import duration, some
from distq.visibility.answers import Answer
from distq.visibility.jobs import count_workers
from distq.visibility.usage import cluster_row, clusters_of

TURNS_SHOWN = 3


class ProcessRow(Answer, kw_only=True):
    name: str
    role: str
    cycles: int
    leading: bool
    stalled: bool


class Activity(Answer, kw_only=True):
    """What Redis tells without a look at any object."""

    leader: str | None
    has_timekeeper: bool
    """With no leader, a Celery worker or a permit's caller fires the timers."""
    paused: bool
    depth: dict[str, int]
    undelivered: int
    oldest_seconds: float | None
    """Of the keys that are ready."""
    moves: dict[str, int]
    """How many keys have ever moved to each state."""
    processes: list[ProcessRow]
    turns: list[str]
    """The tenants that go next."""


class Problem(Answer, kw_only=True):
    id: str
    severity: Literal["error", "warning", "note"]
    text: str
    advice: str = ""
    workload: str | None = None
    state: str | None = None
    queue: str | None = None
    """``workload``, ``state`` and ``queue`` say where to look."""


class Sample(Answer, kw_only=True):
    """Ten seconds in which something was scheduled."""

    start: float
    """In seconds since 1970."""
    scheduled: int
    mean_wait_seconds: float
    longest_wait_seconds: float


class Overview(Answer, kw_only=True):
    partition: str
    now: float
    shadow: bool
    problems: list[Problem]
    """The worst first."""
    states: dict[str, int]
    """How many workloads are shown in each."""
    waiters: int
    longest_wait_seconds: float
    activity: Activity
    samples: list[Sample]


class Waiting(NamedTuple):
    waiters: int
    longest_seconds: float
    longest: str | None


def waiting(snapshot: Snapshot, now: int) -> Waiting:
    """Of the workloads and gangs in wait queues."""
    waits = snapshot.ledger.waiters.waits
    since, key = min(((wait.since, key) for key, wait in waits.items()), default=(now, None))
    return Waiting(len(waits), (now - since) / 1000, key)


def read_activity(space: Keyspace) -> Activity:
    queue, present = Admin(space).inspect(), space.send(ListProcesses()).data
    processes = {name: json.loads(text) for name, text in (present["processes"] or {}).items()}
    backlog = read_backlog(space)
    return Activity(
        leader=queue["leader"],
        has_timekeeper=backlog.timekeeper,
        paused=queue["paused"],
        depth=queue["depth"],
        undelivered=backlog.undelivered,
        oldest_seconds=queue["oldestSeconds"],
        moves={state: sum(causes.values()) for state, causes in read_moves(space).items()},
        processes=[
            ProcessRow(
                name=name,
                role=fields["role"],
                cycles=fields["cycles"],
                leading=name == queue["leader"],
                stalled="stalled" in fields,
            )
            for name, fields in sorted(processes.items())
        ],
        turns=next((fields["turns"] for fields in processes.values() if "turns" in fields), []),
    )


def read_samples(space: Keyspace) -> list[Sample]:
    return [
        Sample(
            start=period.start / 1000,
            scheduled=period.scheduled,
            mean_wait_seconds=period.waited / period.scheduled / 1000,
            longest_wait_seconds=period.longest / 1000,
        )
        for period in read_throughput(space)
    ]


def missing_processes(activity: Activity) -> Iterator[Problem]:
    if activity.has_timekeeper and not any(activity.depth.values()):
        return
    if not any(process.role == "worker" for process in activity.processes):
        text = "No worker is running, so only jobs that need no cycle are admitted."
        yield Problem(id="no-worker", severity="error", text=text, advice="Start `distq worker`.")
    if activity.leader is None:
        text = "No leader is running, so timers do not fire and changes are not followed up."
        advice = "Start `distq leader`, or a worker without `--no-leader`."
        yield Problem(id="no-leader", severity="error", text=text, advice=advice)
    if stalled := [process.name for process in activity.processes if process.stalled]:
        text = f"{some(stalled)} has stalled."
        yield Problem(id="stalled", severity="error", text=text, advice="Restart it.")


def problems_in_redis(space: Keyspace, activity: Activity) -> Iterator[Problem]:
    health, own = read_health(space), f"@{space.name}"
    for kind, stale in health.stale.items():
        text = f"The hub's {kind} is stale: {stale.error}"
        advice = "Mend the role or the API server, or `--ignore` the kind."
        yield Problem(id="stale", severity="error", text=text, advice=advice)
    queues: dict[str, Any] = {own: {"paused": activity.paused, "depth": activity.depth}}
    queues |= {f"{own}/{name}": Admin(q).inspect() for name, q in delivery_queues(space).items()}
    for name, queue in queues.items():
        if dead := queue["depth"]["dead"]:
            text = f"{_count(dead, 'key is', 'keys are')} dead in {name}."
            advice = "Mend the cause, and then revive them."
            yield Problem(id="dead", severity="error", text=text, advice=advice, queue=name)
        if queue["paused"]:
            text = f"The queue {name} is paused, and hands out no keys."
            yield Problem(id="paused", severity="warning", text=text, queue=name)
    for warning in health.warnings:
        yield Problem(id="hub", severity="warning", text=warning)


def pools_without_workers(space: Keyspace, snapshot: Snapshot, now: int) -> list[Problem]:
    """Among those that jobs have been released to."""
    used = (
        c for c in clusters_of(snapshot) if isinstance(c, Pool) and c.key in snapshot.ledger.used
    )
    count_workers(space, rows := [cluster_row(snapshot, pool) for pool in used])
    unserved = sorted(row.key for row in rows if not row.workers)
    text, advice = f"No RQ worker runs the jobs on {some(unserved)}.", "Start `rq worker QUEUE`."
    return [Problem(id="no-rq-worker", severity="warning", text=text, advice=advice)] * bool(
        unserved
    )


def never_due(warning: str) -> Problem:
    advice = "Requeue the job that has ended, or cancel those that wait for it."
    return Problem(
        id="never-due", severity="warning", text=f"{warning}.", advice=advice, state="unschedulable"
    )


def problems_in(snapshot: Snapshot, states: Mapping[str, int], waits: Waiting) -> Iterator[Problem]:
    if snapshot.undecodable:
        text = f"Stored rows do not decode: {some(sorted(snapshot.undecodable))}."
        advice = "Apply them again, or delete them."
        yield Problem(id="undecodable", severity="error", text=text, advice=advice)
    if count := states.get("misconfigured"):
        text = f"{_count(count, 'workload is', 'workloads are')} misconfigured."
        yield Problem(id="misconfigured", severity="warning", text=text, state="misconfigured")
    if (key := waits.longest) is not None:
        is_long = waits.longest_seconds >= max(snapshot.keep_room_after_ms / 1000, 60)
        yield Problem(
            id="longest-wait",
            severity="warning" if is_long else "note",
            text=f"{key} has waited longest: {duration(waits.longest_seconds)}.",
            workload=min(snapshot.members.get(key, ()), default=key),
        )


def _count(number: int, one: str, several: str) -> str:
    return f"{number:,} {one if number == 1 else several}"

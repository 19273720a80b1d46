"""A partition at a glance, and what is wrong with it."""

from __future__ import annotations

import heapq
import json
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Literal, NamedTuple

from distq.bridges.registry import BRIDGES, delivery_queues, read_health
from distq.cache.snapshot import Snapshot
from distq.errors import NotFound
from distq.histories.records import Filter, latest_among, read_batch
from distq.profiles.jobs.api import Job, Pool
from distq.queue.admin import Admin, read_moves
from distq.redis.keyspace import Keyspace
from distq.store.backlog import read_backlog
from distq.store.requests import ListProcesses
from distq.store.throughput import read_throughput
from distq.text import duration, some
from distq.visibility.answers import Answer
from distq.visibility.catalog import open_queue
from distq.visibility.causes import Cause
from distq.visibility.lines import ClusterLines
from distq.visibility.workloads import WorkloadList
from distq.waiting.turns import next_tenants

TURNS_SHOWN = 3
_QUEUES_NAMED = 5
_FAILURES_READ = 200
_DAY_MS = 86_400_000
_STUCK: dict[Cause, tuple[str, str, str]] = {
    "misconfigured": ("misconfigured", "is misconfigured", "are misconfigured"),
    "error": ("error", "is held up by an error", "are held up by errors"),
    "never": ("never", "can never start as it is", "can never start as they are"),
    "unmatched": (
        "unmatched",
        "matches too few pools or clusters",
        "match too few pools or clusters",
    ),
    "paused": ("paused-work", "is paused", "are paused"),
}
"""The causes that no wait will end, each with its problem's id and its words."""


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
    cause: Cause | None = None
    account: str | None = None
    queue: str | None = None
    """These five say where to look. ``state``, ``cause`` and ``account`` filter the workloads."""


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
    turns_for: str | None
    """The account that ``activity.turns`` are for, which has the longest line."""
    causes: dict[Cause, int]
    """How many wait for each. Together they are all that wait."""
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


def next_in_turn(
    snapshot: Snapshot, for_clusters: Mapping[str, int], now: int
) -> tuple[str | None, list[str]]:
    """An account, and its next tenants. Over all lines together, those that are stuck would lead.

    ``for_clusters`` has the length of each cluster's line.
    """
    if not snapshot.has_turns:
        return None, []
    shared = (*snapshot.throttles.by_key, *snapshot.shares.by_key)
    lengths = +Counter({name: snapshot.ledger.waiters.lengths[name] for name in shared})
    lengths.update(for_clusters)
    account = min(lengths, key=lambda name: (-lengths[name], name), default=None)
    if account is None or account not in for_clusters:
        return account, next_tenants(snapshot, now, TURNS_SHOWN, account)
    kind = account.partition("/")[0]
    among = ClusterLines(snapshot, kind, now).wanting(account)
    return account, next_tenants(snapshot, now, TURNS_SHOWN, kind, among)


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
    yield from _in_queue(own, activity.depth, activity.paused, "so the partition admits nothing")
    for name, space_of_queue in delivery_queues(space).items():
        queue = Admin(space_of_queue).inspect()
        yield from _in_queue(f"{own}/{name}", queue["depth"], queue["paused"])
    for warning in health.warnings:
        yield Problem(id="hub", severity="warning", text=_sentence(warning))


def problems_in_queues(space: Keyspace, names: Iterable[str]) -> list[Problem]:
    """In programs' own queues, which belong to no partition, and so show in each."""
    problems = list[Problem]()
    for name in (name for name in names if not name.startswith("@")):
        with suppress(NotFound):  # Deleted since the catalog was read.
            queue = open_queue(space.client, name, space.clock).inspect()
            problems += _in_queue(name, queue["depth"], queue["paused"])
    return problems


def _in_queue(
    name: str, depth: Mapping[str, int], paused: bool, effect: str = "and hands out no keys"
) -> Iterator[Problem]:
    if dead := depth["dead"]:
        text = f"{_count(dead, 'key is', 'keys are')} dead in {name}."
        advice = "Mend the cause, and then revive them."
        yield Problem(id="dead", severity="error", text=text, advice=advice, queue=name)
    if paused:
        text = f"The queue {name} is paused, {effect}."
        yield Problem(id="paused", severity="warning", text=text, queue=name)


def recent_failures(space: Keyspace, now: int) -> Iterator[Problem]:
    """Those of the last day that nobody has requeued."""
    batch = read_batch(space, Filter(failed=True, since=now - _DAY_MS), _FAILURES_READ)
    latest = latest_among(space, (record.key for record in batch.records))
    if keys := [record.key for record in batch.records if record.number in latest]:
        has_permits = not all(key.startswith("Job/") for key in keys)
        nouns = ("permit", "jobs and permits") if has_permits else ("job", "jobs")
        count = "At least " * bool(batch.last) + _count(len(keys), *nouns)
        text = f"{count} failed in the last 24 hours, most recently {keys[0]}."
        yield Problem(id="failed", severity="warning", text=text)


def queues_without_workers(space: Keyspace, snapshot: Snapshot) -> dict[str, Problem]:
    """By account, among the queues that jobs have been put on. A permit needs no worker."""
    jobs: dict[str, tuple[str, int]] = {}
    for account, holders in snapshot.ledger.holders.items():
        keys = [k for k in holders if k.startswith("Job/")] if account.startswith("Pool/") else []
        if keys and isinstance(job := snapshot.workloads.get(keys[0]), Job):
            pool = snapshot.resources.get(account)
            if queue := pool.queue if isinstance(pool, Pool) else job.spec.queue:
                jobs[account] = queue, len(keys)
    counts = (bridge.count_workers(space, [q for q, _ in jobs.values()]) for bridge in BRIDGES)
    return {
        account: Problem(
            id="no-rq-worker",
            severity="warning",
            text=f"No worker listens on the queue {queue}, which has {_count(n, 'job', 'jobs')}.",
            advice=f"Start `rq worker {shlex.quote(queue)}`, or a Celery worker for its tasks.",
            account=account,
        )
        for (account, (queue, n)), *each in zip(jobs.items(), *filter(None, counts), strict=True)
        if not any(count.alive for count in each)
    }


def first_few(unserved: Mapping[str, Problem]) -> list[Problem]:
    problems = [unserved[account] for account in heapq.nsmallest(_QUEUES_NAMED, unserved)]
    if more := len(unserved) - len(problems):
        text = f"{_count(more, 'more queue has', 'more queues have')} jobs and no worker."
        problems.append(
            Problem(id="no-rq-worker", severity="warning", text=text, state="scheduled")
        )
    return problems


def never_due(warning: str) -> Problem:
    advice = "Requeue the job that has ended, or cancel those that wait for it."
    return Problem(
        id="never-due", severity="warning", text=f"{warning}.", advice=advice, cause="never"
    )


def problems_in(workloads: WorkloadList, waits: Waiting) -> Iterator[Problem]:
    snapshot = workloads.snapshot
    if snapshot.undecodable:
        text = f"Stored rows do not decode: {some(sorted(snapshot.undecodable))}."
        advice = "Apply them again, or delete them."
        yield Problem(id="undecodable", severity="error", text=text, advice=advice)
    for cause, (name, one, several) in _STUCK.items():
        count, key = workloads.count_and_example(cause)
        if key and not (cause == "paused" and snapshot.paused):  # That has a line already.
            text = (
                f"{count:,} workloads {several}, such as {key}." if count > 1 else f"{key} {one}."
            )
            yield Problem(id=name, severity="warning", text=text, cause=cause)
    if (key := waits.longest) is not None:
        is_long = waits.longest_seconds >= max(snapshot.keep_room_after_ms / 1000, 60)
        yield Problem(
            id="longest-wait",
            severity="warning" if is_long else "note",
            text=f"{key} has waited longest: {duration(waits.longest_seconds)}.",
            workload=min(snapshot.members.get(key, ()), default=key),
        )


def _sentence(warning: str) -> str:
    """Only a plain word is capitalized, and not the start of a key or an option."""
    word = warning.partition(" ")[0]
    start = warning[0].upper() if word.isalpha() and word != "distq" else warning[0]
    return f"{start}{warning[1:].rstrip('.')}."


def _count(number: int, one: str, several: str) -> str:
    return f"{number:,} {one if number == 1 else several}"

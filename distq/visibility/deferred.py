"""The tasks that are not due. No snapshot has them, so they are read when they are asked for."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from itertools import filterfalse
from typing import Any, NamedTuple

from distq.bridges.interface import Wait
from distq.bridges.registry import BRIDGES
from distq.model.decision import Decision, State
from distq.model.times import format_time
from distq.redis.keyspace import Keyspace
from distq.tasks.reading import DeferredTask, deferred_tasks
from distq.text import some
from distq.visibility.explanation import without_cycle
from distq.visibility.query import Query

_JOBS_SHOWN = 100


class NotDue(NamedTuple):
    task: DeferredTask
    wait: Wait

    @property
    def state(self) -> State:
        return "unschedulable" if self.wait.never else "deferred"

    def decision(self, now: int) -> Decision:
        return Decision(self.state, *self._why(now))

    def explained(self, now: int) -> dict[str, Any]:
        due, jobs = self.task.due, self.wait.jobs
        return without_cycle(self.task.key, self.decision(now), self.task.labels) | {
            "notDue": {
                "until": None if due is None else format_time(due),
                "jobs": [job._asdict() for job in jobs[:_JOBS_SHOWN]],
                "jobCount": len(jobs),
            }
        }

    def _why(self, now: int) -> tuple[str, str]:
        due, wait = self.task.due, self.wait
        if wait.never:
            return "NeverDue", f"it can never become due, as {wait.never}"
        if wait.moved_to:
            return "Changed", f"it is {wait.moved_to} in RQ, which the leader has yet to see"
        jobs = some([f"{job.id} ({job.status})" for job in wait.jobs])
        if due is None and not wait.jobs:
            return "Dependencies", "its dependencies have ended, and RQ has yet to enqueue it"
        if due is None:
            return "Dependencies", f"it is not due before the end of {jobs}"
        reason, what = ("Interval", "its retry or repeat") if wait.has_run else ("Time", "it")
        if due < now:
            return reason, f"{what} was due at {format_time(due)}, and is left to the leader"
        also = f", nor before the end of {jobs}" if wait.jobs else ""
        return reason, f"{what} is not due until {format_time(due)}{also}"


class DeferredList:
    """All of a partition's, as they were when it was made."""

    def __init__(self, space: Keyspace) -> None:
        self._space = space
        self.by_key = with_waits(space, deferred_tasks(space))
        self.namespaces = {each.task.namespace for each in self.by_key.values()}
        self.warnings = never_due(self.by_key)
        self._by_state: dict[str, list[str]] = {}
        for key, each in self.by_key.items():
            self._by_state.setdefault(each.state, []).append(key)

    def by_state(self, query: Query, without: Container[str]) -> dict[str, list[str]]:
        """The keys, in order, that pass all but the filters on their states."""
        matches, found = query.matcher(), {}
        for state, keys in self._by_state.items():
            keys = list(filterfalse(without.__contains__, keys))
            if query.is_narrow:
                keys = [key for key in keys if matches(key, self.by_key[key].task.labels)]
            found[state] = keys
        return found

    def still(self, keys: Iterable[str]) -> list[NotDue]:
        """Those that are deferred even now, with their present labels, priorities and times."""
        tasks = deferred_tasks(self._space, [key for key in keys if key in self.by_key])
        return [NotDue(task, self.by_key[task.key].wait) for task in tasks]


def with_waits(space: Keyspace, tasks: Iterable[DeferredTask]) -> dict[str, NotDue]:
    """In the order of their keys."""
    ordered = sorted(tasks, key=lambda task: task.key)
    waits = {key: wait for bridge in BRIDGES for key, wait in bridge.waits(space, ordered)}
    return {task.key: NotDue(task, waits.get(task.key) or Wait()) for task in ordered}


def never_due(deferred: Mapping[str, NotDue]) -> list[str]:
    """A warning, if there is cause for one."""
    keys = [key for key, each in deferred.items() if each.wait.never]
    if len(keys) > 1:
        cause = deferred[keys[0]].wait.never
        return [f"{len(keys):,} jobs can never become due, such as {keys[0]}, as {cause}"]
    return [f"{key} can never become due, as {deferred[key].wait.never}" for key in keys]

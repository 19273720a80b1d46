"""Notice that this process has stalled, and pass its work on.

A thread cannot be interrupted, and one that is stuck in a cycle holds the informer. So the process
gives up all that it holds, and waits to be restarted. Should the cycle end after all, it goes on.
"""

from __future__ import annotations

import logging
import sys
import threading
import traceback
from collections.abc import Sequence
from typing import Protocol

import redis

from distq.cache.gangs import queue_priority
from distq.errors import DistqError
from distq.heartbeat import Task, running_tasks
from distq.store.informer import Informer
from distq.store.requests import Isolate

log = logging.getLogger("distq")

POLLS = 20
"""In each time-out. Polls are counted, and not seconds, so that being frozen is no stall."""


class Suspendable(Protocol):
    def suspend(self, culprit: str | None, reason: str) -> None:
        """Give up every lease and any lead. It is called at each poll, and must take no lock."""

    def resume(self) -> None: ...


class Watchdog:
    def __init__(self, informer: Informer, parts: Sequence[Suspendable], timeout: float) -> None:
        self.stall: str | None = None
        """What is stuck, while anything is."""
        self._informer, self._parts, self._timeout = informer, parts, timeout
        self._idle_polls: dict[tuple[Task, int], int] = {}
        self._isolated: Task | None = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="distq-watchdog", daemon=True)
        self.has_passed_on = False
        """Whether this process has stalled, and the others can go on without it."""

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def poll(self) -> None:
        marks = ((task, task.beats) for task in running_tasks(self._informer.space.name))
        self._idle_polls = {mark: self._idle_polls.get(mark, -1) + 1 for mark in marks}
        stuck = next((task for (task, _), n in self._idle_polls.items() if n >= POLLS), None)
        if stuck is not None:
            self._pass_on(stuck)
        elif self.stall is not None:
            log.warning("making progress again")
            self.stall, self.has_passed_on = None, False
            for part in self._parts:
                part.resume()

    def _run(self) -> None:
        while not self._stopped.wait(self._timeout / POLLS):
            self.poll()

    def _pass_on(self, task: Task) -> None:
        frame = sys._current_frames().get(task.thread)
        stack = traceback.extract_stack(frame) if frame else []
        where = f", in {stack[-1].name} at {stack[-1].filename}:{stack[-1].lineno}" if stack else ""
        reason = f"its cycle made no progress for {self._timeout:g} s{where}"
        if self.stall is None:
            self.stall = f"{task.key}: {reason}"
            log.error("%s. This process has passed its work on, and needs a restart", self.stall)
            for line in traceback.format_list(stack):
                log.error("%s", " ".join(line.split()))

        # A control key is no object, and must live: the next worker may fare better with it.
        version = self._informer.versions.get(task.key)
        try:
            # First, so that whoever gets this process's work does not run the same cycle.
            if version is not None and task is not self._isolated:
                self._isolate(task.key, reason)
                self._isolated = task
        except (redis.RedisError, DistqError) as error:  # The next poll tries again.
            log.warning("could not isolate %s: %s", task.key, error)
        for part in self._parts:
            try:
                part.suspend(task.key if version else None, reason)
            except (redis.RedisError, DistqError) as error:  # This process's leases will lapse.
                log.warning("could not hand back the leases: %s", error)
        self.has_passed_on = True

    def _isolate(self, key: str, reason: str) -> None:
        informer = self._informer
        keys = [key, *informer.snapshot.members.get(key, ())]
        versions = {each: informer.versions.get(each, "") for each in keys}
        informer.space.send(Isolate(key, versions, queue_priority(informer.snapshot, key), reason))

"""What RQ's workers are really doing, whatever a job's record says.

RQ dates things by its workers' clocks, which may be wrong. So no such date is compared with any
other clock: a heartbeat holds for as long as Redis keeps its key.
"""

from __future__ import annotations

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import redis

from distq.bridges.rq.names import text

_WORKERS_SAMPLED = 50
_SECOND_LOOK = 0.05


class Worker(NamedTuple):
    name: str
    birth: str
    """It is "" if RQ has no record of the worker, as when its heartbeat has lapsed."""
    heartbeat: str
    is_busy: bool
    job_ids: frozenset[str]
    is_connected: bool | None
    """Whether it listens for commands, which a process does until it dies. None if unknown."""


class Workers:
    """One application's workers, as they are during one round."""

    def __init__(self, client: Any, prefix: str) -> None:
        self._client, self._prefix = client, prefix
        self._executions: dict[str, dict[str, dict[str, bool]]] = {}
        self._of_queue: dict[str, list[Worker]] = {}
        self._unexplained: dict[str, list[Worker]] = {}
        self._by_name: dict[str, Worker] = {}

    def executions(self, job_id: str, queue: str) -> dict[str, bool]:
        """Those in the queue's registry of started jobs, and whether each one's heartbeat holds."""
        if queue not in self._executions:
            found = self._executions[queue] = {}
            registry = self._key("wip", queue)
            names = list(map(text, self._client.zrange(registry, 0, -1)))
            with self._client.pipeline(transaction=False) as pipeline:
                for name in names:
                    pipeline.exists(self._key("execution", name)).zscore(registry, name)
                replies = pipeline.execute()
            for name, exists, score in zip(names, replies[::2], replies[1::2], strict=True):
                # One that has left the registry meanwhile has ended, and not lapsed.
                found.setdefault(name.partition(":")[0], {})[name] = bool(exists) or score is None
        return self._executions[queue].get(job_id, {})

    def running(self, job_id: str, queue: str, *, is_deleted: bool) -> list[Worker] | None:
        """For a job that is not in that registry: the workers that may have it, or None if it does
        not run. Cancelling or deleting a job takes it out of the registry, but does not stop it.
        """
        workers = [w for w in self.of_queue(queue) if w.is_busy and job_id in w.job_ids]
        if is_deleted and (workers := workers or self._busy_with_nothing(queue)):
            return workers
        # A worker whose end was lost in a failover stays busy, so only the heartbeat counts.
        if self._client.exists(self._key("executions", job_id)):
            return workers
        # RQ leaves it in the registry if the canceller's clock is ahead of the worker's.
        return workers if any(self.executions(job_id, queue).values()) else None

    def is_being_taken(self, job_id: str, queue: str) -> bool:
        return self._client.lpos(self._key("queue", queue, "intermediate"), job_id) is not None

    def may_have_a_horse(self, name: str, started_at: str) -> bool:
        """A work horse that outlives its worker keeps that worker's connection open."""
        worker = self.named(name)
        if worker.birth and not worker.is_busy:
            return False
        return bool(started_at and worker.is_connected) and worker.birth <= started_at

    def named(self, name: str) -> Worker:
        if name not in self._by_name:
            self.read([name])
        return self._by_name[name]

    def of_queue(self, queue: str) -> list[Worker]:
        if queue not in self._of_queue:
            keys = self._client.smembers(self._key("workers", queue))
            self._of_queue[queue] = self.read(map(self._name, keys))
        return self._of_queue[queue]

    def some_of(self, queue: str) -> list[Worker]:
        """Enough of them to tell whether any is alive. One that is mostly comes up."""
        key = self._key("workers", queue)
        for count in (1, _WORKERS_SAMPLED):
            workers = self.read(map(self._name, self._client.srandmember(key, count)))
            if not workers or any(worker.is_connected for worker in workers):
                return workers
        return self.of_queue(queue)

    def read(self, names: Iterable[str]) -> list[Worker]:
        names = list(names)
        # No read here is a transaction, because a full Redis refuses every one of those.
        with self._client.pipeline(transaction=False) as pipeline:
            for name in names:
                key = self._key("worker", name)
                pipeline.hmget(key, ["birth", "last_heartbeat", "state", "current_job"])
                pipeline.smembers(f"{key}:executions")
            replies = pipeline.execute()
        rows = zip(names, replies[::2], replies[1::2], self._connections(names), strict=True)
        for name, fields, executions, is_connected in rows:
            birth, heartbeat, state, current = map(text, fields)
            # An older RQ names the job, and a newer one lists its execution.
            ids = frozenset({current, *(text(e).partition(":")[0] for e in executions)} - {""})
            self._by_name[name] = Worker(name, birth, heartbeat, state == "busy", ids, is_connected)
        return [self._by_name[name] for name in names]

    def _connections(self, names: list[str]) -> list[bool | None]:
        with suppress(redis.ResponseError):  # An ACL or a proxy may forbid the question.
            channels = [self._key("pubsub", name) for name in names]
            return [n > 0 for _, n in self._client.pubsub_numsub(*channels)] if names else []
        return [None] * len(names)

    def _busy_with_nothing(self, queue: str) -> list[Worker]:
        """Deleting a job erases its execution, which leaves its worker busy with nothing.

        A worker is like that for a moment after every job, hence the second look.
        """
        if queue not in self._unexplained:
            if first := [w for w in self.of_queue(queue) if w.is_busy and not w.job_ids]:
                time.sleep(_SECOND_LOOK)
            self._unexplained[queue] = [w for w in self.read(w.name for w in first) if w in first]
        return self._unexplained[queue]

    def _name(self, key: bytes) -> str:
        return text(key).removeprefix(self._key("worker", ""))

    def _key(self, *parts: str) -> str:
        return ":".join((self._prefix, *parts))

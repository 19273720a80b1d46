"""Run an application's RQ jobs under its limits, in a test's own process."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import Any

import rq
from rq.job import Job
from rq.serializers import resolve_serializer
from rq.timeouts import TimerDeathPenalty

from distq import clock as clocks
from distq.bridges.registry import BRIDGES, open_partition
from distq.clock import Duration, ManualClock, epoch_millis, millis
from distq.errors import DistqError, InputError
from distq.queue.admin import Admin
from distq.redis.keyspace import Keyspace
from distq.scheduler.requeuer import Requeuer
from distq.scheduler.simulation import settle
from distq.scheduler.worker import Worker
from distq.store.backlog import read_backlog
from distq.store.informer import Informer
from distq.store.partition import DEFAULT_PARTITION
from distq.store.upkeep import catch_up

__all__ = ["drain", "using"]

_TIMERS = "overrides", "renewals", "timers", "backoff"


@contextmanager
def using(clock: ManualClock) -> Iterator[ManualClock]:
    """Within the block, every partition's calls in this process go by this clock."""
    outer, clocks.for_partitions = clocks.for_partitions, clock
    try:
        yield clock
    finally:
        clocks.for_partitions = outer


def drain(
    client: Any,
    *,
    clock: ManualClock | None = None,
    duration: Duration = 0,
    partition: str = DEFAULT_PARTITION,
    max_jobs: int = 10_000,
) -> list[str]:
    """Admit and run RQ's jobs, one at a time, until none can start. Returns their ids in order.

    With a ``clock``, or inside ``using``, it goes on for ``duration`` by that clock, which it moves
    from each timer to the next. A job that fails does so as in RQ, and is in the list too.
    """
    if (manual := clock or clocks.for_partitions) is None and millis(duration):
        raise InputError("a duration needs a distq.ManualClock: give it as clock, or to `using`")
    ran: list[str] = []
    with using(manual) if manual else nullcontext(), closing(_RqWorker(client)) as rq_worker:
        space = open_partition(client, partition)
        if read_backlog(space).paused:
            return ran
        rq_worker.list_all_queues()
        _start_afresh(space)
        worker, requeuer = Worker(Informer(space), BRIDGES), Requeuer(Informer(space))
        end = epoch_millis(manual.now()) + millis(duration) if manual else 0
        while True:
            _make_due(space, "censuses")  # The leader would take one twice a second.
            settle(space, worker, requeuer)
            if rq_worker.list_all_queues():
                continue
            if job_id := rq_worker.run_next():
                ran.append(job_id)
                if len(ran) > max_jobs:
                    raise DistqError(f"over {max_jobs:,} jobs have run: do they ever end?")
            elif manual and (now := epoch_millis(manual.now())) < end:
                manual.advance((min(_next_timer(space, now), end) - now) / 1000)
            else:
                return ran


def _make_due(space: Keyspace, timers: str) -> None:
    if names := space.client.zrange(space.key(timers), 0, -1):
        space.client.zadd(space.key(timers), dict.fromkeys(names, 0))


def _start_afresh(space: Keyspace) -> None:
    """With no RQ worker, jobs went on their queues as they came, and perhaps by another clock."""
    _make_due(space, "renewals")
    Admin(space).set_paused(True)
    catch_up(Informer(space))
    Admin(space).set_paused(False)


def _next_timer(space: Keyspace, now: int) -> float:
    firsts = (
        space.client.zrangebyscore(space.key(name), f"({now}", "+inf", 0, 1, withscores=True)
        for name in _TIMERS
    )
    return float(min((first[0][1] for first in firsts if first), default=float("inf")))


class _RqWorker:
    """One that is registered and connected, so that distq releases one job at a time for it."""

    def __init__(self, client: Any) -> None:
        self._client, self._listener, self._names = client, client.pubsub(), list[str]()
        self._worker: Any = None

    def list_all_queues(self) -> bool:
        """Returns whether there are new ones."""
        names = sorted(
            q.name for q in rq.Queue.all(self._client) if not q.name.startswith("distq.")
        )
        if has_changed := names != self._names:
            self._leave()
            self._names, self._worker = names, rq.SimpleWorker(names, connection=self._client)
            self._worker.death_penalty_class = TimerDeathPenalty  # Signals need the main thread.
            self._worker.register_birth()
            self._listener.subscribe(self._worker.pubsub_channel_name)
            self._listener.get_message(timeout=10)
        return has_changed

    def run_next(self) -> str | None:
        for name in self._names:
            for job_id in rq.Queue(name, self._client).get_job_ids(0, 1):
                link = json.loads(self._client.hget(Job.key_for(job_id), "distq") or "{}")
                own = self._worker.serializer = resolve_serializer(link.get("serializer"))
                queue = rq.Queue(name, self._client, serializer=own)
                if taken := rq.Queue.dequeue_any([queue], None, self._client, serializer=own):
                    self._worker.execute_job(*taken)
                    return str(taken[0].id)
        return None

    def close(self) -> None:
        self._leave()
        self._listener.close()

    def _leave(self) -> None:
        if self._worker is not None:
            self._worker.register_death()
            self._client.delete(self._worker.key)

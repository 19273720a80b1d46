"""Run an application's RQ jobs under its limits, in a test's own process."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import rq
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
    with using(manual) if manual else nullcontext():
        space = open_partition(client, partition)
        if read_backlog(space).paused:
            return ran
        _start_afresh(space)
        worker, requeuer = Worker(Informer(space), BRIDGES), Requeuer(Informer(space))
        end = epoch_millis(manual.now()) + millis(duration) if manual else 0
        while True:
            settle(space, worker, requeuer)
            if job_id := _run_next(space):
                ran.append(job_id)
                if len(ran) > max_jobs:
                    raise DistqError(f"over {max_jobs:,} jobs have run: do they ever end?")
            elif manual and (now := epoch_millis(manual.now())) < end:
                manual.advance((min(_next_timer(space, now), end) - now) / 1000)
            else:
                return ran


def _start_afresh(space: Keyspace) -> None:
    """With no RQ worker, jobs went on their queues as they came, and perhaps by another clock."""
    if windowed := space.client.zrange(space.key("renewals"), 0, -1):
        space.client.zadd(space.key("renewals"), dict.fromkeys(windowed, 0))
    Admin(space).set_paused(True)
    catch_up(Informer(space))
    Admin(space).set_paused(False)


def _next_timer(space: Keyspace, now: int) -> float:
    firsts = (
        space.client.zrangebyscore(space.key(name), f"({now}", "+inf", 0, 1, withscores=True)
        for name in _TIMERS
    )
    return float(min((first[0][1] for first in firsts if first), default=float("inf")))


def _run_next(space: Keyspace) -> str | None:
    """Of the jobs at the heads of RQ's queues, run the one that was admitted first."""
    client, heads = space.client, []
    for queue in rq.Queue.all(client):
        for job_id in () if queue.name.startswith("distq.") else queue.get_job_ids(0, 1):
            link = json.loads(client.hget(queue.job_class.key_for(job_id), "distq") or "{}")
            admitted = client.zscore(space.key("admitted"), link.get("key", ""))
            heads.append((admitted or 0, queue.name, link.get("serializer")))
    for _, name, serializer in sorted(heads, key=lambda head: head[:2]):
        queue = rq.Queue(name, client, serializer=serializer)
        if taken := rq.Queue.dequeue_any([queue], None, client, serializer=serializer):
            worker = rq.SimpleWorker(
                [queue], connection=client, serializer=serializer, prepare_for_work=False
            )
            worker.death_penalty_class = TimerDeathPenalty  # Signals need the main thread.
            worker.execute_job(*taken)
            client.delete(worker.key)
            return str(taken[0].id)
    return None

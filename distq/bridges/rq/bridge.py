"""The bridge's side of the interface. RQ itself is imported only once there are jobs."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import redis

from distq.bridges.interface import Bridge, Remains, Running, Wait, WorkerCount
from distq.bridges.rq import remains
from distq.bridges.rq.names import ENDED, own_prefix, queues_in_use, text
from distq.bridges.rq.requests import CountWorkers
from distq.bridges.rq.waits import read_waits
from distq.histories.records import Record
from distq.profiles.jobs.api import Job, Pool
from distq.redis.keyspace import Keyspace
from distq.redis.request import chunks
from distq.store.apply import edit
from distq.tasks.reading import DeferredTask

if TYPE_CHECKING:
    from distq.store.informer import Informer

log = logging.getLogger("distq")

_QUEUES_PER_CALL = 20


def _close_connection(space: Keyspace, address: str) -> None:
    """See ``probe_if_silent`` in ``lua/lib/checking.lua``."""
    try:
        space.client.client_kill_filter(addr=address, _type="pubsub")
    except redis.ResponseError as error:
        log.warning("cannot tell whether the RQ worker at %s is alive: %s", address, error)


class RqBridge(Bridge):
    name = "rq"
    lua_extension = "bridges.rq.lua.lib.extension"
    control_key = "Jobs"

    def reconcile(self, informer: Informer) -> None:
        """Do what no script can: probe workers, follow up on a dead one's jobs, and edit pools."""
        space = informer.space
        while entry := space.client.lindex(space.key("follow_ups"), 0):
            from distq.bridges.rq.abandoning import enqueue_follow_up

            enqueue_follow_up(space, entry)
        while address := space.client.spop(space.key("probes")):
            _close_connection(space, text(address))
        with informer.lock:
            informer.sync()
            capacity = informer.snapshot.capacity(Pool.kind)
            assert capacity is not None
            pools = list(map(capacity.table.at, capacity.table.rows(capacity.table.all).tolist()))
        self._mark_unserved(space, pools)

    def count_workers(self, partition: Keyspace, queues: Sequence[str]) -> list[WorkerCount]:
        requests = (CountWorkers(own_prefix(), some) for some in chunks(queues, _QUEUES_PER_CALL))
        return [WorkerCount(*row) for r in requests for row in partition.send(r).data["counts"]]

    def queues_in_use(self, partition: Keyspace) -> Iterable[str]:
        with suppress(redis.ResponseError):  # An operator's user may have only distq's keys.
            return queues_in_use(partition.client)
        return ()

    def waits(
        self, partition: Keyspace, tasks: Sequence[DeferredTask]
    ) -> Iterable[tuple[str, Wait]]:
        return read_waits(partition, [task for task in tasks if task.runner == self.name])

    def whereabouts(self, partition: Keyspace, key: str) -> str | None:
        if (status := remains.status_of(partition, key)) is None:
            return None
        if status in ENDED:
            return f"has ended, and its status in RQ is {status}"
        return "is back in RQ, and the leader has yet to take it in"

    def running_here(self, client: Any) -> Running | None:
        rq = sys.modules.get("rq")
        if not ((rq and rq.get_current_job()) or "RQ_JOB_ID" in os.environ):
            return None
        from distq.bridges.rq.labelling import running_job

        return running_job(client)

    def failed(self, partition: Keyspace) -> Iterable[Job]:
        return remains.failed_jobs(partition)

    def remains(self, partition: Keyspace, ends: Sequence[Record]) -> dict[str, Remains]:
        own = {end.number: end for end in ends if end.runner == self.name}
        return dict(zip(own, remains.read_remains(partition, [*own.values()]), strict=True))

    def counters(self, partition: Keyspace) -> Iterator[tuple[str, str, int]]:
        count = partition.client.hget(partition.key("meta"), "rq_outside")
        yield "jobs_outside_quota", "RQ jobs that ran without being admitted", int(count or 0)

    def _mark_unserved(self, space: Keyspace, pools: list[Pool]) -> None:
        """A pool's status says that it has no workers, but only while another pool has some."""
        counts = self.count_workers(space, [pool.queue for pool in pools])
        by_key = {pool.key: count for pool, count in zip(pools, counts, strict=True)}
        # A killed worker stays registered for minutes, so that counts only if none is connected.
        served = {key for key, count in by_key.items() if count.alive}
        served = served or {key for key, count in by_key.items() if count.registered}
        unserved = by_key.keys() - served if served else set()

        def mark(key: str, manifest: dict[str, Any]) -> dict[str, Any]:
            log.info("%s has %s", key, "no RQ worker" if key in unserved else "RQ workers again")
            return manifest | {"status": {"noWorkers": True} if key in unserved else None}

        if wrong := [
            pool.key for pool in pools if pool.status.no_workers != (pool.key in unserved)
        ]:
            with suppress(redis.OutOfMemoryError):
                edit(space, wrong, mark)

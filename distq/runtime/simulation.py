"""The real queue, worker and commit, in one thread and with time standing still."""

from __future__ import annotations

from datetime import datetime

from distq.clock import ManualClock
from distq.errors import InputError
from distq.hub.report import Report
from distq.manifests.parsing import Objects, parse_objects
from distq.model.settings import Settings
from distq.queue.leader import flush
from distq.runtime.follower import Follower
from distq.runtime.worker import Worker
from distq.scripting.keyspace import Client, Keyspace
from distq.store.mirror import Mirror
from distq.store.reading import read_progress, report_on
from distq.store.scripts import DEFAULT_PARTITION, TICK, open_partition
from distq.store.writing import write


def simulate(
    objects: Objects,
    *,
    now: datetime | None = None,
    settings: Settings | None = None,
    redis: Client | None = None,
    partition: str = DEFAULT_PARTITION,
) -> Report:
    """Schedule the workloads, by priority and then in order, until nothing is ready.

    It runs on an embedded fakeredis, or in an empty partition of ``redis``, which keeps the result.
    """
    manifests = parse_objects(objects, settings)
    if redis is None:
        from fakeredis import FakeRedis, FakeServer

        redis = FakeRedis(server=FakeServer())
    space = open_partition(redis, partition, ManualClock(now))
    if read_progress(space).objects:
        raise InputError(f"the partition {partition!r} is in use: a run needs an empty one")
    mirror = Mirror(space)
    worker, follower = Worker(mirror), Follower(mirror)
    write(space, manifests)
    settle(space, worker, follower)
    return report_on(mirror)


def settle(space: Keyspace, worker: Worker, follower: Follower) -> None:
    """Do all that can be done without time passing."""
    while True:
        while worker.step():
            pass
        flush(space, TICK)
        follower.step()
        progress = read_progress(space)
        if not (progress.ready or progress.due or progress.unfollowed):
            return

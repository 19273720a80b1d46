"""The real queue, worker and commit, in one thread and with time standing still."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from itertools import count

from distq.clock import ManualClock
from distq.errors import InputError
from distq.hub.report import Report
from distq.manifests.parsing import Manifest, Objects, parse_objects
from distq.model.settings import Settings
from distq.queue.leader import flush
from distq.runtime.follower import Follower
from distq.runtime.worker import Worker
from distq.scripting.keyspace import Client, Keyspace
from distq.store.commit import MAX_BACKOFF
from distq.store.draft import OnProgress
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
    return Simulation(redis, partition, now).run(manifests)


class Simulation:
    def __init__(
        self,
        redis: Client | None,
        partition: str,
        now: datetime | None,
        on_progress: OnProgress | None = None,
    ) -> None:
        if redis is None:
            from fakeredis import FakeRedis, FakeServer

            redis = FakeRedis(server=FakeServer())
        self._clock, self._on_progress = ManualClock(now), on_progress
        self._mirror = Mirror(open_partition(redis, partition, self._clock))
        if read_progress(self._mirror.space).objects:
            raise InputError(f"the partition {partition!r} is in use: a run needs an empty one")
        self._worker, self._follower = Worker(self._mirror), Follower(self._mirror)

    def run(self, changes: Mapping[str, Manifest | None]) -> Report:
        space, report = self._mirror.space, self._on_progress
        write(space, changes, on_progress=report)
        if report is not None:
            popped, total = count(), read_progress(space).ready
            self._worker.on_pop = lambda item, now: report("Scheduling", next(popped), total)
        settle(space, self._worker, self._follower)
        return report_on(self._mirror)

    def end_backoffs(self) -> None:
        """Let the longest backoff pass, so that the next changes wake whom they affect at once."""
        self._clock.advance(MAX_BACKOFF)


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

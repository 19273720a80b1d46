"""The real queue, worker and commit, in one thread and with time standing still."""

from __future__ import annotations

from datetime import datetime
from functools import partial
from itertools import count

from distq.bridges.registry import BRIDGES, open_partition
from distq.clock import ManualClock, epoch_millis
from distq.errors import InputError
from distq.manifests.parsing import Objects
from distq.model.settings import Settings
from distq.queue.elector import flush
from distq.redis.keyspace import Client, Keyspace
from distq.scheduler.requeuer import Requeuer
from distq.scheduler.worker import Worker
from distq.sources.derivation import Changes
from distq.sources.reading import read_input
from distq.store.apply import OnProgress, write
from distq.store.backlog import read_backlog
from distq.store.commit import MAX_BACKOFF
from distq.store.informer import Informer
from distq.store.memory import collecting_seldom
from distq.store.partition import DEFAULT_PARTITION
from distq.store.requests import PartitionTick
from distq.store.sources import write_derived
from distq.visibility.report import Report
from distq.visibility.status import report_on


def simulate(
    objects: Objects,
    *,
    now: datetime | None = None,
    settings: Settings | None = None,
    redis: Client | None = None,
    partition: str = DEFAULT_PARTITION,
) -> Report:
    """Schedule the workloads, by priority and then in order, until nothing is ready.

    Deployments, Jobs and the like become their Pods, or the bindings of Karmada's policies.
    It runs on an embedded fakeredis, or in an empty partition of ``redis``, which keeps the result.
    """
    with collecting_seldom():
        manifests = read_input(objects, settings)
        report = Simulation(redis, partition, now).run(manifests)
        del manifests  # Or else the next collection would walk through them all.
    return report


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
        self.space = open_partition(redis, partition, self._clock)
        self.space.forget_limits()  # A run needs an empty partition, so it misses nothing.
        self._informer = Informer(self.space)
        if read_backlog(self._informer.space).objects:
            raise InputError(f"the partition {partition!r} is in use: a run needs an empty one")
        self._worker, self._requeuer = Worker(self._informer, BRIDGES), Requeuer(self._informer)

    @property
    def now(self) -> int:
        return epoch_millis(self._clock.now())

    def run(self, changes: Changes) -> Report:
        space, report, informer = self.space, self._on_progress, self._informer
        write_derived(
            space, changes, partial(write, space, on_progress=report, parsed=informer.parsed)
        )
        if not informer.loaded:  # Or else it would look at every decision that is about to be made.
            self._requeuer.step()
        if report is not None:
            popped, total = count(), read_backlog(space).ready
            self._worker.on_pop = lambda item, now: report("Scheduling", next(popped), total)
        settle(space, self._worker, self._requeuer)
        return report_on(self._informer)

    def end_backoffs(self) -> None:
        """Let the longest backoff pass, so that the next changes wake whom they affect at once."""
        self._clock.advance(MAX_BACKOFF)


def settle(space: Keyspace, worker: Worker, requeuer: Requeuer) -> None:
    """Do all that can be done without time passing."""
    while True:
        while worker.step():
            pass
        flush(space, PartitionTick)
        requeuer.step()
        backlog = read_backlog(space)
        if not (backlog.ready or backlog.due or backlog.unprocessed):
            return

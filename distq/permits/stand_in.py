"""A worker in a caller's own process, for the little that permits need one for.

Only a worker decides a share, recounts its work, and works out the coming days of windows.
"""

from __future__ import annotations

import logging
import threading
import time

from distq.bridges.registry import BRIDGES, open_partition
from distq.errors import DistqError
from distq.profiles.jobs.api import Job
from distq.redis.keyspace import Keyspace
from distq.redis.outage import FAILURES
from distq.redis.twins import blocking_twin

log = logging.getLogger("distq")

_LINGER, _PAUSE, _AFTER_DECLINING = 3.0, 0.25, 60.0
_DECLINED = (
    "a permit waits for a distq worker, since %r also has work that may need a worker's plugins"
)


class StandIn:
    def __init__(self, space: Keyspace) -> None:
        self._space, self._lock = space, threading.Lock()
        self._until = self._declined_until = 0.0
        self._is_running = False

    def keep_going(self) -> None:
        """Work for a few seconds more."""
        with self._lock:
            self._until = time.monotonic() + _LINGER
            if not self._is_running and time.monotonic() >= self._declined_until:
                self._is_running = True
                threading.Thread(target=self._run, name="distq-stand-in", daemon=True).start()

    def _run(self) -> None:
        try:
            self._work()
        except (*FAILURES, DistqError) as error:
            log.warning("could not stand in for a distq worker: %s", error)
        finally:
            self._is_running = False

    def _work(self) -> None:
        from distq.scheduler.requeuer import Requeuer
        from distq.scheduler.simulation import settle
        from distq.scheduler.worker import Worker
        from distq.store.informer import Informer
        from distq.store.upkeep import catch_up

        space = open_partition(blocking_twin(self._space.client), self._space.name)
        informer = Informer(space)
        worker, requeuer = Worker(informer, BRIDGES), Requeuer(informer)
        while time.monotonic() < self._until:
            catch_up(informer)
            workloads = informer.snapshot.workloads.values()
            if informer.has_plugins or not all(isinstance(each, Job) for each in workloads):
                log.warning(_DECLINED, space.name)
                self._declined_until = time.monotonic() + _AFTER_DECLINING
                return
            settle(space, worker, requeuer)
            worker.step(_PAUSE)

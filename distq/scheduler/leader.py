"""A partition's leader: one thread fires the timers, and another runs the requeuer.

A third takes the control keys that partial workers leave, as those need the whole partition.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import redis

from distq.errors import DistqError, QueueClosed
from distq.heartbeat import working_for
from distq.queue.elector import Elector
from distq.redis.notifier import Notifier
from distq.redis.runtime import complete
from distq.scheduler.requeuer import Requeuer
from distq.scheduler.worker import Worker
from distq.store.informer import Informer
from distq.store.requests import PartitionTick

log = logging.getLogger("distq")

_LOOK_UP_EVERY = 1.0
_BETWEEN_STEPS = 0.05  # A step after every commit would keep the informer from the worker.


class Leader:
    """Stands for election from ``start`` until ``stop``. ``worker`` takes only control keys."""

    def __init__(self, informer: Informer, worker: Worker | None = None) -> None:
        self._informer, self._worker, self._requeuer = informer, worker, Requeuer(informer)
        self.elector = Elector(informer.space, PartitionTick, self._ticked)
        self._threads = [threading.Thread(target=self._requeue, name="distq-requeuer", daemon=True)]
        if worker is not None:
            serve = partial(self._serve, worker)
            self._threads.append(threading.Thread(target=serve, name="distq-control", daemon=True))
        self._wake, self._stopping = threading.Event(), informer.space.runtime.signal()
        self.leading = False
        self._stopped = False

    def start(self) -> None:
        for thread in self._threads:
            thread.start()
        self.elector.start()

    def stop(self) -> None:
        """Finish the step under way, and resign."""
        self._stopped = True
        self._wake.set()
        self._stopping.set()
        if self._worker is not None:
            self._worker.stop()
        for thread in self._threads:
            thread.join()
        self.elector.stop()
        complete(self.elector.join())

    def suspend(self, culprit: str | None, reason: str) -> None:
        self.elector.eligible = False
        if self._worker is not None:
            self._worker.suspend(culprit, reason)

    def resume(self) -> None:
        self.elector.eligible = True

    def _ticked(self, reply: dict[str, Any]) -> None:
        changed, self.leading = self.leading != reply["leading"], reply["leading"]
        if changed or reply.get("behind"):
            self._wake.set()

    def _requeue(self) -> None:
        with working_for(self._informer.space.name):
            while self._wake.wait():
                self._wake.clear()
                if self._stopped:
                    return
                with _logging_errors("read the change log"):  # The next tick brings another try.
                    if self.leading:
                        self._requeuer.step()
                    else:
                        self._requeuer.stand_down()
                time.sleep(_BETWEEN_STEPS)

    def _serve(self, worker: Worker) -> None:
        informer = self._informer
        urgent = Notifier(informer.space, "urgent", polls=False)
        with working_for(informer.space.name):
            while not self._stopped:
                if not self._can_serve():
                    complete(self._stopping.wait(_LOOK_UP_EVERY / 10))
                elif complete(urgent.wait(self._stopping, _LOOK_UP_EVERY)):
                    with _logging_errors("take a control key"):
                        while self._can_serve() and worker.step():
                            worker.throughput.send_if_due()

    def _can_serve(self) -> bool:
        informer = self._informer
        return self.leading and informer.needs_all and informer.loaded and not informer.is_partial


@contextmanager
def _logging_errors(what: str) -> Iterator[None]:
    try:
        yield
    except QueueClosed:
        pass
    except (redis.RedisError, DistqError) as error:
        log.warning("could not %s: %s", what, error)
    except Exception:
        log.exception("could not %s", what)

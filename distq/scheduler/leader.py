"""A partition's leader: one thread fires the timers, and another runs the requeuer."""

from __future__ import annotations

import logging
import threading
from typing import Any

import redis

from distq.errors import DistqError
from distq.queue.elector import Elector
from distq.redis.runtime import complete
from distq.scheduler.requeuer import Requeuer
from distq.store.informer import Informer
from distq.store.requests import PartitionTick

log = logging.getLogger("distq")


class Leader:
    """Stands for election from ``start`` until ``stop``."""

    def __init__(self, informer: Informer) -> None:
        self._requeuer = Requeuer(informer)
        self._elector = Elector(informer.space, PartitionTick, self._ticked)
        self._thread = threading.Thread(target=self._requeue, name="distq-requeuer", daemon=True)
        self._wake = threading.Event()
        self.leading = False
        self._stopped = False

    def start(self) -> None:
        self._thread.start()
        self._elector.start()

    def stop(self) -> None:
        """Finish the step under way, and resign."""
        self._stopped = True
        self._wake.set()
        self._thread.join()
        self._elector.stop()
        complete(self._elector.join())

    def suspend(self, culprit: str | None, reason: str) -> None:
        self._elector.eligible = False

    def resume(self) -> None:
        self._elector.eligible = True

    def _ticked(self, reply: dict[str, Any]) -> None:
        changed, self.leading = self.leading != reply["leading"], reply["leading"]
        if changed or reply.get("behind"):
            self._wake.set()

    def _requeue(self) -> None:
        while self._wake.wait():
            self._wake.clear()
            if self._stopped:
                return
            try:
                if self.leading:
                    self._requeuer.step()
                else:
                    self._requeuer.stand_down()
            except (redis.RedisError, DistqError) as error:  # The next tick brings another try.
                log.warning("could not read the change log: %s", error)
            except Exception:
                log.exception("could not read the change log")

"""The threads that ``distq worker --kubernetes`` adds to a worker."""

from __future__ import annotations

import logging
import threading
import time
from typing import Any

import redis

from distq.bridges.kubernetes.client import Api
from distq.bridges.kubernetes.delivery import Courier
from distq.bridges.kubernetes.intake import Options
from distq.bridges.kubernetes.protocol import ApiError
from distq.bridges.kubernetes.scripts import REGISTER
from distq.bridges.kubernetes.watching import Session
from distq.clock import Duration, positive_millis
from distq.errors import DistqError, InputError
from distq.hub.shadow import differences
from distq.queue.leader import Campaign
from distq.store.mirror import Mirror
from distq.store.scripts import outbox_of

log = logging.getLogger("distq")

_COMPARE_EVERY = 10.0
_LONGEST_PAUSE = 10.0


class Bridge:
    """The replica that leads the outbox's queue is also the one that watches."""

    def __init__(self, mirror: Mirror, options: Options, *, lease: Duration = 30) -> None:
        self._mirror, self._options = mirror, options
        self._api = Api(options.kubeconfig, options.qps)
        self._api.request("GET", "/version")
        mode = "shadow" if options.shadow else "kubernetes"
        if mirror.space.send(REGISTER(bridge=mode)).data["bridge"] != mode:
            kind = "a live scheduler's" if options.shadow else "a shadow's"
            raise InputError(f"the partition {mirror.space.name!r} is {kind}: choose another")
        self._leading, self._stopped = threading.Event(), threading.Event()
        self._campaign = Campaign(outbox_of(mirror.space), on_tick=self._ticked)
        self._courier = Courier(self._api, mirror, positive_millis(lease, "lease"))
        jobs = self._watch, self._compare if options.shadow else self._courier.run
        self._threads = [
            threading.Thread(target=job, name="distq-hub", daemon=True) for job in jobs
        ]

    def start(self) -> None:
        self._campaign.start()
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._courier.stop()
        for thread in self._threads:
            thread.join()
        self._campaign.stop()
        self._campaign.join()

    def _ticked(self, reply: dict[str, Any]) -> None:
        (self._leading.set if reply["leading"] else self._leading.clear)()

    def _should_watch(self) -> bool:
        return self._leading.is_set() and not self._stopped.is_set()

    def _watch(self) -> None:
        pause = 0.0
        while not self._stopped.wait(pause):
            if not self._leading.wait(0.2):
                continue
            began = time.monotonic()
            try:
                Session(self._api, self._mirror, self._options).run(self._should_watch)
            except (redis.RedisError, DistqError) as error:
                routine = isinstance(error, ApiError) and error.status == 410
                log.log(logging.INFO if routine else logging.WARNING, "listing again: %s", error)
            except Exception:
                log.exception("listing again")
            lasted = time.monotonic() - began > _LONGEST_PAUSE
            pause = 0.1 if lasted else min(2 * pause + 0.1, _LONGEST_PAUSE)

    def _compare(self) -> None:
        """Log each difference from the hub when it appears, and when it goes."""
        known: dict[str, str] = {}
        while not self._stopped.wait(_COMPARE_EVERY):
            if not self._leading.is_set():
                continue
            try:
                with self._mirror.lock:
                    self._mirror.sync()
                    found = differences(self._mirror.snapshot, self._mirror.now)
            except Exception as error:
                log.warning("could not compare with the hub: %s", error)
                continue
            before, known = known, {key: fields["message"] for key, fields in found.items()}
            for key in sorted(before.keys() | known.keys()):
                if before.get(key) != known.get(key):
                    log.info("%s: %s", key, known.get(key, "no longer differs"))

"""The threads that ``distq worker --kubernetes`` adds to a worker."""

from __future__ import annotations

import logging
import threading
import time
from typing import Any

import redis

from distq.admission.shadow import differences, differences_from_scratch, would_decide
from distq.bridges.kubernetes.bridge import outbox_of
from distq.bridges.kubernetes.client import Api
from distq.bridges.kubernetes.intake import Options
from distq.bridges.kubernetes.queue_status import StatusWriter, statuses
from distq.bridges.kubernetes.recorder import Recorder
from distq.bridges.kubernetes.reflector import Reflector
from distq.bridges.kubernetes.requests import Register
from distq.bridges.kubernetes.syncer import Syncer
from distq.clock import Duration, positive_millis
from distq.errors import DistqError, InputError
from distq.queue.admin import read_reasons
from distq.queue.elector import Elector
from distq.redis.runtime import complete
from distq.store.informer import Informer

log = logging.getLogger("distq")

_COMPARE_EVERY = 10.0
_STATUS_EVERY = 2.0
_LONGEST_PAUSE = 10.0


class Controller:
    """The replica that leads the outbox's queue is also the one that watches."""

    def __init__(self, informer: Informer, options: Options, *, lease: Duration = 30) -> None:
        self._informer, self._options = informer, options
        self._api = Api(options.kubeconfig, options.qps)
        self._api.request("GET", "/version")
        if informer.space.send(Register(options.mode)).data["mode"] != options.mode:
            kind = "a live scheduler's" if options.shadow else "a shadow's"
            raise InputError(f"the partition {informer.space.name!r} is {kind}: choose another")
        self._leading, self._stopped = threading.Event(), threading.Event()
        self._elector = Elector(outbox_of(informer.space), on_tick=self._ticked)
        recorder = Recorder(Api(options.kubeconfig, options.qps))  # With a rate limit of its own.
        self._syncer = Syncer(
            self._api, recorder, informer, options, positive_millis(lease, "lease")
        )
        loops = [self._watch, self._compare if options.shadow else self._syncer.run]
        loops += [self._report_queues] * options.admits_jobs
        self._threads = [
            threading.Thread(target=loop, name="distq-hub", daemon=True) for loop in loops
        ]

    def start(self) -> None:
        self._elector.start()
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._syncer.stop()
        for thread in self._threads:
            thread.join()
        self._elector.stop()
        complete(self._elector.join())

    def suspend(self, culprit: str | None, reason: str) -> None:
        self._elector.eligible = False
        self._syncer.abandon(culprit, reason)

    def resume(self) -> None:
        self._elector.eligible = True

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
                Reflector(self._api, self._informer, self._options).run(self._should_watch)
            except (redis.RedisError, DistqError) as error:
                log.warning("listing again: %s", error)
            except Exception:
                log.exception("listing again")
            lasted = time.monotonic() - began > _LONGEST_PAUSE
            pause = 0.1 if lasted else min(2 * pause + 0.1, _LONGEST_PAUSE)

    def _report_queues(self) -> None:
        writer, informer, is_failing = StatusWriter(self._api), self._informer, False
        while not self._stopped.wait(_STATUS_EVERY):
            if not self._leading.is_set():
                writer = StatusWriter(self._api)  # Another replica writes meanwhile.
                continue
            try:
                with informer.lock:
                    informer.sync()
                    wanted = statuses(informer.snapshot)
                writer.write(wanted, informer.now)
                is_failing = False
            except Exception as error:
                if not is_failing:
                    log.warning("could not write a queue's status: %s", error)
                is_failing = True

    def _compare(self) -> None:
        """Log each difference from the hub when it appears, and when it goes."""
        known: dict[str, str] = {}
        while not self._stopped.wait(_COMPARE_EVERY):
            if not self._leading.is_set():
                continue
            try:
                informer = self._informer
                dead = read_reasons(informer.space, "dead")
                with informer.lock:
                    informer.sync()
                    decisions = would_decide(informer.snapshot, informer.now, skipped=dead)
                    found = differences(informer.snapshot, decisions)
                    anew = differences_from_scratch(informer.snapshot, informer.now)
                    found |= {f"{key}, from scratch": fields for key, fields in anew.items()}
            except Exception as error:
                log.warning("could not compare with the hub: %s", error)
                continue
            before, known = known, {key: fields["message"] for key, fields in found.items()}
            for key in sorted(before.keys() | known.keys()):
                if before.get(key) != known.get(key):
                    log.info("%s: %s", key, known.get(key, "no longer differs"))

"""The thread by which a worker's parent talks to distq."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from distq.bridges.celery.installation import Installation
from distq.bridges.celery.messages import Mark
from distq.bridges.celery.publisher import Publisher
from distq.bridges.celery.requests import Ended, Heartbeat, Sync
from distq.redis.notifier import Notifier
from distq.redis.outage import OUTAGE_PAUSE, jittered
from distq.redis.runtime import BLOCKING, complete
from distq.store.windows import renew_windows

log = logging.getLogger("distq")

_ENDS_PER_CALL, _LONGEST_SLEEP, _LONGEST_GOODBYE = 32, 0.5, 10.0
_WHILE_ANNOUNCING, _CUT_OFF_AFTER = 0.05, 1.0


class Offer(NamedTuple):
    queues: list[str]
    heartbeat: Heartbeat
    kept: list[str]
    gathering: float
    """For so many seconds, ends are gathered for one call."""


class Reporter:
    def __init__(
        self,
        installation: Installation,
        name: str,
        publisher: Publisher,
        offer: Callable[[], Offer],
        stop_run: Callable[[str, str], None],
    ) -> None:
        self._installation, self._name, self._publisher = installation, name, publisher
        self._offer, self._stop_run = offer, stop_run
        self._ends, self._queues = deque[Ended](), list[str]()
        self._signal, self._beat_at, self._gathering = BLOCKING.signal(), 0.0, 0.0
        self._asked_at = math.inf
        """Since when Redis has not answered."""
        self._is_closing = self._must_beat = False
        self._thread = threading.Thread(target=self._run, name="distq-celery", daemon=True)

    @property
    def is_cut_off(self) -> bool:
        return time.monotonic() > self._asked_at + _CUT_OFF_AFTER

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()
        self.beat_soon()

    def beat_soon(self) -> None:
        self._must_beat = True
        self._signal.set()

    def report(self, ended: Ended) -> None:
        self._ends.append(ended)
        self._signal.set()

    def close(self) -> None:
        self._is_closing = True
        self.beat_soon()
        if self._thread.is_alive():
            self._thread.join(_LONGEST_GOODBYE)
        self._publisher.close()

    def _run(self) -> None:
        bell, is_failing = None, False
        while True:
            try:
                bell = bell or Notifier(self._installation.space, f"bell:{self._name}", polls=False)
                if not (self._ends or self._must_beat):
                    pause = self._beat_at - time.monotonic()
                    self._must_beat |= complete(bell.wait(self._signal, pause))
                if self._gathering and len(self._ends) < _ENDS_PER_CALL:
                    time.sleep(self._gathering)
                if self._sync():
                    return
                is_failing = False
            except Exception as error:  # Without this thread, the worker would seem dead.
                if not is_failing:
                    log.warning("the worker cannot reach distq, and will try again: %r", error)
                is_failing = self._must_beat = True
                time.sleep(jittered(OUTAGE_PAUSE))

    def _sync(self) -> bool:
        """Returns whether that was the last."""
        installation, is_closing = self._installation, self._is_closing
        ends = [self._ends[i] for i in range(min(len(self._ends), _ENDS_PER_CALL))]
        request = Sync(self._name, installation.prefix, self._queues, ends)
        if self._must_beat or time.monotonic() >= self._beat_at:
            self._must_beat = False
            self._queues, request.heartbeat, request.kept, self._gathering = self._offer()
            request.queues, request.takes_dropped = self._queues, self._publisher.is_free
        elif not ends:
            return False
        request.is_last = is_closing and len(ends) == len(self._ends) and bool(request.heartbeat)
        self._must_beat |= is_closing
        self._asked_at = min(self._asked_at, time.monotonic())
        reply, blobs = installation.space.send(request)
        self._asked_at = math.inf
        for _ in ends:
            self._ends.popleft()
        published = reply.get("publish", ())
        for (key, uid, queue), message in zip(published, blobs, strict=False):
            self._publisher.publish(Mark(reply["epoch"], uid, key), queue, message)
        for entry in blobs[len(published) :]:
            self._publisher.announce_drop(entry)
        for errand in reply.get("stop", ()):
            self._stop_run(errand["stop"], errand["why"])
        for warning in reply.get("warnings", ()):
            log.warning("%s", warning)
        if "renewals" in reply:
            complete(renew_windows(installation.space, **reply["renewals"]))
        if "sleep" in reply:
            has_more = reply.get("dropped") or not request.takes_dropped
            longest = _WHILE_ANNOUNCING if has_more else _LONGEST_SLEEP
            self._beat_at = time.monotonic() + min(reply["sleep"] / 1000, longest)
        return request.is_last

"""Stand for leader of a keyspace, and fire its timers while elected.

Safety never depends on this: two leaders, or a late one, only change when timers fire.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import redis

from distq.clock import watch
from distq.errors import DistqError
from distq.queue.requests import Candidacy, Resign, Tick
from distq.redis.identity import new_token
from distq.redis.keyspace import Keyspace
from distq.redis.notifier import Notifier
from distq.redis.outage import jittered

log = logging.getLogger("distq")

TERM_MS = 3000
_LONGEST_SLEEP_MS = 1000  # Each tick renews the term.
_STANDBY_SLEEP = 0.5


def flush(space: Keyspace, tick: type[Tick] = Tick) -> None:
    """Fire every timer that is due, leader or not."""
    while space.send(tick()).data["more"]:
        pass


class Elector:
    def __init__(
        self,
        space: Keyspace,
        tick: type[Tick] = Tick,
        on_tick: Callable[[dict[str, Any]], None] | None = None,
    ) -> None:
        self._space = space.fail_fast()
        self._tick = tick
        self._on_tick = on_tick
        self._candidate = ""
        self._notifier: Notifier | None = None
        self._wake = threading.Event()
        self.eligible = True
        """While this is false it does not stand, and resigns if it leads."""
        self._stopped = False
        self._starting = threading.Lock()
        self._thread: threading.Thread | None = None
        watch(space.clock, self)

    def start(self) -> None:
        with self._starting:
            if not self._stopped and (self._thread is None or not self._thread.is_alive()):
                self._candidate = new_token()
                self._thread = threading.Thread(target=self._run, name="distq-leader", daemon=True)
                self._thread.start()

    def stop(self) -> None:
        """Takes no lock, so a signal handler may call it. The thread resigns when it wakes."""
        self._stopped = True
        if (notifier := self._notifier) is not None:
            notifier.cancel()

    def join(self) -> None:
        self._wake.set()
        if self._thread is not None:
            self._thread.join()

    def clock_moved(self) -> None:
        self._wake.set()

    def _run(self) -> None:
        failing = False
        while not self._stopped:
            self._wake.clear()
            try:
                sleep, failing = self._step(), False
            except Exception as error:
                if (
                    self._stopped
                ):  # Its owner may have closed the client, which then raises anything.
                    break
                if not isinstance(error, redis.RedisError | DistqError):
                    raise
                if not failing:
                    log.warning("cannot fire the timers of %r: %s", self._space.name, error)
                sleep, failing = jittered(_STANDBY_SLEEP), True
                self._set_leading(False)
            if not self._stopped:
                self._wake.wait(sleep)
        self._resign()

    def _resign(self) -> None:
        if self._notifier is not None:
            self._set_leading(False)
            with suppress(Exception):  # Then the term runs out by itself.
                self._space.send(Resign(self._candidate))

    def _step(self) -> float:
        reply: dict[str, Any] = {"leading": False}
        if self.eligible:
            candidacy = Candidacy(self._candidate, TERM_MS, _LONGEST_SLEEP_MS)
            reply = self._space.send(self._tick(candidacy)).data
        else:
            self._resign()
        self._set_leading(reply["leading"])
        if self._on_tick is not None:
            self._on_tick(reply)
        if not reply["leading"]:
            return _STANDBY_SLEEP
        return 0 if reply["more"] else float(reply["sleep"]) / 1000

    def _set_leading(self, leading: bool) -> None:
        if leading and self._notifier is None:
            log.info("leading %r", self._space.name)
            self._notifier = Notifier(self._space, "bell")
            threading.Thread(
                target=self._listen, args=(self._notifier,), name="distq-notifier", daemon=True
            ).start()
        elif not leading and self._notifier is not None:
            log.info("no longer leading %r", self._space.name)
            self._notifier.cancel()
            self._notifier = None

    def _listen(self, notifier: Notifier) -> None:
        # Redis checks a blocked command's time-out only ten times a second. So the leader sleeps
        # on its own clock, and this thread does the blocking.
        while not notifier.cancelled:
            try:
                notified = notifier.wait()
            except redis.RedisError:
                time.sleep(_STANDBY_SLEEP)
                continue
            if notified:
                self._wake.set()
        self._wake.set()

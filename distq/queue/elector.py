"""Stand for leader of a keyspace, and fire its timers while elected.

Safety never depends on this: two leaders, or a late one, only change when timers fire.
"""

from __future__ import annotations

import logging
import threading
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
from distq.redis.runtime import Background, complete

log = logging.getLogger("distq")

TERM_MS = 3000
_LONGEST_SLEEP_MS = 1000  # Each tick renews the term.
_STANDBY_SLEEP = 0.5


def flush(space: Keyspace, tick: type[Tick] = Tick) -> None:
    complete(fire_timers(space, tick))


async def fire_timers(space: Keyspace, tick: type[Tick] = Tick) -> None:
    """Fire every timer that is due, leader or not."""
    while (reply := await _send_tick(space, tick()))["more"] or reply.get("has_backlog"):
        pass


async def _send_tick(space: Keyspace, tick: Tick) -> dict[str, Any]:
    reply: dict[str, Any] = (await space.call(tick)).data
    for warning in reply.get("warnings", ()):
        log.warning("%s", warning)
    return reply


class Elector:
    def __init__(
        self,
        space: Keyspace,
        tick: type[Tick] = Tick,
        on_tick: Callable[[dict[str, Any]], None] | None = None,
    ) -> None:
        self._space, self._runtime = space.fail_fast(), space.runtime
        self._tick = tick
        self._on_tick = on_tick
        self.candidate = ""
        self._successor: Candidacy | None = None
        self._bell = Notifier(self._space, "bell", polls=False)
        self._wake = self._runtime.signal()
        self.eligible = True
        """While this is false it does not stand, and resigns if it leads."""
        self._leading = self._stopped = False
        self._starting = threading.Lock()
        self._background: Background | None = None
        watch(space.clock, self)

    def start(self) -> None:
        with self._starting:
            if not self._stopped and (self._background is None or self._background.done()):
                self.candidate, self._leading = new_token(), False
                self._wake = self._runtime.signal()
                self._background = self._runtime.spawn(self._run, "distq-leader")

    def stop(self) -> None:
        """Takes no lock, so a signal handler may call it. It resigns in the background."""
        self._stopped = True
        self._wake.set()

    async def join(self) -> None:
        if self._background is not None:
            await self._runtime.join(self._background)

    def hand_over(self, successor: str) -> None:
        """To another elector's ``candidate``. If that is gone, its term runs out as usual."""
        self._successor = Candidacy(successor, TERM_MS, _LONGEST_SLEEP_MS)
        self._wake.set()

    def clock_moved(self) -> None:
        self._wake.set()

    async def _run(self) -> None:
        failing = False
        try:
            while not self._stopped:
                try:
                    sleep, failing = await self._step(), False
                except Exception as error:
                    if (
                        self._stopped
                    ):  # The client's owner may have closed it, which raises anything.
                        break
                    if not isinstance(error, redis.RedisError | DistqError):
                        raise
                    if not failing:
                        log.warning("cannot fire the timers of %r: %s", self._space.name, error)
                    sleep, failing = jittered(_STANDBY_SLEEP), True
                    self._set_leading(False)
                if sleep and not self._stopped:
                    await (
                        self._bell.wait(self._wake, sleep)
                        if self._leading
                        else self._wake.wait(sleep)
                    )
        finally:
            await self._runtime.clean_up(self._resign)

    async def _resign(self) -> None:
        if self._leading:
            self._set_leading(False)
            with suppress(Exception):  # Then the term runs out by itself.
                await self._space.call(Resign(self.candidate))
        await self._bell.release()

    async def _step(self) -> float:
        reply: dict[str, Any] = {"leading": False}
        if successor := self._successor:
            self._successor = None
            await self._space.call(Resign(self.candidate, successor))
        if self.eligible:
            candidacy = Candidacy(self.candidate, TERM_MS, _LONGEST_SLEEP_MS)
            reply = await _send_tick(self._space, self._tick(candidacy))
        else:
            await self._resign()
        self._set_leading(reply["leading"])
        if self._on_tick is not None:
            self._on_tick(reply)
        if not reply["leading"]:
            return _STANDBY_SLEEP
        return 0 if reply["more"] else float(reply["sleep"]) / 1000

    def _set_leading(self, leading: bool) -> None:
        if leading != self._leading:
            log.info("leading %r" if leading else "no longer leading %r", self._space.name)
        self._leading = leading

"""Run a handler on a queue's items, several at a time.

One loop talks to Redis: each of its calls finishes what has been handled, and leases more. Runners,
which are threads or tasks, take those from a buffer and call the handler. It leases one key for
each free runner, and more only if the handlers are so quick that those would start at once.
"""

from __future__ import annotations

import inspect
import logging
import math
import threading
from asyncio import CancelledError, current_task
from collections import deque
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any

from distq.queue.consumer import Consumer
from distq.queue.item import Item
from distq.queue.requests import HAND_BACK
from distq.redis.keyspace import Keyspace
from distq.redis.outage import OUTAGE_PAUSE, is_outage, jittered
from distq.redis.request import KEYS_PER_CALL
from distq.redis.runtime import Background, Signal

log = logging.getLogger("distq")

_LOOK_AHEAD = 0.005
"""Keys are leased ahead for so many seconds, at the handlers' latest pace."""
_LONGEST_IN_BUFFER = 0.02
"""Keys that were leased ahead go back after so long, should the handlers have slowed down."""
_MOST_AHEAD = 500
_SUSPECT_LAPSES = 2
"""While a key with so many runs, no other starts. If it kills the process, it takes few along."""


class _Runner:
    def __init__(self, wake: Signal) -> None:
        self.wake = wake
        self.item: Item | None = None
        self.background: Background | None = None


class Processor:
    def __init__(
        self,
        space: Keyspace,
        consumer: Consumer,
        handler: Callable[[Item], Any],
        retry: Callable[[Item], Awaitable[None]],
        concurrency: int,
    ) -> None:
        self._runtime, self._consumer, self._leases = space.runtime, consumer, consumer.leases
        self._handler, self._retry, self._concurrency = handler, retry, concurrency
        self._wake = self._runtime.signal()
        self._lock = threading.Lock()
        self._runners: set[_Runner] = set()
        self._idle: list[_Runner] = []
        self._is_waking = False
        """A runner has been woken for the buffer, and has yet to look."""
        self._buffer: deque[Item] = deque()
        self._owed = 0
        """So many at the buffer's front were leased for free runners, and do not expire."""
        self._expires_at = 0.0
        self._running = 0
        self._suspect: Item | None = None
        self._finished: list[Item] = []
        self._unstarted: list[Item] = []
        self._handled, self._handling_time = 0, 0.0
        self._stopping = self._stopped = False
        self._error: BaseException | None = None

    async def run(self) -> None:
        self._consumer.on_close.add(self._wake)
        try:
            await (self._run_tasks() if self._runtime.is_async else self._run_threads())
        finally:
            self._consumer.on_close.discard(self._wake)
        if self._error is not None:
            raise self._error

    async def _run_threads(self) -> None:
        """The calling thread is the first runner, so that one handler needs no other thread."""
        self._runners.add(runner := _Runner(self._runtime.signal()))
        self._is_waking = True
        exchanging = self._runtime.spawn(self._exchange, "distq-process")
        try:
            await self._work(runner)
        finally:
            self._stop()
            await self._runtime.join(exchanging)

    async def _run_tasks(self) -> None:
        watching = self._runtime.spawn(self._cancel_when_lost, "distq-process")
        try:
            await self._exchange()
        except CancelledError:
            self._stop()
            for runner in list(self._runners):
                assert runner.background is not None
                runner.background.cancel()
            # The exchange outlives a second cancellation, since only it can hand the keys back.
            await self._runtime.join(self._runtime.spawn(self._exchange, "distq-process"))
            raise
        finally:
            watching.cancel()
        await self._runtime.join(watching)

    def _stop(self, error: BaseException | None = None) -> None:
        self._error, self._stopping = self._error or error, True
        self._wake.set()

    # The loop that talks to Redis.

    async def _exchange(self) -> None:
        self._stopped = failing = False
        while not self._is_over():
            try:
                await self._step()
                failing = False
            except Exception as error:
                if not is_outage(error):
                    self._stop(error)
                elif not failing:
                    log.warning("Redis failed, and will be tried again: %s", error)
                if self._ends():  # The remaining leases will lapse.
                    self._leases.stop_holding([*self._finished, *self._unstarted])
                    self._finished.clear()
                    self._unstarted.clear()
                else:
                    await self._runtime.sleep(jittered(OUTAGE_PAUSE))
                failing = True
        with self._lock:
            self._stopped, runners = True, list(self._runners)
        for runner in runners:
            runner.wake.set()
        for runner in runners:
            if runner.background is not None:
                await self._runtime.join(runner.background)

    def _ends(self) -> bool:
        return self._stopping or self._consumer.closed

    def _is_over(self) -> bool:
        with self._lock:
            is_busy = self._buffer or self._running or self._finished or self._unstarted
            return self._ends() and not is_busy

    async def _step(self) -> None:
        with self._lock:
            keep = (
                0 if self._ends() else self._owed if monotonic() >= self._expires_at else math.inf
            )
            while len(self._buffer) > keep:
                self._unstarted.append(self._buffer.pop())
            unstarted, finished = list(self._unstarted), self._finished[:KEYS_PER_CALL]
            free, limit = self._concurrency - self._running, 0
            if free and not (self._buffer or self._suspect or self._ends()):
                limit = min(free + self._ahead(free), KEYS_PER_CALL)
        if unstarted:
            await self._leases.end([item for item in unstarted if not item._ended], HAND_BACK)
            del self._unstarted[: len(unstarted)]
        items = []
        if limit or finished:
            items = await self._consumer.lease(
                limit, [i for i in finished if not i._ended], hold=True
            )
            del self._finished[: len(finished)]
        if items:
            with self._lock:
                self._buffer.extend(items)
                self._owed, self._expires_at = (
                    min(free, len(items)),
                    monotonic() + _LONGEST_IN_BUFFER,
                )
                self._suspect = items[0] if items[0]._lapses >= _SUSPECT_LAPSES else None
                self._wake_a_runner()
        if self._buffer or items:
            await self._wake.wait(_LONGEST_IN_BUFFER)
        elif self._finished or (self._ends() and not self._running):
            return
        elif not limit:
            await self._wake.wait()
        elif await self._consumer.wait(self._wake, math.inf) and self._ends():
            await self._consumer.marker.pass_on()

    def _ahead(self, free: int) -> int:
        handled, spent = self._handled, self._handling_time
        self._handled, self._handling_time = 0, 0.0
        at_this_pace = int(free * handled * _LOOK_AHEAD / (spent or 1e-9))
        return min(at_this_pace, 2 * handled, _MOST_AHEAD)

    async def _cancel_when_lost(self) -> None:
        """By itself, because the loop and the renewer may both be waiting for Redis."""
        leases, lost = self._leases, self._runtime.signal()
        leases.on_loss.add(lost)
        cancelled: set[Item] = set()
        try:
            while True:
                running = {r.item: r.background for r in self._runners if r.item and r.background}
                cancelled &= running.keys()
                for item in [item for item in running if item.lost and item not in cancelled]:
                    log.warning("the lease on %r is lost, so its handler is cancelled", item.key)
                    cancelled.add(item)
                    running[item].cancel()
                lapses = (i._deadline - leases.now() for i in running if not (i.lost or i._ended))
                await lost.wait(min([leases.lease_ms / 1000 / 3, *lapses]))
        finally:
            leases.on_loss.discard(lost)

    # The runners.

    def _wake_a_runner(self) -> None:
        """One at a time: if the handler does not wait for anything, the first will do it all."""
        if self._is_waking:
            return
        if self._idle:
            self._is_waking = True
            self._idle.pop().wake.set()
        elif len(self._runners) < self._concurrency:
            self._is_waking, runner = True, _Runner(self._runtime.signal())
            runner.background = self._runtime.spawn(lambda: self._work(runner), "distq-handler")
            self._runners.add(runner)

    async def _work(self, runner: _Runner) -> None:
        try:
            while not self._stopped:
                await self._empty_buffer(runner)
                await runner.wake.wait()
        except CancelledError:
            pass  # Another takes its place when one is needed.
        except BaseException as error:
            self._stop(error)
        finally:
            with self._lock:
                self._runners.discard(runner)
                self._idle = [other for other in self._idle if other is not runner]
                self._is_waking = False
                if self._buffer and not self._ends():
                    self._wake_a_runner()
            self._wake.set()

    async def _empty_buffer(self, runner: _Runner) -> None:
        buffer, lock, is_async = self._buffer, self._lock, self._runtime.is_async
        consumer, handler, now = self._consumer, self._handler, monotonic()
        has_worked, task = False, current_task() if is_async else None
        with lock:
            self._is_waking = False
        while True:
            with lock:
                is_due = buffer and (self._owed > 0 or now < self._expires_at)
                if not is_due or self._stopping or consumer.closed:
                    self._idle.append(runner)
                    break
                item = runner.item = buffer.popleft()
                self._owed -= self._owed > 0
                self._running += 1
                if buffer and not self._is_waking:
                    self._wake_a_runner()
                elif not buffer and self._running < self._concurrency:
                    self._wake.set()
            has_worked, began, outcome = True, now, self._unstarted
            try:
                if not item.lost:
                    result = handler(item)
                    if is_async and inspect.isawaitable(result):
                        await result
                    elif is_async or (result is not None and inspect.isawaitable(result)):
                        self._refuse_handler(result)
                        continue
                    outcome = self._finished
            except (Exception, CancelledError) as error:
                if task is not None and task.cancelling():
                    raise CancelledError from error
                log.error("the handler failed on %r", item.key, exc_info=error)
                runner.item = None
                await self._retry(item)
                outcome = []
            finally:
                now = monotonic()
                with lock:
                    outcome.append(item)
                    runner.item, self._suspect = (
                        None,
                        None if self._suspect is item else self._suspect,
                    )
                    self._running -= 1
                    self._handled += 1
                    self._handling_time += now - began
            if task is not None and task.cancelling():
                raise CancelledError  # The handler has swallowed it.
        if has_worked or buffer:
            self._wake.set()

    def _refuse_handler(self, result: object) -> None:
        if inspect.iscoroutine(result):
            result.close()
        if self._runtime.is_async:
            self._stop(TypeError("the handler must be a coroutine function, made with `async def`"))
        else:
            self._stop(TypeError("for a handler that is a coroutine function, use distq.asyncio"))

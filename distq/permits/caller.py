"""One process's permits on one partition, and the background routine that looks after them."""

from __future__ import annotations

import asyncio
import logging
import math
import os
import secrets
import threading
import time
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count
from queue import SimpleQueue
from typing import Any

import msgspec

from distq.bridges.registry import open_partition
from distq.errors import DistqError
from distq.model.quantity import UNIT, Amounts
from distq.model.rate import RATE
from distq.permits.requests import Collect, GiveUp, Release, Settle
from distq.permits.stand_in import StandIn
from distq.redis.keyspace import Keyspace, Reply
from distq.redis.notifier import Notifier
from distq.redis.outage import FAILURES, OUTAGE_PAUSE, jittered
from distq.redis.request import KEYS_PER_CALL, Request
from distq.redis.runtime import Background, Runtime
from distq.store.names import Remembered

log = logging.getLogger("distq")

_HEARTBEAT, _LINGER, _LOOK_AGAIN = 1.0, 2.0, 0.1
_THREADS_AT_ONCE = 8


async def _ignore(reply: Reply) -> None:
    """With this, a call that is cancelled is still seen through."""


class Grant(msgspec.Struct, gc=False):
    """See ``lua/lib/grants.lua``."""

    key: str
    at: int
    accounts: list[str] = []
    devices: dict[str, list[str]] = {}
    is_held: bool = False
    requests: dict[str, str] = {}

    @property
    def estimate(self) -> Amounts:
        return {name: int(amount) for name, amount in self.requests.items()}


class Ticket:
    """One permit, from its request to its release. Its times are by the monotonic clock."""

    def __init__(self, key: str, lease: float, runtime: Runtime) -> None:
        self.key, self.lease = key, lease
        self.labels: dict[str, str] | None = None
        self.signal = runtime.signal()
        self.grant: Grant | None = None
        self.is_stored = self.by_cycle = self.is_lost = False
        self.misses = 0
        """How many heartbeats in a row have not found it among the waiters."""
        self.renewed_at = 0.0

    @property
    def is_dropped(self) -> bool:
        """One miss may only mean that another call was claiming it."""
        return self.misses > 1


class Caller:
    def __init__(self, space: Keyspace) -> None:
        self.space, self.name, self.memory = space, secrets.token_hex(8), Remembered()
        self.numbers, self.pid = count(1), os.getpid()
        self.loop = asyncio.get_running_loop() if space.runtime.is_async else None
        self._bell = Notifier(space, f"bell:{self.name}", polls=False)
        self._stand_in = StandIn(space)
        self._lock, self._signal = threading.Lock(), space.runtime.signal()
        self._waiting: dict[str, Ticket] = {}
        self._held: dict[str, Ticket] = {}
        self._background: Background | None = None
        self._collect_at = self._renew_at = self._wakes_at = math.inf
        self._heartbeat_at = 0.0
        self._is_listening = self._wants_bell = self._is_failing = False
        self._turns: SimpleQueue[None] = SimpleQueue()
        for _ in range(_THREADS_AT_ONCE):
            self._turns.put(None)

    @classmethod
    def of(cls, client: Any, partition: str, runtime: Runtime) -> Caller:
        """The client keeps its callers, so they go when it does."""
        known: dict[str, Caller] = vars(client).setdefault("_distq_callers", {})
        caller = known.get(partition) if isinstance(partition, str) else None
        if caller is None or caller.space.runtime is not runtime or not caller._is_usable():
            caller = known[partition] = cls(open_partition(client, partition, runtime=runtime))
        return caller

    def _is_usable(self) -> bool:
        return self.pid == os.getpid() and (
            not self.loop or self.loop is asyncio.get_running_loop()
        )

    async def call(
        self, request: Request, if_cancelled: Callable[[Reply], Awaitable[object]] = _ignore
    ) -> Any:
        """Threads take turns, so that a thousand do not open a connection each."""
        if self.loop:  # Its transport sees to that.
            return (await self.space.call(request, if_cancelled=if_cancelled)).data
        self._turns.get()
        try:
            return (await self.space.call(request)).data
        finally:
            self._turns.put(None)

    def expect(self, ticket: Ticket) -> None:
        """Call this before the request is sent, as its grant may come before its reply."""
        with self._lock:
            self._waiting[ticket.key] = ticket

    def note_waiting(self, ticket: Ticket, reply: dict[str, Any]) -> None:
        with self._lock:
            ticket.is_stored, ticket.by_cycle, ticket.misses = True, "by_cycle" in reply, 0
            self._collect_at = min(self._collect_at, time.monotonic() + _HEARTBEAT)
            self._wants_bell = True
            self._keep_up()
        if ticket.by_cycle and not reply["has_leader"]:
            self._stand_in.keep_going()

    def stop_waiting(self, ticket: Ticket) -> Grant | None:
        with self._lock:
            self._waiting.pop(ticket.key, None)
            return ticket.grant

    def take_grant(self, grant: Grant, sent_at: float) -> bool:
        """Returns False if nobody wants it any more."""
        with self._lock:
            if (ticket := self._waiting.pop(grant.key, None)) is None:
                return grant.key in self._held
            ticket.grant, ticket.renewed_at = grant, sent_at
            if grant.is_held:
                self._held[grant.key] = ticket
                self._renew_at = min(self._renew_at, sent_at + ticket.lease / 3)
                self._keep_up()
        ticket.signal.set()
        return True

    async def give_up(self, key: str, grant: Grant | None) -> Any:
        """Take a permit out of the line or, if it has been granted, give back all that it took."""
        with self._lock:
            self._held.pop(key, None)
        request = GiveUp(key)
        if grant and grant.accounts:
            spent = grant.estimate | {RATE: UNIT}
            request.refund = Settle(grant.accounts, grant.at, spent, dict.fromkeys(spent, 0))
        return await self.call(request)

    async def release(self, ticket: Ticket) -> None:
        """A failure here must not hide how the permit's block ended. The lease will lapse."""
        with self._lock:
            if self._held.pop(ticket.key, None) is None or self.pid != os.getpid():
                return
        try:
            if self._waiting:  # The next holder may be in this process, and is then spared a call.
                request, sent_at = Collect(self.name, ended=ticket.key), time.monotonic()
                await self._take_news(
                    await self.call(request, self._seen_through(sent_at)), sent_at
                )
            else:
                await self.call(Release(ticket.key))
        except (*FAILURES, DistqError) as error:
            log.warning("could not release %s: %s", ticket.key, error)

    def _keep_up(self) -> None:
        """Have the routine run, and wake it if its plan no longer does. Hold the lock."""
        if self._background is None or self._background.done():
            self._background = self.space.runtime.spawn(self._run, "distq-permits")
        elif self._wants_bell > self._is_listening or self._next_due() < self._wakes_at:
            self._signal.set()

    def _next_due(self) -> float:
        return min(self._collect_at, self._renew_at)

    async def _run(self) -> None:
        idle_since = math.inf
        while True:
            now = time.monotonic()
            with self._lock:
                idle_since = math.inf if self._waiting or self._held else min(idle_since, now)
                if now >= idle_since + _LINGER:
                    self._background = None
                    break
                self._wakes_at = min(self._next_due(), now + _LINGER)
                self._is_listening = self._wants_bell
            is_rung = False
            if self._is_listening:
                is_rung = await self._bell.wait(self._signal, self._wakes_at - now)
            else:
                await self._signal.wait(self._wakes_at - now)
            if request := self._next_request(is_rung):
                await self._collect(request)
        await self._bell.release()

    def _next_request(self, is_rung: bool) -> Collect | None:
        now, request = time.monotonic(), Collect(self.name)
        with self._lock:
            if is_due := now >= self._collect_at:
                self._collect_at = now + _HEARTBEAT if self._waiting else math.inf
            if now >= self._renew_at:
                # Those that will soon be due go too, so that many holders need few calls.
                due = [t for t in self._held.values() if now >= t.renewed_at + t.lease / 4]
                request.renewed = [ticket.key for ticket in due[:KEYS_PER_CALL]]
                self._plan_renewals()
            if is_due:
                self._wants_bell = bool(self._waiting) or any(
                    t.by_cycle for t in self._held.values()
                )
        return request if is_rung or is_due or request.renewed else None

    def _plan_renewals(self) -> None:
        times = (ticket.renewed_at + ticket.lease / 3 for ticket in self._held.values())
        self._renew_at = min(times, default=math.inf)

    async def _collect(self, request: Collect) -> None:
        sent_at, stored = time.monotonic(), list[Ticket]()
        if sent_at >= self._heartbeat_at:
            self._heartbeat_at = sent_at + _HEARTBEAT / 2
            with self._lock:
                stored = [ticket for ticket in self._waiting.values() if ticket.is_stored]
        request.expected = len(stored)
        try:
            reply = (await self.space.call(request, if_cancelled=self._seen_through(sent_at))).data
        except (*FAILURES, DistqError) as error:
            if not self._is_failing:
                log.warning("Redis failed, and permits will try it again: %s", error)
            self._is_failing = True
            if isinstance(error, DistqError):  # Each waiter then asks again, and is told why.
                self._note_missing(stored * 2, ())
            await self.space.runtime.sleep(jittered(OUTAGE_PAUSE / 5))
            return
        self._is_failing = False
        with self._lock:
            for ticket in filter(None, map(self._held.get, request.renewed)):
                ticket.is_lost |= time.monotonic() >= ticket.renewed_at + ticket.lease
                ticket.renewed_at = sent_at
            for key in reply.get("lost", ()):
                if lapsed := self._held.pop(key, None):
                    lapsed.is_lost = True
            if request.renewed:
                self._plan_renewals()
        await self._take_news(reply, sent_at)
        self._note_missing(stored, reply.get("waiting"))
        if not reply["has_leader"] and (reply["needs_upkeep"] or any(t.by_cycle for t in stored)):
            self._stand_in.keep_going()

    async def _take_news(self, reply: dict[str, Any], sent_at: float) -> None:
        grants = msgspec.convert(reply.get("grants", ()), list[Grant])
        unwanted = [grant for grant in grants if not self.take_grant(grant, sent_at)]
        with self._lock:
            for ticket in filter(None, map(self._held.get, reply.get("stopping", ()))):
                ticket.is_lost = True
            if "sleep" in reply:
                self._collect_at = min(self._collect_at, time.monotonic() + reply["sleep"] / 1000)
                self._keep_up()
        for warning in reply.get("warnings", ()):
            log.warning("%s", warning)
        if unwanted:
            await self.space.runtime.clean_up(partial(self._return_all, unwanted))

    async def _return_all(self, grants: list[Grant]) -> None:
        for grant in grants:
            try:
                await self.give_up(grant.key, grant)
            except (*FAILURES, DistqError) as error:
                log.warning("could not give back %s: %s", grant.key, error)

    def _seen_through(self, sent_at: float) -> Callable[[Reply], Awaitable[object]]:
        return lambda reply: self._take_news(reply.data, sent_at)

    def _note_missing(self, stored: list[Ticket], waiting: Any) -> None:
        """``waiting`` has the keys that Redis has, or is None if it has all that were expected."""
        there = None if waiting is None else set(waiting)
        for ticket in stored:
            ticket.misses = 0 if there is None or ticket.key in there else ticket.misses + 1
            if ticket.is_dropped:
                ticket.signal.set()
            elif ticket.misses and ticket.grant is None:
                with self._lock:
                    self._collect_at = self._heartbeat_at = time.monotonic() + _LOOK_AGAIN

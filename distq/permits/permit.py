"""A permit as its holder sees it, in either runtime, and the blocking ``distq.permit``."""

from __future__ import annotations

import asyncio
import inspect
import logging
import math
import threading
import time
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, Generic, ParamSpec, TypeVar

from distq import errors
from distq.clock import Duration, millis
from distq.errors import InputError
from distq.model.labels import Labels
from distq.model.quantity import parse_cost
from distq.permits import requests
from distq.permits.caller import Caller, Ticket
from distq.permits.current import entered
from distq.permits.taking import Order, order_of, take
from distq.redis.outage import FAILURES
from distq.redis.runtime import BLOCKING, Runtime, complete
from distq.redis.transport import Client
from distq.store.partition import DEFAULT_PARTITION

log = logging.getLogger("distq")

P = ParamSpec("P")
T = TypeVar("T")
H = TypeVar("H", bound="Permit")

Cost = Mapping[str, str | float]


class Permit:
    """What ``with distq.permit(...)`` gives."""

    def __init__(self, caller: Caller, ticket: Ticket) -> None:
        assert ticket.grant is not None
        self._caller, self._ticket, self._grant = caller, ticket, ticket.grant
        self._holder, self._is_settled = _here(caller.space.runtime), False
        self.is_open = True
        self.key = ticket.key
        """Its name in ``distq status`` and ``distq explain``."""
        self.devices = self._grant.devices
        """Its own devices by resource, such as {"nvidia.com/gpu": ["1"]}."""

    @property
    def lost(self) -> bool:
        """Whether its lease has lapsed, or it has been preempted or deleted. If so, stop."""
        ticket = self._ticket
        if self.is_open and self._grant.is_held:
            ticket.is_lost |= time.monotonic() >= ticket.renewed_at + ticket.lease
        return ticket.is_lost

    def settle_blocking(self, cost: Cost) -> None:
        if self._caller.loop:
            raise TypeError("this is inside an asyncio permit, for which use distq.asyncio.settle")
        complete(self._settle(cost))

    async def _settle(self, cost: Cost) -> None:
        amounts, grant = parse_cost(cost), self._grant
        self._caller.memory.names.check_cost(self.key, amounts)
        if self._is_settled:
            raise InputError(f"{self.key} has been settled already")
        self._is_settled = True
        arguments = grant.accounts, grant.at, grant.estimate, amounts, self.key, self._ticket.labels
        await self._caller.call(requests.Settle(*arguments))

    async def _back_off(self, seconds: Duration, throttle: str | None) -> None:
        if not await self._close(errors.BackOff(seconds, throttle=throttle)):
            what = f"the throttle {throttle!r}" if throttle else "any rate: name a throttle"
            raise InputError(f"nothing has backed off, as {self.key} is not under {what}")

    async def _close(self, reason: errors.BackOff) -> bool:
        request = requests.BackOff(self._grant.accounts, millis(reason.seconds), reason.throttle)
        return bool((await self._caller.call(request))["has_closed"])

    async def _leave(self, error: BaseException | None) -> None:
        self._ticket.is_lost, self.is_open = self.lost, False
        entered.set(tuple(each for each in entered.get() if each.is_open))
        try:
            # The throttle closes first, or the room would go to the next waiter.
            if isinstance(error, errors.BackOff) and not error.has_closed:
                error.has_closed = await self._close(error)
        except FAILURES as failure:
            log.warning("could not back off: %s", failure)
        finally:
            await self._caller.release(self._ticket)


class BlockingPermit(Permit):
    __doc__ = Permit.__doc__

    def settle(self, cost: Cost) -> None:
        """Replace what it has requested with its true cost, such as {"tokens": 1234}, once."""
        complete(self._settle(cost))

    def back_off(self, seconds: Duration, throttle: str | None = None) -> None:
        """Let nothing start under that throttle, or under any of its rates, for so long."""
        complete(self._back_off(seconds, throttle))


class Permits(Generic[H]):
    """Any number of threads or tasks may enter it at once, and each has a permit of its own."""

    def __init__(self, order: Order, runtime: Runtime, kind: type[H]) -> None:
        self._order, self._runtime, self._kind = order, runtime, kind
        self._open: list[H] = []

    async def _enter(self) -> H:
        caller = Caller.of(self._order.client, self._order.partition, self._runtime)
        permit = self._kind(caller, await take(caller, self._order, self._warn_if_nested))
        self._open.append(permit)
        entered.set((*(each for each in entered.get() if each.is_open), permit))
        return permit

    async def _exit(self, error: BaseException | None) -> None:
        # A framework may enter in one context, and leave in another.
        own = (each for each in reversed(entered.get()) if each in self._open)
        permit = next(own, None) or self._open[-1]
        self._open.remove(permit)
        await permit._leave(error)

    def _warn_if_nested(self) -> None:
        here = _here(self._runtime)
        for outer in entered.get() if self._order.timeout == math.inf else ():
            if outer.is_open and outer._grant.is_held and outer._holder == here:
                log.warning(
                    "a permit waits inside %s, for ever if it needs that one's room", outer.key
                )


class BlockingPermits(Permits[BlockingPermit]):
    def __enter__(self) -> BlockingPermit:
        return complete(self._enter())

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        complete(self._exit(error))

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        if inspect.iscoroutinefunction(function):
            raise TypeError("this is a coroutine function, for which use distq.asyncio.permit")
        check_not_generator(function)

        @wraps(function)
        def with_permit(*args: P.args, **kwargs: P.kwargs) -> T:
            with self:
                return function(*args, **kwargs)

        return with_permit


def permit(
    client: Client,
    labels: Labels | None = None,
    requests: Cost | None = None,
    priority: int = 0,
    share: str | None = None,
    timeout: Duration | None = None,
    lease: Duration = 30,
    namespace: str = "default",
    partition: str = DEFAULT_PARTITION,
    *,
    pool: str | None = None,
    preemptible: bool = True,
) -> BlockingPermits:
    """Wait for room under the limits that select these labels. Use it in ``with``, or to decorate.

    After ``timeout`` it raises Throttled. If this process dies, its room comes back within
    ``lease``. With ``pool`` it takes room and devices there, as it does on the only pool that has
    the devices it requests. In a ``share`` it is told by ``lost`` if it is preempted.
    """
    arguments = labels, requests, priority, share, timeout, lease, namespace, partition
    return BlockingPermits(
        order_of(client, *arguments, pool, preemptible), BLOCKING, BlockingPermit
    )


def check_not_generator(function: Callable[..., Any]) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("a generator would run after its permit has ended: use `with` inside it")


def _here(runtime: Runtime) -> object:
    return asyncio.current_task() if runtime.is_async else threading.get_ident()

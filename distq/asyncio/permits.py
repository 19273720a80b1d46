"""Permits for asyncio. Their steps are those of ``distq.permits``, in the other runtime."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from distq.asyncio.runtime import ASYNCIO
from distq.clock import Duration
from distq.model.labels import Labels
from distq.permits import current
from distq.permits.permit import Cost, Permit, Permits, check_not_generator
from distq.permits.taking import order_of
from distq.redis.transport import AsyncClient, Client
from distq.store.partition import DEFAULT_PARTITION

P = ParamSpec("P")
T = TypeVar("T")


class AsyncPermit(Permit):
    """What ``async with distq.asyncio.permit(...)`` gives."""

    async def settle(self, cost: Cost) -> None:
        """Replace what it has requested with its true cost, such as {"tokens": 1234}, once."""
        await self._settle(cost)

    async def back_off(self, seconds: Duration, throttle: str | None = None) -> None:
        """Let nothing start under that throttle, or under any of its rates, for so long."""
        await self._back_off(seconds, throttle)


class AsyncPermits(Permits[AsyncPermit]):
    async def __aenter__(self) -> AsyncPermit:
        return await self._enter()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._exit(error)

    def __call__(self, function: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
        check_not_generator(function)
        if not inspect.iscoroutinefunction(function):
            raise TypeError("this is no coroutine function, so use distq.permit")

        @wraps(function)
        async def with_permit(*args: P.args, **kwargs: P.kwargs) -> T:
            async with self:
                return await function(*args, **kwargs)

        return with_permit


def permit(
    client: AsyncClient,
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
) -> AsyncPermits:
    """As ``distq.permit``, for ``async with``. A cancellation leaves nothing behind."""
    if isinstance(client, Client):
        raise TypeError("this is a blocking Redis client, for which use distq.permit")
    arguments = labels, requests, priority, share, timeout, lease, namespace, partition
    return AsyncPermits(order_of(client, *arguments, pool, preemptible), ASYNCIO, AsyncPermit)


async def settle(cost: Cost) -> None:
    """As ``distq.settle``."""
    if isinstance(innermost := current.innermost(), AsyncPermit):
        await innermost.settle(cost)
    else:
        await asyncio.to_thread(current.settle, cost)

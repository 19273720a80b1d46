"""The calls on a partition.

They read and check manifests, which would hold up the event loop, and RQ's own code blocks. So
they run in a thread, with a blocking twin of the client. One that is cancelled may still finish.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import distq
from distq.redis.transport import AsyncClient, Client
from distq.redis.twins import blocking_twin

if TYPE_CHECKING:
    from rq.job import Job

    from distq.manifests.parsing import Objects


async def apply(client: AsyncClient, objects: Objects, **options: Any) -> dict[str, str]:
    """As ``distq.apply``."""
    return await _in_thread("apply", client, objects, **options)  # type: ignore[no-any-return]


async def delete(
    client: AsyncClient, keys: str | Iterable[str] | None = None, **options: Any
) -> list[str]:
    """As ``distq.delete``."""
    return await _in_thread("delete", client, keys, **options)  # type: ignore[no-any-return]


async def pause(client: AsyncClient, selector: Any, **options: Any) -> bool:
    """As ``distq.pause``."""
    return await _in_thread("pause", client, selector, **options)  # type: ignore[no-any-return]


async def resume(client: AsyncClient, selector: Any, **options: Any) -> bool:
    """As ``distq.resume``."""
    return await _in_thread("resume", client, selector, **options)  # type: ignore[no-any-return]


async def status(client: AsyncClient, **options: Any) -> distq.Report:
    """As ``distq.status``."""
    return await _in_thread("status", client, **options)  # type: ignore[no-any-return]


async def submit(
    client: AsyncClient,
    func: Callable[..., Any] | str,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> Job:
    """As ``distq.submit``. The job is RQ's, so its own methods block."""
    return await _in_thread("submit", client, func, args, kwargs, **options)  # type: ignore[no-any-return]


async def submit_many(
    client: AsyncClient, jobs: Iterable[Mapping[str, Any]], **options: Any
) -> list[Job]:
    """As ``distq.submit_many``."""
    return await _in_thread("submit_many", client, jobs, **options)  # type: ignore[no-any-return]


def _in_thread(
    name: str, client: AsyncClient, /, *args: Any, **kwargs: Any
) -> Coroutine[Any, Any, Any]:
    if isinstance(client, Client):
        raise TypeError(f"this is a blocking Redis client, for which use distq.{name}")
    # Even the import, which takes a moment, is left to the thread.
    return asyncio.to_thread(lambda: getattr(distq, name)(blocking_twin(client), *args, **kwargs))

"""A task queue for asyncio, on jobs that do nothing, and keeping no results.

Prints {"add": {setting: rate}, "consume": {setting: rate}}.
"""

from __future__ import annotations

import asyncio
import json
import logging
import os
import sys
from collections.abc import Awaitable, Callable
from datetime import timedelta
from time import perf_counter
from typing import Any

import redis
import uvloop

Start = Callable[[], Awaitable[Any]]
"""Runs the worker."""

PEER = sys.argv[1]
# The quickest gets more, or its start would be much of its time.
KEYS = [f"key-{n}" for n in range(20_000 if PEER == "chasquimq" else 3000)]
BULK = 50

seen: list[str] = []
finished = asyncio.Event()


async def note(key: str) -> None:
    seen.append(key)
    if len(seen) == len(KEYS):
        finished.set()


async def with_context(context: object, key: str) -> None:
    await note(key)


async def each(add: Callable[[str], Awaitable[Any]]) -> None:
    """For a queue that has no bulk form."""
    for first in range(0, len(KEYS), BULK):
        await asyncio.gather(*map(add, KEYS[first : first + BULK]))


async def ardiq(url: str, concurrency: int) -> tuple[Start, Start]:
    from ardiq import Ardiq

    app = Ardiq(url, concurrency=concurrency, result_ttl_ms=0)
    task = app.task(note)
    return lambda: app.enqueue_many([task.prepare(key) for key in KEYS]), app.run


async def streaq(url: str, concurrency: int) -> tuple[Start, Start]:
    from streaq import Worker

    worker = Worker(url, concurrency=concurrency, handle_signals=False)
    task = worker.task(ttl=0, silent=True)(note)

    async def add() -> None:
        async with worker:
            await worker.enqueue_many([task.enqueue(key) for key in KEYS])

    return add, worker.run_async


async def saq(url: str, concurrency: int) -> tuple[Start, Start]:
    from saq import Queue, Worker

    queue = Queue.from_url(f"{url}?max_connections=1000")
    worker = Worker(queue, [("note", with_context)], concurrency=concurrency)
    return lambda: each(
        lambda key: queue.enqueue("note", key=key, ttl=-1, kwargs={"key": key})
    ), worker.start


async def taskiq(url: str, concurrency: int) -> tuple[Start, Start]:
    from taskiq.receiver import Receiver
    from taskiq_redis import RedisStreamBroker

    broker = RedisStreamBroker(url, max_connection_pool_size=1000)  # Its lists acknowledge nothing.
    task = broker.register_task(note, "note")
    await broker.startup()
    receiver = Receiver(
        broker, validate_params=False, max_async_tasks=concurrency, run_startup=False
    )
    return lambda: each(task.kiq), lambda: receiver.listen(asyncio.Event())


async def arq(url: str, concurrency: int) -> tuple[Start, Start]:
    from arq import ArqRedis, Worker, func

    pool = ArqRedis.from_url(url, max_connections=1000)
    options = {"max_jobs": concurrency, "keep_result": 0, "poll_delay": 0, "handle_signals": False}
    worker = Worker([func(with_context, name="note")], redis_pool=pool, **options)
    return lambda: each(lambda key: pool.enqueue_job("note", key)), worker.main


async def chasquimq(url: str, concurrency: int) -> tuple[Start, Start]:
    from chasquimq import Queue, Worker

    queue = Queue("q", redis_url=url)
    off = dict.fromkeys(["events_enabled", "delayed_enabled", "run_scheduler"], False)
    worker = Worker(
        "q",
        lambda job: note(job.data),
        redis_url=url,
        concurrency=concurrency,
        read_count=max(concurrency, 256),
        **off,
    )

    async def add() -> None:
        for first in range(0, len(KEYS), 1000):
            await queue.add_bulk([{"name": "", "data": key} for key in KEYS[first : first + 1000]])

    return add, worker.run


async def pydocket(url: str, concurrency: int) -> tuple[Start, Start]:
    from docket import Docket, Worker

    url = f"{url}?max_connections=2000"
    docket = await Docket(url=url, execution_ttl=timedelta(0)).__aenter__()
    docket.register(note)
    # It sleeps this long whenever all its handlers are busy: by default, a quarter of a second.
    options = {"concurrency": concurrency, "minimum_check_interval": timedelta(milliseconds=1)}
    worker = await Worker(docket, schedule_automatic_tasks=False, **options).__aenter__()
    return lambda: docket.add_many([docket.call(note)(key) for key in KEYS]), worker.run_forever


async def measure(url: str, concurrency: int) -> tuple[float, float]:
    peers = {each.__name__: each for each in (ardiq, streaq, saq, taskiq, arq, chasquimq, pydocket)}
    add, work = await peers[PEER](url, concurrency)
    start = perf_counter()
    await add()
    added = perf_counter()
    working = asyncio.ensure_future(work())
    await asyncio.wait(
        [working, asyncio.ensure_future(finished.wait())], return_when="FIRST_COMPLETED"
    )
    assert sorted(seen) == sorted(KEYS), working.exception()
    return len(KEYS) / (added - start), len(KEYS) / (perf_counter() - added)


def in_child(url: str, concurrency: int) -> list[float]:
    """Some of them cannot be started twice in one process, or stopped quickly."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        loop = uvloop.new_event_loop()
        os.write(writing, json.dumps(loop.run_until_complete(measure(url, concurrency))).encode())
        os._exit(0)
    os.close(writing)
    os.waitpid(child, 0)
    redis.Redis.from_url(url).flushall()
    return list(json.loads(os.read(reading, 100)))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    rates = {concurrency: in_child(sys.argv[2], concurrency) for concurrency in (10, 100, 500)}
    add = max(added for added, _ in rates.values())
    print(json.dumps({"add": {BULK: add}, "consume": {n: rate for n, (_, rate) in rates.items()}}))

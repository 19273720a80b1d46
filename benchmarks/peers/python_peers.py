"""RQ, Dramatiq or BullMQ for Python, on jobs that do nothing, and keeping no results.

Prints {"add": {setting: rate}, "consume": {setting: rate}}.
"""

from __future__ import annotations

import asyncio
import json
import sys
import threading
from time import perf_counter
from typing import Any

import redis

Rates = dict[str, dict[int, float]]

seen: list[str] = []


def note(key: str) -> None:
    seen.append(key)


def rate(keys: list[str], start: float) -> float:
    return len(keys) / (perf_counter() - start)


def check(keys: list[str]) -> None:
    assert sorted(seen) == sorted(keys), "not every job ran exactly once"
    seen.clear()


def run_rq(url: str) -> Rates:
    from rq import Queue, SimpleWorker

    queue, keys = Queue("q", redis.Redis.from_url(url)), [f"key-{n}" for n in range(1000)]
    start = perf_counter()
    queue.enqueue_many([Queue.prepare_data("__main__.note", (k,), result_ttl=0) for k in keys])
    add = rate(keys, start)
    worker: Any = SimpleWorker([queue], connection=queue.connection)  # It does not fork.
    worker.subscribe = lambda: None  # Stopping its listener would be timed too.
    start = perf_counter()
    worker.work(burst=True, logging_level="ERROR")
    consume = rate(keys, start)
    check(keys)
    return {"add": {len(keys): add}, "consume": {1: consume}}


def run_dramatiq(url: str) -> Rates:
    import dramatiq
    from dramatiq.brokers.redis import RedisBroker

    broker, keys = RedisBroker(url=url, middleware=[]), [f"key-{n}" for n in range(4000)]
    finished = threading.Event()

    def act(key: str) -> None:
        note(key)
        if len(seen) == len(keys):
            finished.set()

    actor = dramatiq.actor(act, broker=broker)
    rates: Rates = {"add": {}, "consume": {}}
    for threads in (1, 8, 32):
        start = perf_counter()
        for key in keys:  # It has no bulk form.
            actor.send(key)
        rates["add"][1] = rate(keys, start)
        broker.middleware.clear()  # The worker before has left its own.
        worker = dramatiq.Worker(broker, worker_threads=threads, worker_timeout=100)
        worker.queue_prefetch = 1000  # With its default, it sleeps whenever its buffer is full.
        finished.clear()
        start = perf_counter()
        worker.start()
        finished.wait()
        rates["consume"][threads] = rate(keys, start)
        worker.stop()
        check(keys)
    return rates


def run_bullmq(url: str) -> Rates:
    import uvloop

    rates: Rates = {"add": {}, "consume": {}}
    for bulk, concurrency in ((100, 1), (500, 10), (1000, 50)):
        rates["add"][bulk], rates["consume"][concurrency] = uvloop.run(
            bullmq_round(url, bulk, concurrency)
        )
    return rates


async def bullmq_round(url: str, bulk: int, concurrency: int) -> tuple[float, float]:
    from bullmq import Queue, Worker

    queue, keys = Queue("q", {"connection": url}), [f"key-{n}" for n in range(3000)]
    jobs = [{"name": key, "data": {}, "opts": {"removeOnComplete": True}} for key in keys]
    start = perf_counter()
    for first in range(0, len(jobs), bulk):
        await queue.addBulk(jobs[first : first + bulk])
    add, finished = rate(keys, start), asyncio.Event()

    async def process(job: Any, token: str) -> None:
        note(job.name)
        if len(seen) == len(keys):
            finished.set()

    start = perf_counter()
    worker = Worker("q", process, {"connection": url, "concurrency": concurrency})
    await finished.wait()
    consume = rate(keys, start)
    await worker.close()
    await queue.close()
    check(keys)
    return add, consume


if __name__ == "__main__":
    peers = {"rq": run_rq, "dramatiq": run_dramatiq, "bullmq": run_bullmq}
    print(json.dumps(peers[sys.argv[1]](sys.argv[2])))

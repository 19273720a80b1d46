"""Celery with and without distq, in turns: tasks a second, and the wait behind a backlog."""

from __future__ import annotations

import argparse
import os
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import redis
from celery import Celery
from local_rabbitmq import RabbitMq
from local_redis import local_redis, wait_until

import distq
import distq.celery
from benchmarks.measure import empty, require, running, spread

_AT_ONCE, _RETRY_AFTER = 2, 1
"""Each customer's limit, and the countdown of a task that finds it reached."""


def make_app(way: str, url: str, broker: str) -> Celery:
    app, client = Celery("bench", broker=broker), redis.Redis.from_url(url)
    if way not in ("plain", "retry"):
        distq.celery.install(app, url)

    def work(task: Any, customer: str, seconds: float) -> None:
        if way == "retry" and client.incr(f"running:{customer}") > _AT_ONCE:
            client.decr(f"running:{customer}")
            raise task.retry(countdown=_RETRY_AFTER, max_retries=None)
        began = time.time()
        time.sleep(seconds)
        if way == "retry":
            client.decr(f"running:{customer}")
        client.rpush(f"started:{customer}", began)

    app.task(work, name="work", bind=True, shared=False)
    return app


if settings := os.environ.get("BENCH_CELERY"):
    app = make_app(*settings.split())


@contextmanager
def worker_for(way: str, url: str, broker: str, concurrency: int) -> Iterator[tuple[Any, Any]]:
    """Yields a client and the task, once the worker has run one."""
    client = redis.Redis.from_url(url, socket_timeout=None)
    task = make_app(way, url, broker).tasks["work"]
    empty(client)
    task.app.control.purge()
    if way == "distq":
        distq.apply(client, [distq.throttle("each", per="customer", count=10_000)])
    command = "celery", "-A", "benchmarks.celery", "worker", "-c", str(concurrency)
    environment = os.environ | {"BENCH_CELERY": f"{way} {url} {broker}"}
    with running(*command, "--without-mingle", "--without-gossip", env=environment):
        task.delay("first", 0)
        require(client.blpop(["started:first"], 60), "the worker runs a task")
        yield client, task


def send(task: Any, customer: str, seconds: float, count: int) -> None:
    with distq.labels(customer=customer):
        for _ in range(count):
            task.delay(customer, seconds)


def throughput(way: str, url: str, broker: str, args: argparse.Namespace, seconds: float) -> float:
    """From the first call to the last start, while the worker runs."""
    count = min(args.tasks, int(4 * args.concurrency / (seconds or 1e-9)))
    with worker_for(way, url, broker, args.concurrency) as (client, task):
        began = time.time()
        send(task, "acme", seconds, count)
        wait_until(lambda: client.llen("started:acme") >= count, "all have run", 600)
        starts = list(map(float, client.lrange("started:acme", 0, -1)))
    require(len(starts) == count, "each task runs once")
    return float(count / (max(starts) + seconds - began))


def wait_behind(way: str, url: str, broker: str, args: argparse.Namespace) -> tuple[float, int]:
    """The seconds until another customer's task starts, and how many started meanwhile."""
    with worker_for(way, url, broker, args.concurrency) as (client, task):
        if way == "distq":
            limit = distq.throttle("each", per="customer", count=args.concurrency)
            distq.apply(client, [limit], settings=distq.Settings(fair_by="customer"))
        send(task, "acme", 0.02, args.backlog)
        send(task, "zeta", 0, 1)
        began = time.time()
        _, start = client.blpop(["started:zeta"], 900)
        others = map(float, client.lrange("started:acme", 0, -1))
        return float(start) - began, sum(began < at < float(start) for at in others)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--broker", choices=["redis", "rabbitmq"], default="redis")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--tasks", type=int, default=4000)
    parser.add_argument("--seconds", type=float, nargs="*", default=[0, 0.01, 0.1])
    parser.add_argument("--backlog", type=int, default=20_000, help="0 leaves that part out")
    parser.add_argument("--concurrency", type=int, default=4)
    args = parser.parse_args()
    with ExitStack() as stack:
        url = broker = stack.enter_context(local_redis())
        if args.broker == "rabbitmq":
            broker = stack.enter_context(RabbitMq()).url
        for seconds in args.seconds:
            rates: dict[str, list[float]] = {"plain": [], "distq": [], "unselected": []}
            for _ in range(args.runs):
                for way, found in rates.items():
                    found.append(throughput(way, url, broker, args, seconds))
            for way, found in rates.items():
                ratios = (own / plain for own, plain in zip(found, rates["plain"], strict=True))
                share = statistics.median(ratios)
                print(f"Tasks of {seconds} s, {way}: {spread(found)} a second, {share:.0%}")
        for way in ("distq", "plain", "retry") if args.backlog else ():
            waited, passed = wait_behind(way, url, broker, args)
            print(f"Behind {args.backlog:,}, {way}: {waited:.3f} s, and {passed:,} starts")


if __name__ == "__main__":
    main()

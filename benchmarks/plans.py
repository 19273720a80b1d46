"""What tenants' own limits add to a hand-over, and what a pause costs the other tenants.

The jobs and the throttles are those of the benchmark `tenants`.
"""

from __future__ import annotations

import argparse
import multiprocessing
import random
import statistics
import time
from itertools import count, islice
from typing import Any

import redis
from local_redis import local_redis
from rq import Queue

import distq
from benchmarks import tenants
from benchmarks.measure import longest_script_ms, redis_cpu, require, running, spread
from benchmarks.rq import end_queued, wait_for_leader
from distq.bridges.registry import open_partition
from distq.visibility.audit import audit

PLANS: list[dict[str, Any]] = [
    {"count": 1, "rate": "100/m", "weight": 1},
    {"count": 3, "rate": "1000/m", "weight": 2},
    {"count": 10, "rate": "5000/m", "weight": 4, "max_waiting": 10_000},
]
CHANGES_A_SECOND, HANDOVERS = 20, 500
_fork = multiprocessing.get_context("fork")


def change_plans(url: str, customers: int) -> None:
    client, chance, start = redis.Redis.from_url(url), random.Random(1), time.monotonic()
    for n in count():
        customer = f"c{chance.randrange(customers)}"
        distq.apply(client, [distq.tenant("customer", customer, **chance.choice(PLANS))])
        time.sleep(max(start + n / CHANGES_A_SECOND - time.monotonic(), 0))


def hand_over_ms(client: Any) -> float:
    before = redis_cpu(client)
    for _ in range(HANDOVERS):
        end_queued(client, 1)
    return 1000 * (redis_cpu(client) - before) / HANDOVERS


def hand_overs(url: str, customers: int, jobs_each: int, runs: int) -> None:
    client: Any = redis.Redis.from_url(url)
    limits = tenants.policies(each="1000/m", in_all="100000/s")
    distq.apply(client, limits, settings=distq.Settings(fair_by="customer", keep_room_after=0))
    every = tenants.JOBS_EACH
    jobs = (job for n, job in enumerate(tenants.jobs_of(customers)) if n % every < jobs_each)
    while some := list(islice(jobs, 5000)):
        distq.submit_many(client, some, func="time.time")
    own = [distq.tenant("customer", f"c{n}", **PLANS[n % 3]) for n in range(customers)]
    space, plain, planned = open_partition(client, "default"), list[float](), list[float]()
    with running("distq", "worker", "--redis", url):
        for _ in range(runs):
            wait_for_leader(space)
            plain.append(hand_over_ms(client))
            keys = list(distq.apply(client, own))
            wait_for_leader(space)
            (changer := _fork.Process(target=change_plans, args=(url, customers))).start()
            planned.append(hand_over_ms(client))
            changer.kill()
            changer.join()
            distq.delete(client, keys)
    require(not audit(space), "the audit is clean")
    print(f"an end and its hand-over, in ms of Redis's CPU: {spread(plain, 2)}")
    print(f"  with {customers:,} tenants' own limits, and their changes: {spread(planned, 2)}")
    print(f"  {statistics.median(b / a for a, b in zip(plain, planned, strict=True)):.2f} times")


def delays_ms(client: Any, seconds: float) -> list[float]:
    """From another customer's enqueue until its job is on the queue, a hundred times a second."""
    queue, delays = distq.Queue("p", client, labels={"customer": "other"}), list[float]()
    end = time.monotonic() + seconds
    while (start := time.monotonic()) < end:
        job = queue.enqueue("time.time")
        while job.id not in Queue("p", client).job_ids:
            require(time.monotonic() < start + 60, "the other customer's job is released")
        delays.append(1000 * (time.monotonic() - start))
        distq.delete(client, f"Job/default/{job.id}")
        time.sleep(0.01)
    return delays


def _later(url: str, name: str) -> None:
    time.sleep(0.5)
    getattr(distq, name)(redis.Redis.from_url(url), "customer=big")


def pausing(url: str, backlog: int, seconds: float) -> None:
    client: Any = redis.Redis.from_url(url)
    limit = distq.throttle("each", per="customer", count=2)
    distq.apply(client, [limit], settings=distq.Settings(fair_by="customer"))
    queue = distq.Queue("p", client, labels={"customer": "big"})
    for _ in range(backlog // 5000):
        queue.enqueue_many([Queue.prepare_data("time.time")] * 5000)
    with running("distq", "worker", "--redis", url):
        wait_for_leader(open_partition(client, "default"))
        longest_script_ms(client)
        print(f"another customer's delay, in ms: {spread(delays_ms(client, 3), 1)}")
        for name, released in (("pause", 0), ("resume", 2)):
            (operator := _fork.Process(target=_later, args=(url, name))).start()
            delays = delays_ms(client, seconds)
            operator.join()
            require(len(Queue("p", client)) == released, f"the {name} has taken effect")
            print(f"  around the {name} of {backlog:,} jobs: {spread(delays, 1)}")
        print(f"  the longest script: {longest_script_ms(client):.0f} ms (0 is under 10)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--customers", type=int, default=10_000)
    parser.add_argument("--jobs-each", type=int, default=4)
    parser.add_argument("--runs", type=int, default=3, help=f"of {HANDOVERS} hand-overs each way")
    parser.add_argument("--backlog", type=int, default=100_000, help="of the one that is paused")
    parser.add_argument("--seconds", type=float, default=15, help="to watch after each change")
    options = parser.parse_args()
    if options.runs:
        with local_redis() as url:
            hand_overs(url, options.customers, options.jobs_each, options.runs)
    if options.backlog:
        with local_redis() as url:
            pausing(url, options.backlog, options.seconds)


if __name__ == "__main__":
    main()

"""A queue's delays and depth: push to pop, timers, and a million keys."""

from __future__ import annotations

import argparse
import multiprocessing
import random
import statistics
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from local_redis import local_redis, wait_until

import distq
from benchmarks.measure import longest_script_ms, percentile, redis_mb, require, spread

SAMPLES = 500


def consume(url: str, results: Connection) -> None:
    """Each key is the time at which it was due, by the machine's monotonic clock."""
    queue, delays = distq.WorkQueue(distq.connect(url), "q"), []
    for item in queue:
        delays.append(1000 * (time.monotonic() - float(item.key)))
        if len(delays) == SAMPLES:
            queue.close()
    results.send(delays)


def delays(url: str, longest_delay: float) -> list[float]:
    """Milliseconds from when a key is due until an idle worker in another process holds it."""
    client: Any = distq.connect(url)
    client.flushall()
    results, sender = multiprocessing.Pipe(duplex=False)
    worker = multiprocessing.Process(target=consume, args=(url, sender))
    worker.start()
    wait_until(lambda: client.info("clients")["blocked_clients"] >= 2, "it waits, and leads")
    queue, chance = distq.WorkQueue(client, "q"), random.Random(1)
    for _ in range(SAMPLES):
        time.sleep(chance.uniform(0.003, 0.007))
        if longest_delay:
            delay = chance.uniform(0.001, longest_delay)
            queue.add_after(repr(time.monotonic() + delay), delay)
        else:
            queue.add(repr(time.monotonic()))
    measured: list[float] = results.recv()
    worker.join()
    require(min(measured) > -1, "no timer fires early, to the millisecond")
    return measured


def pop_rate(queue: distq.SchedulingQueue) -> float:
    """Of 10,000 keys, which are then put back."""
    keys, start = {}, time.perf_counter()
    for _ in range(20):
        items = queue.pop_many(500, timeout=0)
        keys.update({item.key: item.priority for item in items})
        queue.done_many(items)
    rate = len(keys) / (time.perf_counter() - start)
    require(len(keys) == 10_000, "no key comes twice")
    queue.push_many(keys)
    return rate


def depth(url: str, runs: int, name: Callable[[int], str]) -> None:
    client: Any = distq.connect(url)
    client.flushall()
    shallow, deep = (distq.SchedulingQueue(client, queue) for queue in ("shallow", "deep"))
    shallow.push_many({name(n): n % 10 for n in range(10_000)})
    before = redis_mb(client)
    deep.push_many({name(n): n % 10 for n in range(1_000_000)})
    size = redis_mb(client) - before
    shares = [100 * pop_rate(deep) / pop_rate(shallow) for _ in range(10 * runs)]
    require(len(deep) == 1_000_000, "all keys are there")
    print(f"1,000,000 keys such as {name(999_999)}: {size:.0f} bytes each")
    print(f"  pop and done at {spread(shares)}% of the rate with 10,000")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    with local_redis() as url:
        for title, longest_delay in (("push to an idle worker", 0), ("timer to a worker", 1)):
            runs = [delays(url, longest_delay) for _ in range(args.runs)]
            medians, tails = map(statistics.median, runs), (percentile(run, 99) for run in runs)
            print(f"{title}, in ms: median {spread([*medians], 2)}, p99 {spread([*tails], 2)}")
        depth(url, args.runs, "key-{:06}".format)
        depth(url, args.runs, "Placement/team-01/app-{:06}".format)
        print(f"the longest script: {longest_script_ms(distq.connect(url)):.0f} ms")


if __name__ == "__main__":
    main()

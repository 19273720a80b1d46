"""Permits, in turns with redis-py's Lock and three rate-limit libraries, each with its defaults.

Run benchmarks/peers/install first.
"""

from __future__ import annotations

import argparse
import multiprocessing
import statistics
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import redis
from local_redis import local_redis

import distq
from benchmarks.measure import empty, redis_cpu, require, spread

PEERS = Path(__file__).parent.parent / ".peers/permits"
Guard = Callable[[], AbstractContextManager[Any]]
"""It waits until the caller may go on."""


def lock(url: str, per_second: int) -> Guard:
    client = redis.Redis.from_url(url, max_connections=1000)
    return lambda: client.lock("lock", timeout=30)


def permit_under(limit: str) -> Callable[[str, int], Guard]:
    def guard(url: str, per_second: int) -> Guard:
        client = redis.Redis.from_url(url)
        return lambda: distq.permit(client, labels={"limit": limit})

    return guard


def _after(wait: Callable[[], object]) -> Guard:
    @contextmanager
    def guard() -> Iterator[None]:
        wait()
        yield

    return guard


def limits(url: str, per_second: int) -> Guard:
    """It does not wait, so its caller sleeps until the time that it names."""
    import limits as peer

    storage = peer.storage.RedisStorage(url, max_connections=1000)
    limiter, rate = (
        peer.strategies.MovingWindowRateLimiter(storage),
        peer.parse(f"{per_second}/second"),
    )

    def wait() -> None:
        while not limiter.hit(rate):
            time.sleep(max(limiter.get_window_stats(rate).reset_time - time.time(), 0))

    return _after(wait)


def pyrate_limiter(url: str, per_second: int) -> Guard:
    import pyrate_limiter as peer

    bucket = peer.RedisBucket.init([peer.Rate(per_second, 1000)], redis.Redis.from_url(url), "rate")
    limiter = peer.Limiter(bucket)
    return _after(lambda: require(limiter.try_acquire(), "pyrate-limiter waits"))


def throttled(url: str, per_second: int) -> Guard:
    import throttled as peer

    store = peer.RedisStore(url, {"CONNECTION_POOL_KWARGS": {"max_connections": 1000}})
    limiter = peer.Throttled("rate", 600, quota=peer.per_sec(per_second), store=store)
    return _after(lambda: require(not limiter.limit().limited, "throttled-py waits"))


EXCLUSIVE = {"distq, count=1": permit_under("count"), "redis-py's Lock": lock}
CONTESTANTS = EXCLUSIVE | {
    "distq, a rate": permit_under("rate"),
    "limits": limits,
    "pyrate-limiter": pyrate_limiter,
    "throttled-py": throttled,
}


class Use(NamedTuple):
    entered: float
    left: float
    asked: float


def reset(client: Any, per_second: int) -> None:
    empty(client)
    count = distq.throttle("count", selector={"limit": "count"}, count=1)
    rate = distq.throttle("rate", selector={"limit": "rate"}, rate=f"{per_second}/s")
    distq.apply(client, [count, rate])


def round_trips(client: Any) -> int:
    return int(client.info("stats")["total_writes_processed"])


def alone(url: str, names: list[str], turns: int) -> dict[str, dict[str, float]]:
    """One caller never has to wait. The turns are short, as the machine's speed drifts."""
    reset(client := redis.Redis.from_url(url), per_second := 1_000_000)
    guards = {name: CONTESTANTS[name](url, per_second) for name in names}
    times, trips = defaultdict[str, list[float]](list), Counter[str]()
    for name in names * turns:
        before = round_trips(client) + 1
        for _ in range(100):
            start = time.perf_counter()
            with guards[name]():
                pass
            times[name].append(1e6 * (time.perf_counter() - start))
        trips[name] += round_trips(client) - before
    return {
        name: {"µs alone": statistics.median(own), "round trips alone": trips[name] / len(own)}
        for name, own in times.items()
    }


def contend(url: str, name: str, per_second: int, threads: int, *span: float) -> list[list[Use]]:
    """Each caller holds for a millisecond, and then asks again at once."""
    guard, (start, end) = CONTESTANTS[name](url, per_second), span

    def keep_calling(_: int) -> list[Use]:
        uses = []
        time.sleep(max(start - time.monotonic(), 0))
        while (asked := time.monotonic()) < end:
            with guard():
                entered = time.monotonic()
                time.sleep(0.001)
                uses.append(Use(entered, time.monotonic(), asked))
        return uses

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(keep_calling, range(threads)))


def contended(url: str, client: Any, name: str, options: argparse.Namespace) -> dict[str, float]:
    reset(client, options.rate)
    start, processes, seconds = time.monotonic() + 1, options.processes, options.seconds
    arguments = url, name, options.rate, options.callers // processes, start, start + seconds
    with ProcessPoolExecutor(processes, multiprocessing.get_context("fork")) as pool:
        futures = [pool.submit(contend, *arguments) for _ in range(processes)]
        time.sleep(start - time.monotonic())
        cpu, trips = redis_cpu(client), round_trips(client)
        time.sleep(seconds)
        cpu, trips = redis_cpu(client) - cpu, round_trips(client) - trips
        connections = client.info("clients")["connected_clients"] - 1
        callers = [uses for future in futures for uses in future.result()]
    uses = sorted(use for own in callers for use in own)
    counts = [sum(use.entered < start + seconds for use in own) for own in callers]
    figures = {
        "uses a second": sum(counts) / seconds,
        "fairness, by Jain's index": sum(counts) ** 2 / len(counts) / sum(n * n for n in counts),
        "longest wait in s": max(use.entered - use.asked for use in uses),
        "% of a core in Redis": 100 * cpu / seconds,
        "round trips for each use": trips / sum(counts),
        "connections": connections,
    }
    if name in EXCLUSIVE:
        gaps = [1000 * (b.entered - a.left) for a, b in pairwise(uses[: sum(counts)])]
        require(min(gaps) > 0, f"{name} has one holder at a time")
        figures["median hand-over in ms"] = statistics.median(gaps)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--turns", type=int, default=20, help="of 100 calls by one caller")
    parser.add_argument("--callers", type=int, default=200)
    parser.add_argument("--processes", type=int, default=4, help="that the callers are in")
    parser.add_argument("--rate", type=int, default=200, help="a second, that they contend for")
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--only", nargs="*", choices=CONTESTANTS, default=list(CONTESTANTS))
    options = parser.parse_args()
    require(PEERS.exists(), "benchmarks/peers/install has been run")
    sys.path.append(str(PEERS))
    results: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with local_redis() as url, redis.Redis.from_url(url) as client:
        for _ in range(options.runs):
            # A process of its own takes the libraries' background threads with it.
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                free = pool.submit(alone, url, options.only, options.turns).result()
            for name, figures in free.items():
                for what, figure in (figures | contended(url, client, name, options)).items():
                    results[name][what].append(figure)
    for name, own in results.items():
        print(name, *(f"  {what}: {spread(values, 2)}" for what, values in own.items()), sep="\n")


if __name__ == "__main__":
    main()

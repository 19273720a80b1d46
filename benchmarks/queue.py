"""SchedulingQueue beside other queues: keys a second, in one process, doing nothing.

Run benchmarks/peers/install first. The contestants take turns on one Redis, which for ChasquiMQ
must be 8.6 or newer. Graphile Worker has a PostgreSQL instead, for the length of each turn.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import os
import statistics
import subprocess
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path
from time import perf_counter
from typing import Any

from local_redis import local_redis

import distq
import distq.asyncio
from benchmarks.chart import write_chart
from benchmarks.measure import longest_script_ms, require, spread
from benchmarks.postgres import local_postgres

ROOT = Path(__file__).resolve().parent.parent
PYTHON_PEER = [str(ROOT / ".peers/bin/python"), str(ROOT / "benchmarks/peers/python_peers.py")]
ASYNCIO_PEER = [
    str(ROOT / ".peers/asyncio/bin/python"),
    str(ROOT / "benchmarks/peers/asyncio_peers.py"),
]
ASYNC, THREADS = "distq, asyncio process", "distq, blocking process"
NODE, GRAPHILE, CHASQUI = "BullMQ for Node", "Graphile Worker", "ChasquiMQ"
ASYNCIO_PEERS = CHASQUI, "ArdiQ", "streaQ", "SAQ", "Taskiq", "arq", "pydocket"
PEERS = {
    NODE: ["node", str(ROOT / "benchmarks/peers/bullmq.cjs")],
    GRAPHILE: ["node", str(ROOT / "benchmarks/peers/graphile.cjs")],
    "BullMQ for Python": [*PYTHON_PEER, "bullmq"],
    "Dramatiq": [*PYTHON_PEER, "dramatiq"],
    "RQ": [*PYTHON_PEER, "rq"],
    **{name: [*ASYNCIO_PEER, name.lower()] for name in ASYNCIO_PEERS},
}
ADD, BEST, SINGLY = "Added in bulk", "Consumed, at its best", "Consumed one at a time"
TARGETS = (
    (ADD, "distq", NODE, 4),
    (BEST, "distq", NODE, 5),
    (BEST, ASYNC, NODE, 3),
    (SINGLY, "distq", NODE, 1),
    (SINGLY, "distq", "RQ", 15),
)
BATCH, HANDLED = 500, 50_000

Rates = dict[str, dict[str, float]]
"""For "add" and "consume", the rate at each setting: the size of a bulk, or the concurrency."""


def run_distq(url: str) -> Rates:
    queue = distq.SchedulingQueue(distq.connect(url), "q")
    priorities = {f"key-{n}": n % 10 for n in range(100_000)}
    start = perf_counter()
    queue.push_many(priorities)
    add = len(priorities) / (perf_counter() - start)

    seen: list[str] = []
    start = perf_counter()
    while items := queue.pop_many(BATCH, timeout=0):
        seen += [item.key for item in items]
        queue.done_many(items)
    batches = len(seen) / (perf_counter() - start)
    require(seen == sorted(priorities, key=lambda key: -priorities[key]), "keys leave in order")

    keys, seen = seen[-10_000:], []
    queue.push_many(dict.fromkeys(keys, 0))
    start = perf_counter()
    for item in queue:
        seen.append(item.key)
        if len(seen) == len(keys):
            queue.close()
    singly = len(seen) / (perf_counter() - start)
    require(seen == keys and not queue.has(keys[-1]), "the loop finishes each key once")
    return {"add": {"1000": add}, "consume": {"1": singly, str(BATCH): batches}}


async def run_asyncio(url: str) -> Rates:
    async with await distq.asyncio.connect(url) as client:
        queue, seen = distq.asyncio.SchedulingQueue(client, "q"), set[str]()
        start = perf_counter()
        await queue.push_many({f"key-{n}": n % 10 for n in range(HANDLED)})
        add = HANDLED / (perf_counter() - start)

        async def handle(item: distq.Item) -> None:
            seen.add(item.key)
            if len(seen) == HANDLED:
                await queue.close()

        start = perf_counter()
        await queue.process(handle, concurrency=100)
        consume = HANDLED / (perf_counter() - start)
        require(not any((await queue.stats()).values()), "process finishes each key")
    return {"add": {"1000": add}, "consume": {"100": consume}}


def run_threads(url: str) -> Rates:
    queue, seen = distq.SchedulingQueue(distq.connect(url), "q"), set[str]()
    queue.push_many({f"key-{n}": n % 10 for n in range(HANDLED)})

    def handle(item: distq.Item) -> None:
        seen.add(item.key)
        if len(seen) == HANDLED:
            queue.close()

    start = perf_counter()
    queue.process(handle)
    consume = HANDLED / (perf_counter() - start)
    require(not any(queue.stats().values()), "process finishes each key")
    return {"add": {}, "consume": {"1": consume}}


def run_peer(peer: str, redis_url: str) -> Rates:
    environment = os.environ | {"NODE_PATH": str(ROOT / ".peers/node_modules")}
    with local_postgres() if peer == GRAPHILE else nullcontext(redis_url) as url:
        rates: Rates = json.loads(subprocess.check_output([*PEERS[peer], url], env=environment))
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--chart", type=Path, help="write an SVG here")
    args = parser.parse_args()
    require(not args.peers or (ROOT / ".peers").exists(), "benchmarks/peers/install has been run")

    runs: dict[str, list[Rates]] = defaultdict(list)
    longest = 0.0
    with local_redis() as url:
        client: Any = distq.connect(url)
        version = tuple(map(int, client.info("server")["redis_version"].split(".")))
        require(CHASQUI not in args.peers or version >= (8, 6), "Redis is new enough for ChasquiMQ")
        for _ in range(args.runs):
            client.flushall()
            client.slowlog_reset()
            runs["distq"].append(run_distq(url))
            runs[ASYNC].append(asyncio.run(run_asyncio(url)))
            runs[THREADS].append(run_threads(url))
            longest = max(longest, longest_script_ms(client))
            for peer in args.peers:
                client.flushall()
                runs[peer].append(run_peer(peer, url))

    medians: dict[str, dict[str, float]] = defaultdict(dict)
    for title, work in ((ADD, "add"), (BEST, "consume"), (SINGLY, "consume")):
        print(title)
        for name, results in runs.items():
            by_setting = {s: [rates[work][s] for rates in results] for s in results[0][work]}
            if not by_setting or (title == SINGLY and "1" not in by_setting):
                continue
            best = max(by_setting, key=lambda s: statistics.median(by_setting[s]))
            setting = "1" if title == SINGLY else best
            medians[title][name] = statistics.median(by_setting[setting])
            print(f"  {name}, at {setting}: {spread(by_setting[setting])}")
    for title, ours, peer, target in TARGETS:
        if peer in runs:
            ratio = medians[title][ours] / medians[title][peer]
            print(f"{title}: {ours} is {ratio:.1f} x {peer} (target {target})")
    print(f"distq's longest script: {longest:.0f} ms")
    if args.chart:
        write_chart(args.chart, medians)


if __name__ == "__main__":
    main()

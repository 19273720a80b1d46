"""SchedulingQueue beside RQ, Dramatiq and BullMQ: keys a second, in one process, doing nothing.

Run benchmarks/peers/install first. The contestants take turns on one Redis.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path
from time import perf_counter
from typing import Any

from local_redis import local_redis

import distq
from benchmarks.chart import write_chart
from benchmarks.measure import longest_script_ms, require, spread

ROOT = Path(__file__).resolve().parent.parent
PYTHON_PEER = [str(ROOT / ".peers/bin/python"), str(ROOT / "benchmarks/peers/python_peers.py")]
NODE = "BullMQ for Node"
PEERS = {
    NODE: ["node", str(ROOT / "benchmarks/peers/bullmq.cjs")],
    "BullMQ for Python": [*PYTHON_PEER, "bullmq"],
    "Dramatiq": [*PYTHON_PEER, "dramatiq"],
    "RQ": [*PYTHON_PEER, "rq"],
}
ADD, BEST, SINGLY = "Added in bulk", "Consumed, at its best", "Consumed one at a time"
TARGETS = ((ADD, NODE, 4), (BEST, NODE, 5), (SINGLY, NODE, 1), (SINGLY, "RQ", 15))
BATCH = 500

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


def run_peer(command: list[str], url: str) -> Rates:
    environment = os.environ | {"NODE_PATH": str(ROOT / ".peers/node_modules")}
    rates: Rates = json.loads(subprocess.check_output([*command, url], env=environment))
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
        for _ in range(args.runs):
            client.flushall()
            client.slowlog_reset()
            runs["distq"].append(run_distq(url))
            longest = max(longest, longest_script_ms(client))
            for peer in args.peers:
                client.flushall()
                runs[peer].append(run_peer(PEERS[peer], url))

    medians: dict[str, dict[str, float]] = defaultdict(dict)
    for title, work in ((ADD, "add"), (BEST, "consume"), (SINGLY, "consume")):
        print(title)
        for name, results in runs.items():
            by_setting = {s: [rates[work][s] for rates in results] for s in results[0][work]}
            best = max(by_setting, key=lambda s: statistics.median(by_setting[s]))
            setting = "1" if title == SINGLY else best
            medians[title][name] = statistics.median(by_setting[setting])
            print(f"  {name}, at {setting}: {spread(by_setting[setting])}")
    for title, peer, target in TARGETS:
        if peer in runs:
            ratio = medians[title]["distq"] / medians[title][peer]
            print(f"{title}: {ratio:.1f} x {peer} (target {target})")
    print(f"distq's longest script: {longest:.0f} ms")
    if args.chart:
        write_chart(args.chart, medians)


if __name__ == "__main__":
    main()

"""How many OCM placements one worker commits in a second, through a real Redis.

The time runs from the first pop to the last commit, with the snapshot already loaded.
"""

from __future__ import annotations

import argparse
import statistics
import time
from typing import Any

import redis
from local_redis import local_redis
from make_fleet import make_fleet

import distq
from distq.hub.planning import make_plan
from distq.hub.snapshot import Snapshot
from distq.manifests.parsing import parse_objects
from distq.runtime.worker import Worker
from distq.store.audit import audit
from distq.store.mirror import Mirror
from distq.store.scripts import open_partition

# OCM's Go cycle with no I/O, at 2,000 x 2,000, on a machine whose yardstick took 0.11 s.
OCM_RATE, OCM_YARDSTICK = 72, 0.11


def yardstick() -> float:
    """CPU seconds for the fixed piece of work by which rates are carried between machines."""
    times = []
    for _ in range(7):
        start = time.process_time()
        table: dict[str, int] = {}
        for i in range(400_000):
            key = f"cluster-{i % 5000}"
            table[key] = table.get(key, 0) + i
        times.append(time.process_time() - start)
    return min(times)


def sequential(objects: list[dict[str, Any]]) -> dict[str, list[str]]:
    """The decisions of one cycle after another, with no queue and no Redis."""
    snapshot = Snapshot()
    for key, manifest in parse_objects(objects).items():
        snapshot.put(key, manifest.resource, 0)
    for key in snapshot.workloads:
        snapshot.set_decision(key, make_plan(snapshot, key, 0).decision)
    return {key: list(decision.clusters) for key, decision in snapshot.decisions.items()}


def measure(url: str, objects: list[dict[str, Any]], expected: dict[str, list[str]]) -> float:
    client = redis.Redis.from_url(url)
    client.flushall()
    distq.apply(client, objects)
    mirror = Mirror(open_partition(client, "default"))
    mirror.sync()
    worker = Worker(mirror)

    start = time.perf_counter()
    while worker.step():
        pass
    elapsed = time.perf_counter() - start

    stored = distq.status(client).to_dict()["workloads"]
    if {key: state["clusters"] for key, state in stored.items()} != expected or audit(mirror.space):
        raise SystemExit("The stored decisions are wrong, so there is no result.")
    return len(expected) / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clusters", type=int, default=2000)
    parser.add_argument("--placements", type=int, default=2000)
    parser.add_argument("--runs", type=int, default=7)
    args = parser.parse_args()
    objects = make_fleet(args.clusters, args.placements, seed=1)
    expected = sequential(objects)
    rates, yardsticks = [], []
    with local_redis() as url:
        for _ in range(args.runs):
            yardsticks.append(yardstick())
            rates.append(measure(url, objects, expected))
    rate, pace = statistics.median(rates), min(yardsticks)
    print(f"{args.placements} placements x {args.clusters} clusters, {args.runs} runs")
    print(f"median {rate:,.0f}/s ({min(rates):,.0f} to {max(rates):,.0f}), yardstick {pace:.3f}")
    if (args.clusters, args.placements) == (2000, 2000):
        scaled = rate * pace / OCM_YARDSTICK
        print(f"{scaled:,.0f}/s at yardstick {OCM_YARDSTICK}: {scaled / OCM_RATE:.0f} x OCM")


if __name__ == "__main__":
    main()

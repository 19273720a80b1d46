"""One worker, which also leads, settles a million placements on 10,000 clusters."""

from __future__ import annotations

import argparse
import time
from typing import Any

from local_redis import local_redis

import distq
from benchmarks.make_fleet import make_fleet
from benchmarks.measure import longest_script_ms, redis_mb, require, resident_mb, running
from benchmarks.scheduler import sequential
from distq.bridges.registry import open_partition
from distq.manifests.parsing import parse_objects
from distq.redis.request import chunks
from distq.store.backlog import wait_until_settled
from distq.store.fetch import fetch_rows
from distq.store.memory import collect_seldom

AT_ONCE = 20_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clusters", type=int, default=10_000)
    parser.add_argument("--placements", type=int, default=1_000_000)
    args = parser.parse_args()
    collect_seldom()
    objects = make_fleet(args.clusters, args.placements, seed=1)
    with local_redis() as url:
        client: Any = distq.connect(url)
        space, start = open_partition(client, "default"), time.perf_counter()
        for some in chunks(objects, AT_ONCE):
            distq.apply(client, some)
        print(f"applied in {time.perf_counter() - start:.0f} s", flush=True)
        with running("distq", "worker", "--redis", url) as worker:
            start = time.perf_counter()
            require(wait_until_settled(space, 1800).settled, "it settles")
            print(f"from the worker's start until settled: {time.perf_counter() - start:.0f} s")
            print(f"the worker's peak: {resident_mb(worker.pid, peak=True):,.0f} MB")
        print(f"Redis: {redis_mb(client):,.0f} MB")
        print(f"the longest script: {longest_script_ms(client):.0f} ms", flush=True)
        expected = sequential(list(parse_objects(objects).values()))
        for row in fetch_rows(space, list(expected)):
            is_right = row.decision and row.decision.clusters == expected[row.key][1]
            require(is_right, "the decisions are the sequential ones")
        print(f"all {len(expected):,} decisions are the sequential ones")


if __name__ == "__main__":
    main()

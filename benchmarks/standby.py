"""A worker that does not lead, beside very many Pods: its start, and its memory."""

from __future__ import annotations

import argparse
import time
from typing import Any

import redis
from local_redis import free_port, local_redis, wait_until

import distq
from benchmarks.dashboard import pod, store_pods
from benchmarks.measure import require, resident_mb, running, spread
from benchmarks.scale import Process
from distq.bridges.registry import open_partition
from distq.store.backlog import read_backlog

DECIDED = 10_000


def measure(client: Any, url: str, number: int) -> tuple[float, float]:
    """Seconds until its first decision is stored, and its peak after many more."""
    space, start = open_partition(client, "default"), time.perf_counter()
    first = pod(f"first-{number}", "probe", 0)
    first["metadata"]["labels"], first["spec"]["priority"] = {}, 1
    (key,) = distq.apply(client, [first])
    with running(
        "distq", "worker", "--redis", url, f"--metrics-port={(port := free_port())}"
    ) as its:
        wait_until(lambda: client.hexists(space.key("decisions"), key), "it decides")
        seconds, worker = time.perf_counter() - start, Process(its.pid, port)
        wait_until(lambda: worker.metric("distq_cycles_total") >= DECIDED, "it goes on", 300)
        require(worker.metric("distq_leader") == 0, "it does not lead")
        size = resident_mb(its.pid, peak=True)
        its.terminate()
        its.wait()
    return seconds, size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", type=int, default=100_000)
    options = parser.parse_args()
    with local_redis() as url, running("distq", "leader", "--redis", url) as leader:
        client = redis.Redis.from_url(url)
        store_pods(client, options.workloads)
        space = open_partition(client, "default")
        while read_backlog(space).unprocessed:
            time.sleep(0.1)
        seconds, sizes = zip(*(measure(client, url, n) for n in range(3)), strict=True)
        print(f"{options.workloads:,} pods: {spread(seconds, 2)} s, {spread(sizes)} MB")
        print(f"  the leader: {resident_mb(leader.pid, peak=True):.0f} MB")


if __name__ == "__main__":
    main()

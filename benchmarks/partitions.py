"""Many partitions on a three-node Redis Cluster, and each node's share of the work."""

from __future__ import annotations

import argparse
import time
from collections import Counter
from contextlib import ExitStack

from local_redis import Cluster, wait_until

import distq
from benchmarks.make_hubs import make_throttled_pods
from benchmarks.measure import redis_cpu, require, running
from distq.bridges.registry import open_partition
from distq.queue.admin import Admin
from distq.store.backlog import read_backlog, wait_until_settled
from distq.visibility.audit import audit
from distq.visibility.overview import read_activity


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--partitions", type=int, default=24)
    parser.add_argument("--pods", type=int, default=5000, help="In each.")
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    pods = make_throttled_pods(10, args.pods, seed=1)
    with Cluster() as cluster, ExitStack() as stack:
        client = distq.connect(cluster.url)
        spaces = [open_partition(client, f"team-{n}") for n in range(args.partitions)]
        for space in spaces:
            distq.apply(client, pods, partition=space.name)
            Admin(space).set_paused(True)
        for _ in range(args.workers):
            stack.enter_context(
                running("distq", "worker", "--redis", cluster.url, "--partition=team-*")
            )

        def leaders() -> Counter[str | None]:
            return Counter(read_activity(space).leader for space in spaces)

        def is_spread() -> bool:
            led = leaders()
            return None not in led and min(led.values()) >= args.partitions // args.workers

        wait_until(is_spread, "the leading is spread", 300)
        wait_until(
            lambda: not any(read_backlog(s).unprocessed for s in spaces), "all is loaded", 300
        )
        nodes = [node.client for node in cluster.nodes]
        before, start = list(map(redis_cpu, nodes)), time.perf_counter()
        for space in spaces:
            Admin(space).set_paused(False)
        require(all(wait_until_settled(space, 600).settled for space in spaces), "it settles")
        seconds = time.perf_counter() - start
        used = [redis_cpu(node) - earlier for node, earlier in zip(nodes, before, strict=True)]
        require(not any(map(audit, spaces)), "the audit is clean")

        total = args.partitions * args.pods
        print(f"{total:,} Pods in {args.partitions} partitions: {total / seconds:,.0f} a second")
        print(f"the workers lead {sorted(leaders().values())}")
        for node, cpu in zip(nodes, used, strict=True):
            own = len(node.keys("distq:{partition:*}:meta"))
            share, each = 100 * cpu / sum(used), 1e6 * cpu / (own * args.pods or 1)
            print(f"a node with {own} partitions: {share:.0f}% of the CPU, {each:.0f} us a Pod")


if __name__ == "__main__":
    main()

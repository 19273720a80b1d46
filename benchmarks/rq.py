"""The RQ bridge: how soon a freed slot is refilled, and how many jobs one worker moves."""

from __future__ import annotations

import argparse
import statistics
import time
from itertools import pairwise
from typing import Any

import redis
from local_redis import local_redis
from rq import Queue
from rq.job import Job, JobStatus

import distq
from benchmarks.measure import percentile, require, running, spread
from distq.bridges.registry import open_partition
from distq.bridges.rq import hooks
from distq.redis.keyspace import Keyspace
from distq.store.backlog import read_backlog
from distq.visibility.audit import audit


def finish(client: Any) -> None:
    """Wait until distq has seen every job end."""
    space, give_up = open_partition(client, "default"), time.monotonic() + 120
    while client.exists(space.key("tasks")):
        if time.monotonic() > give_up:
            raise SystemExit("Some jobs never ended, so there is no result.")
        time.sleep(0.005)


def handovers(url: str, count: int) -> list[float]:
    """Milliseconds from each job's end to the next one's release, under a limit of one."""
    client = redis.Redis.from_url(url)
    client.flushall()
    distq.apply(client, [distq.pool("p"), distq.throttle("one", count=1)])
    jobs = distq.submit_many(client, [{}] * count, func="time.time")
    with running("distq", "worker", "--redis", url), running("rq.cli", "worker", "p", "--url", url):
        finish(client)
    jobs = [Job.fetch(job.id, client) for job in jobs]
    delays = [
        1000 * (later.enqueued_at.timestamp() - ended)
        for earlier, later in pairwise(jobs)
        if later.enqueued_at and (ended := earlier.return_value())
    ]
    if len(delays) != count - 1 or min(delays) < 0:
        raise SystemExit("Jobs overlapped or failed, so there is no result.")
    return delays


def end_queued(client: Any, most: int) -> list[str]:
    """Stand in for RQ's slower workers: pop jobs, call back, and record. Returns their ids."""
    popped = client.blmpop(4, 1, Queue("p", client).key, direction="LEFT", count=most)
    require(popped, "the pool is refilled")
    jobs = [Job(job_id.decode(), client) for job_id in popped[1]]
    with client.pipeline(transaction=False) as pipeline:
        for job in jobs:
            hooks.on_success(job, client, None)
            job.set_status(JobStatus.FINISHED, pipeline=pipeline)
        pipeline.execute()
    return [job.id for job in jobs]


def run_by_stand_in(client: Any, count: int, slots: int) -> float:
    """End at least ``count`` jobs, and return how many that was a second."""
    seen, start = list[str](), time.perf_counter()
    while len(seen) < count:
        seen += (ids := end_queued(client, slots + 1))
        require(len(ids) <= slots, "the pool is not overfilled")
    elapsed = time.perf_counter() - start
    require(len(set(seen)) == len(seen), "no job is released twice")
    return len(seen) / elapsed


def throughput(url: str, count: int, slots: int) -> float:
    """Jobs a second, under a pool and one throttle."""
    client: Any = redis.Redis.from_url(url)
    client.flushall()
    distq.apply(
        client, [distq.pool("p", slots=slots), distq.throttle("t", requests={"cpu": slots})]
    )
    space = open_partition(client, "default")
    distq.submit_many(client, [{}] * count, func="time.time", requests={"cpu": 1})
    with running("distq", "worker", "--redis", url):
        wait_for_leader(space)
        rate = run_by_stand_in(client, count, slots)
        finish(client)
    require(not audit(space), "the audit is clean")
    return rate


def wait_for_leader(space: Keyspace) -> None:
    """Jobs are admitted without a worker, but its share of the work belongs in the figures."""
    give_up = time.monotonic() + 900
    while not ((backlog := read_backlog(space)).leader and backlog.settled):
        require(time.monotonic() < give_up, "a worker leads, and has nothing left to do")
        time.sleep(0.05)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--slots", type=int, nargs="+", default=[50, 200, 500])
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    with local_redis() as url:
        delays = handovers(url, 301)
        median, p99 = statistics.median(delays), percentile(delays, 99)
        print(f"end to next release: median {median:.1f} ms, 99th percentile {p99:.1f} ms")
        for slots in args.slots:
            rates = [throughput(url, args.jobs, slots) for _ in range(args.runs)]
            print(f"released and ended through {slots} slots: {spread(rates)} jobs a second")


if __name__ == "__main__":
    main()

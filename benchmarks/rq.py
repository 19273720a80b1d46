"""The RQ bridge: how soon a freed slot is refilled, and how many jobs one worker moves."""

from __future__ import annotations

import argparse
import json
import statistics
import time
from itertools import pairwise
from typing import Any

import redis
from local_redis import local_redis
from rq import Queue
from rq.job import Job

import distq
from benchmarks.measure import percentile, running, spread
from distq.bridges.registry import open_partition
from distq.bridges.rq import hooks
from distq.visibility.audit import audit


def finish(client: Any) -> None:
    """Wait until distq has settled every job."""
    space, give_up = open_partition(client, "default"), time.monotonic() + 120
    while client.exists(space.key("jobs")):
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


def throughput(url: str, count: int, slots: int) -> float:
    """Jobs a second, from the first release. This process stands in for RQ's slower workers."""
    client: Any = redis.Redis.from_url(url)
    client.flushall()
    distq.apply(
        client, [distq.pool("p", slots=slots), distq.throttle("t", requests={"cpu": slots})]
    )
    queue, seen = Queue("p", client), list[str]()
    distq.submit_many(client, [{}] * count, func="time.time", requests={"cpu": 1})
    with running("distq", "worker", "--redis", url):
        start = 0.0
        while len(seen) < count:
            popped = client.blmpop(4, 1, queue.key, direction="LEFT", count=slots + 1)
            if popped is None or len(popped[1]) > slots:
                raise SystemExit("The pool stalled or was overfilled, so there is no result.")
            start, ids = start or time.perf_counter(), [job_id.decode() for job_id in popped[1]]
            seen += ids
            with client.pipeline(transaction=False) as pipeline:
                for job_id in ids:
                    pipeline.hget(Job.key_for(job_id), hooks.FIELD)
                    pipeline.hset(Job.key_for(job_id), "status", "finished")
                links = pipeline.execute()[::2]
            for link in links:
                hooks.report_end(client, json.loads(link), "ok")
        finish(client)
        elapsed = time.perf_counter() - start
    if len(set(seen)) != count or audit(open_partition(client, "default")):
        raise SystemExit("A job was released twice, so there is no result.")
    return count / elapsed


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
            print(f"released and settled through {slots} slots: {spread(rates)} jobs a second")


if __name__ == "__main__":
    main()

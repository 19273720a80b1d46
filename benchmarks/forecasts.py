"""Forecasts and replays, held against when jobs really start on real RQ workers."""

from __future__ import annotations

import argparse
import random
import statistics
import time
from collections import defaultdict
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import redis
from local_redis import local_redis
from rq.job import Job

import distq
from benchmarks.measure import percentile, require, running
from benchmarks.rq import finish

LIMITS = [
    distq.throttle("each", per="customer", count=3),
    distq.throttle("api", selector="customer=metered", rate="12/10s"),
    distq.tenant("customer", "large", count=5, weight=3),
    distq.tenant("customer", "small", count=1),
]
BURSTS = {"large": 150, "medium": 60, "metered": 45, "small": 20}
"""How many jobs each customer submits at once, in each round."""
STEADY_PER_SECOND = 1.5
"""Other customers' single jobs, which come all along."""


def export(seconds: float) -> float:
    """Returns when it really started."""
    began = time.time()
    time.sleep(seconds)
    return began


def email(seconds: float) -> float:
    return export(seconds)


def started(job: Job) -> float:
    return float(job.return_value() or "nan")


class Asked(NamedTuple):
    job: Job
    at: float
    waiting: dict[str, Any]


def submit(queue: distq.Queue, customer: str, chance: random.Random) -> tuple[Job, str, float]:
    name, usual = ("export", 2.0) if chance.random() < 0.4 else ("email", 0.3)
    seconds = usual * chance.lognormvariate(0, 0.5)
    with distq.labels(customer=customer):
        job = queue.enqueue(f"benchmarks.forecasts.{name}", seconds, result_ttl=3600)
    return job, customer, time.time()


def work(
    client: Any, rounds: int, chance: random.Random
) -> tuple[list[tuple[Job, str, float]], list[Asked]]:
    """Bursts begin at random times. Meanwhile, a random held job is asked about now and then."""
    queue, jobs, asked, began = distq.Queue("p", client), [], [], time.time()
    bursts = sorted((45 * n + chance.uniform(0, 15), c) for n in range(rounds) for c in BURSTS)
    held, next_steady = list[Job](), 0.0
    while bursts or held:
        elapsed = time.time() - began
        while bursts and bursts[0][0] <= elapsed:
            customer = bursts.pop(0)[1]
            jobs += (new := [submit(queue, customer, chance) for _ in range(BURSTS[customer])])
            held += (job for job, *_ in new)
        while next_steady <= elapsed:
            jobs.append(submit(queue, f"other-{chance.randrange(20)}", chance))
            next_steady += chance.expovariate(STEADY_PER_SECOND)
        while held and (job := chance.choice(held)).get_status() != "created":
            held.remove(job)
        if held:
            at, key = time.time(), f"Job/default/{job.id}"
            with suppress(distq.NotFound):  # It may have run meanwhile.
                if waiting := distq.explain(client, key).to_dict()["waiting"]:
                    asked.append(Asked(job, at, waiting | {"took": time.time() - at}))
        time.sleep(0.3)
    return jobs, asked


def report_forecasts(asked: list[Asked]) -> None:
    errors, holds, widths = [], [], []
    for job, at, waiting in asked:
        if waiting["startsInSeconds"] is not None:
            wait, (earliest, latest) = started(job) - at, waiting["startsInRange"]
            errors.append(abs(waiting["startsInSeconds"] - wait) / wait)
            holds.append(earliest <= wait <= latest)
            widths.append((latest - earliest) / wait)
    took = statistics.median(each.waiting["took"] for each in asked)
    print(f"{len(errors)} forecasts for {len(asked)} questions, each in {1000 * took:.0f} ms")
    middle, high, width = (
        statistics.median(errors),
        percentile(errors, 90),
        statistics.median(widths),
    )
    print(f"error: median {middle:.1%}, 90th percentile {high:.1%}")
    print(f"the range holds for {statistics.mean(holds):.1%}, and is {width:.0%} of the wait wide")


def report_replay(client: Any, jobs: list[tuple[Job, str, float]]) -> None:
    """The real waits are by the jobs' own clocks, and not by distq's records."""
    waits, tenants = defaultdict(list), distq.replay(client)["tenants"]
    for job, customer, at in jobs:
        waits[customer.partition("-")[0]].append(started(job) - at)
    for name, real in waits.items():
        rows = [row for value, row in tenants.items() if value.partition("-")[0] == name]
        require(sum(row["count"] for row in rows) == len(real), "each job has a record")
        replayed = sum(row["count"] * row["present"]["meanSeconds"] for row in rows) / len(real)
        mean = statistics.mean(real)
        error = replayed / mean - 1
        print(f"{name}: waited {mean:.2f} s, and in a replay {replayed:.2f} s ({error:+.1%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    with local_redis() as url, ExitStack() as processes:
        client = redis.Redis.from_url(url)
        distq.apply(client, LIMITS, settings=distq.Settings(fair_by="customer"))
        processes.enter_context(running("distq", "worker", "--redis", url))
        for _ in range(args.workers):
            options = "--url", url, "--worker-class", "rq.SimpleWorker"
            processes.enter_context(running("rq.cli", "worker", "p", *options))
        while client.scard("rq:workers:p") < args.workers:
            time.sleep(0.1)
        jobs, asked = work(client, args.rounds, random.Random(args.seed))
        finish(client)
        report_forecasts(asked)
        report_replay(client, jobs)


if __name__ == "__main__":
    main()

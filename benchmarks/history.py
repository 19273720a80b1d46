"""With a million ended tasks: the history's memory, its searches and a month's usage."""

from __future__ import annotations

import argparse
import json
import random
import time
import uuid
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

import redis
from local_redis import local_redis

import distq
from benchmarks.measure import longest_script_ms, require, spread
from distq.bridges.registry import open_partition
from distq.permits.requests import Take
from distq.visibility.history import EndedQuery, ended_jobs
from distq.visibility.totals import ActivityQuery, UsageQuery, activity, usage_page

DAYS, DAY_MS = 30, 86_400_000


def end_tasks(client: Any, count: int, customers: int) -> str:
    """Permits, sent in bulk and dated through the last month. Returns an early one's name."""
    sha, key, entry, version = open_partition(client, "default").address_of(Take.script)
    names = client.hget(key, "names").decode()
    chance, first = random.Random(1), int(1000 * time.time()) - DAYS * DAY_MS
    pipeline, early = client.pipeline(transaction=False), ""
    for n in range(count):
        now, name = first + n * DAYS * DAY_MS // count, str(uuid.uuid4())
        labels = {"customer": str(chance.randrange(customers)), "tier": chance.choice("abc")}
        spec = {"labels": labels, "requests": {"tokens": str(1000 * chance.randrange(1, 5000))}}
        request = {"key": f"Permit/default/{name}", "spec": spec, "caller": "c", "lease": 1}
        request |= {"names": names, "since": now - chance.randrange(60_000)}
        envelope = json.dumps({"request": request, "format": version, "now": now})
        pipeline.execute_command("FCALL", f"distq_{sha}_adds", 1, key, entry, envelope)
        early = early if n > 1000 else name
        if len(pipeline) == 1000 or n == count - 1:
            pipeline.execute()
    return early


def timed(what: str, ask: Callable[[], object]) -> None:
    times = []
    for _ in range(7):
        began = time.perf_counter()
        require(ask(), f"there is an answer for {what}")
        times.append(1000 * (time.perf_counter() - began))
    print(f"{what}: {spread(times, 1)} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=1_000_000)
    parser.add_argument("--customers", type=int, default=10_000)
    args = parser.parse_args()
    with local_redis() as url:
        client: Any = redis.Redis.from_url(url)
        settings = distq.Settings(history_size=args.tasks, require_labels=["customer"])
        distq.apply(client, [], settings=settings)
        space, early = (
            open_partition(client, "default"),
            end_tasks(client, args.tasks, args.customers),
        )
        print(f"the longest script that ended a task: {longest_script_ms(client):.0f} ms")
        for names in (("history", "history_index"), ("totals", "totals_past")):
            size = sum(client.memory_usage(space.key(name), samples=5000) or 0 for name in names)
            print(f"{names[0]}: {size / 1e6:.1f} MB")
        month = partial(distq.usage, client, "customer", timedelta(days=DAYS + 1))
        require(
            sum(row["count"] for row in month().values()) == args.tasks, "each task counts once"
        )
        for what, query in {
            "a page": EndedQuery(),
            "a page of one customer": EndedQuery(label="customer=42"),
            "a page by two labels": EndedQuery(label_selector="tier=a,customer in (1, 2)"),
            "an early task, by its id": EndedQuery(key=early),
            "a page by a selector that nothing matches": EndedQuery(label_selector="!tier"),
        }.items():
            timed(what, partial(ended_jobs, space, query))
        timed("a month's usage", month)
        timed("a page of that", partial(usage_page, space, UsageQuery(since=f"{DAYS}d")))
        chart = ActivityQuery(period="month", label="customer=42")
        timed("one customer's chart", partial(activity, space, chart))


if __name__ == "__main__":
    main()

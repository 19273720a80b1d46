"""RQ jobs and a web service share one API's quota, as in examples/api. The API itself counts."""

from __future__ import annotations

import argparse
import json
import os
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import urlopen

import redis
import rq
from local_redis import free_port, local_redis, wait_until

from benchmarks.measure import require, running

EXAMPLE = Path(__file__).parent.parent / "examples/api"
REQUESTS, TOKENS = 500, 200_000
ESTIMATES = {"off": "0.33,3", "low": "3,3", "high": "0.33,0.33"}
"""Off by up to three times either way, always three times too low, or always too high."""


def get(url: str) -> dict[str, int]:
    with urlopen(url) as reply:
        return dict(json.load(reply))


def is_up(url: str) -> bool:
    with suppress(URLError):
        return bool(get(f"{url}/openapi.json"))
    return False


def keep_asking(url: str, seed: int, stop: threading.Event) -> Counter[int]:
    """One visitor, who reads each answer for a moment. Returns the statuses that it got."""
    chance, statuses = random.Random(seed), Counter[int]()
    while not stop.is_set():
        try:
            with urlopen(f"{url}/ask?prompt={'words+' * chance.randint(10, 100)}") as reply:
                statuses[reply.status] += 1
        except HTTPError as error:
            statuses[error.code] += 1
        stop.wait(chance.uniform(0, 0.4))
    return statuses


def run(
    wait: Callable[[redis.Redis], object], jobs: int, visitors: int, workers: int, estimates: str
) -> dict[str, int]:
    """Return the API's totals after that wait, and how jobs and web requests have ended."""
    with ExitStack() as stack:
        url, ports = stack.enter_context(local_redis()), (free_port(), free_port())
        api, service = (f"http://127.0.0.1:{port}" for port in ports)
        environment = os.environ | {"DISTQ_REDIS_URL": url, "RQ_REDIS_URL": url, "API_URL": api}
        environment["API_TOKENS_PER_CHARACTER"] = ESTIMATES[estimates]

        def start(*command: str) -> None:
            stack.enter_context(running(*command, cwd=EXAMPLE, env=environment))

        for app, port in zip(("provider:app", "service:app"), ports, strict=True):
            start("uvicorn", app, "--port", str(port))
        for script in (["limits.py"], ["backfill.py", str(jobs)]):
            subprocess.run([sys.executable, *script], cwd=EXAMPLE, env=environment, check=True)
        start("distq", "worker")
        wait_until(lambda: is_up(api) and is_up(service), "the services answer")
        for _ in range(workers):
            start("rq.cli", "worker", "summaries")
        stop, client = threading.Event(), stack.enter_context(redis.Redis.from_url(url))
        with ThreadPoolExecutor(visitors) as pool:
            asking = [pool.submit(keep_asking, service, n, stop) for n in range(visitors)]
            try:
                wait(client)
                totals = get(f"{api}/totals")
            finally:
                stop.set()
        statuses = sum((each.result() for each in asking), Counter[int]())
        queue = rq.Queue("summaries", client)
        return totals | {
            "jobs": queue.finished_job_registry.count,
            "failed jobs": queue.failed_job_registry.count,
            "web requests": statuses.pop(200, 0),
            "web requests turned away": statuses.pop(429, 0),
            "web errors": statuses.total(),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=3)
    parser.add_argument("--visitors", type=int, default=12)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--estimates", choices=ESTIMATES, default="off")
    options = parser.parse_args()
    minutes, load = options.minutes, (options.visitors, options.workers, options.estimates)
    # The API allows just so many quotas in this time.
    result = run(lambda _: time.sleep(60 * minutes), REQUESTS * minutes, *load)
    require(result["failed jobs"] + result["web errors"] == 0, "nothing fails")
    print(", ".join(f"{count:,} {what}" for what, count in result.items()))
    refused = result["refused"] / (result["refused"] + result["answered"])
    requests, tokens = result["answered"] / REQUESTS / minutes, result["tokens"] / TOKENS / minutes
    print(f"{refused:.2%} of the calls got a 429")
    print(f"{requests:.1%} of the requests and {tokens:.1%} of the tokens were used")


if __name__ == "__main__":
    main()

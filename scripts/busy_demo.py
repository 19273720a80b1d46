"""A busy partition on an embedded fakeredis, shown in the dashboard.

All of it is real: a distq worker and leader, RQ workers that run the jobs, and a program's queue.
"""

from __future__ import annotations

import itertools
import logging
import random
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
from fakeredis import FakeRedis, FakeServer
from rq import SimpleWorker
from rq.timeouts import TimerDeathPenalty

import distq
from distq.bridges.registry import BRIDGES, open_partition
from distq.cli import serve
from distq.manifests.files import read_files
from distq.scheduler.leader import Leader
from distq.scheduler.presence import Presence
from distq.scheduler.worker import Worker
from distq.store.backlog import read_backlog
from distq.store.informer import Informer
from distq.web.partitions import Partitions

GPU = "nvidia.com/gpu"
CUSTOMERS = ["acme", "acme", "acme", "globex", "initech", "umbrella", "hooli", "東京データ"]
SLOTS = {"cpu": 5, "gpu": 4}
_MOST_OBJECTS = 140


def render(report: str, seconds: float) -> None:
    time.sleep(seconds)
    if report.endswith("7"):
        raise ValueError(f"the template of {report} has no column 'total'")


def train(model: str, seconds: float) -> None:
    time.sleep(seconds)


class ThreadWorker(SimpleWorker):
    """Only the main thread may use signals."""

    death_penalty_class = TimerDeathPenalty

    def _install_signal_handlers(self) -> None:
        pass


def declare(client: FakeRedis) -> None:
    night = {"days": "Mon-Sun", "from": "22:00", "to": "06:00", "count": 8}
    objects = [
        distq.pool("cpu", slots=SLOTS["cpu"], capacity={"cpu": 16}),
        distq.pool("gpu", slots=SLOTS["gpu"], capacity={GPU: 4}),
        distq.throttle("each-customer", count=2, per="customer"),
        distq.throttle("partner-api", rate="12/m", selector="uses=partner-api"),
        distq.throttle("backfills", count=1, selector="kind=backfill", windows=[night]),
        *(
            distq.share(team, guaranteed={GPU: 2}, reclaim=False)
            for team in ("research", "production")
        ),
    ]
    distq.apply(client, objects, settings=distq.Settings(fair_by="customer"))
    distq.apply(client, read_files([str(Path(__file__).parent.parent / "examples")]), derive=True)


def submit_jobs(client: FakeRedis) -> None:
    space = open_partition(client, "default")
    distq.submit(client, "busy_demo.train", ("huge", 1), job_id="model-huge", requests={GPU: 8})
    for number in itertools.count(1):
        time.sleep(0 if number < 30 else random.expovariate(1.3))
        if read_backlog(space).objects > _MOST_OBJECTS:
            continue
        if number % 6:
            labels = {"customer": random.choice(CUSTOMERS)}
            labels |= random.choice([{}, {}, {}, {}, {"uses": "partner-api"}, {"kind": "backfill"}])
            name, seconds = f"report-{number}", round(random.uniform(1, 7), 1)
            options: dict[str, Any] = {"labels": labels, "requests": {"cpu": random.randint(1, 4)}}
        else:
            name, seconds = f"model-{number}", round(random.uniform(4, 14), 1)
            team = random.choice(["research", "research", "production"])
            options = {"share": team, "preemptible": True, "requests": {GPU: random.randint(1, 2)}}
        function = "render" if number % 6 else "train"
        distq.submit(client, f"busy_demo.{function}", (name, seconds), job_id=name, **options)


def run_a_program(client: FakeRedis) -> None:
    def resize(item: distq.Item) -> None:
        time.sleep(random.uniform(0.5, 3))
        if item.key.endswith(".tiff"):
            queue.fail(item, "it is not a kind of picture that this program reads")

    queue = distq.SchedulingQueue(client, "thumbnails")
    in_background(partial(queue.process, resize, concurrency=3))
    for number in itertools.count():
        queue.push(f"uploads/photo-{number % 200}.{'tiff' if number % 40 == 3 else 'jpg'}")
        time.sleep(0 if number < 12 else 0.7)


def in_background(work: Callable[[], object]) -> None:
    threading.Thread(target=work, daemon=True).start()


@click.command()
@serve.port
def main(port: int) -> None:
    """Show a busy, moving example in the dashboard."""
    logging.disable(logging.ERROR)  # The jobs that fail do so on purpose.
    client = FakeRedis(server=FakeServer())
    declare(client)
    informer = Informer(open_partition(client, "default"))
    worker = Worker(informer, BRIDGES)
    Leader(informer).start()
    Presence(informer.space, lambda: {"role": "worker", "cycles": worker.cycles}).start()
    for queue, count in SLOTS.items():
        for _ in range(count):
            in_background(ThreadWorker([queue], connection=client).work)
    for work in (worker.run, partial(submit_jobs, client), partial(run_a_program, client)):
        in_background(work)
    serve.run_server(Partitions(client, "default"), serve.LOOPBACK, port, allows_changes=True)


if __name__ == "__main__":
    main()

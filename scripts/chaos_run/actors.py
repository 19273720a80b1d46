"""The processes that use distq, as its users would."""

from __future__ import annotations

import logging
import os
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import redis

import distq
from benchmarks.make_hubs import make_pod
from chaos_run import tampering
from chaos_run.history import CPU_LIMITS, LEASE, Recorder, now
from distq.bridges.registry import BRIDGES, open_partition
from distq.scheduler.leader import Leader
from distq.scheduler.worker import Worker
from distq.store.informer import Informer
from distq.visibility.status import report_on

QUEUES = "work", "ranked"

_GANG_LABEL = "scheduling.x-k8s.io/pod-group"
_MOST_WAITING = 150


@dataclass(frozen=True)
class Stage:
    url: str
    folder: Path

    @property
    def closing(self) -> Path:
        """Exists once the producers are gone."""
        return self.folder / "closing"


class Actor:
    def __init__(self, stage: Stage, name: str) -> None:
        self.stage, self.name, self.chance = stage, name, random.Random(name)
        self.record = Recorder(stage.folder)
        self.client = distq.connect(stage.url, socket_timeout=1)
        self.informer = Informer(open_partition(self.client, "default").fail_fast())
        options: dict[str, Any] = {"lease": LEASE, "leader": False}
        limiter = distq.ExponentialBackoff(0.01, 0.1)
        self.work = distq.WorkQueue(self.client, QUEUES[0], rate_limiter=limiter, **options)
        self.ranked = distq.SchedulingQueue(
            self.client, QUEUES[1], initial_backoff=0.01, max_unschedulable=0.3, **options
        )

    def producer(self) -> None:
        self._in_threads(self._add_keys, self._apply_pods)

    def worker(self) -> None:
        self._in_threads(
            Worker(self.informer, BRIDGES, lease=LEASE).run, *[self._loop, self._batches] * 2
        )

    def leader(self) -> None:
        Leader(self.informer).start()
        self.work.run()
        self.ranked.run()
        self._in_threads()

    def kubelet(self) -> None:
        """Notes what is admitted, and deletes it in the next round. A gang goes in one call."""
        running: list[str] = []
        for _ in self._rounds(0.05):
            with suppress(redis.RedisError):
                workloads = report_on(self.informer).to_dict()["workloads"]
                scheduled = [key for key, w in workloads.items() if w["state"] == "scheduled"]
                self.record("saw", scheduled=scheduled)
                running = [key for key in running if key in scheduled]
                self._delete([*running, *self._abandoned_members()])
                running = scheduled

    def _abandoned_members(self) -> list[str]:
        """Those whose producer was killed before it had applied the rest of their gang."""
        if not self.stage.closing.exists():
            return []
        snapshot = self.informer.snapshot
        short = (
            members
            for gang, members in snapshot.members.items()
            if gang not in snapshot.gangs or len(members) < snapshot.gangs[gang].spec.min_member
        )
        return [key for members in short for key in members]

    def _delete(self, keys: list[str]) -> None:
        if keys:
            self.record("deleting", keys=keys)
            gangs = {self.informer.snapshot.workloads[key].gang or "" for key in keys} - {""}
            distq.delete(self.client, [*keys, *gangs])

    def _add_keys(self) -> None:
        for n in self._rounds(0.03):
            # A shared key is added again while it runs. It is used only briefly, and an own key
            # only once, so that no later add hides the loss of an earlier one.
            key = self.chance.choice([f"shared-{int(now() * 3)}", f"{self.name}-{n}"])
            queue, began = self.chance.choice(QUEUES), now()
            delay = self.chance.choice([0, 0, 0.2]) if queue == "work" else 0
            with suppress(redis.RedisError):
                if queue == "ranked":
                    self.ranked.push(key, self.chance.randrange(3))
                else:
                    self.work.add_after(key, delay)
                self.record("added", queue=queue, key=key, delay=delay, began=began)

    def _apply_pods(self) -> None:
        for n in self._rounds(0.06):
            with suppress(redis.RedisError):
                self.informer.sync()
                if len(self.informer.snapshot.workloads) < _MOST_WAITING:
                    self._apply(f"{self.name}-{n}", self.chance.choice([1, 1, 2, 4]))

    def _apply(self, name: str, size: int) -> None:
        team, cpu = self.chance.choice("ab"), self.chance.randint(1, 2)
        labels = {"team": team} | ({_GANG_LABEL: name} if size > 1 else {})
        pods = [make_pod(f"{name}-{n}", labels, cpu, self.chance.randrange(3)) for n in range(size)]
        keys = [f"Pod/default/{name}-{n}" for n in range(size)]
        throttles = [f"Throttle/default/{team}", "ClusterThrottle/all"]
        gang = name if size > 1 else None
        self.record("applying", keys=keys, cpu=cpu, throttles=throttles, gang=gang, size=size)
        if gang:
            distq.apply(self.client, [_pod_group(gang, size), pods.pop()])
        distq.apply(self.client, pods)
        self.record("applied", keys=keys)

    def _loop(self) -> None:
        for item in self.work:
            with suppress(distq.LeaseLost, redis.RedisError):
                if self.chance.random() < 0.1:
                    self.work.retry(item)
                else:
                    self._run("work", item)

    def _batches(self) -> None:
        for _ in self._rounds(0):
            with suppress(distq.LeaseLost, redis.RedisError):
                items = self.ranked.pop_many(2)
                if self.chance.random() < 0.1:
                    self.ranked.park(items.pop(), wake_on=["event"])
                if self.chance.random() < 0.1:
                    self.ranked.notify("event")
                if items and items[0].attempts == 1 and self.chance.random() < 0.1:
                    time.sleep(LEASE + 0.15)  # It dawdles, and comes back to a successor's lease.
                for item in items:
                    with self.ranked.hold(item):
                        self._run("ranked", item)
                self.ranked.done_many(items)

    def _run(self, queue: str, item: distq.Item) -> None:
        began = now()
        time.sleep(0.3 if item.attempts > 1 else self.chance.uniform(0, 0.04))
        self.record("ran", queue=queue, key=item.key, began=began)

    def _rounds(self, pause: float) -> Iterator[int]:
        for n in count():
            yield n
            time.sleep(pause)

    def _in_threads(self, *jobs: Callable[[], None]) -> None:
        for job in jobs:
            threading.Thread(target=job, daemon=True).start()
        while True:
            time.sleep(0.02)  # Signal handlers run only in this thread.


def play(stage: Stage, role: str, name: str) -> None:
    """The body of an actor's process."""
    logging.basicConfig(
        filename=stage.folder / "log", level="INFO", format=f"%(asctime)s {name} %(message)s"
    )
    actor = Actor(stage, name)

    def crash(error: BaseException | None) -> None:
        logging.error("crashed", exc_info=error)
        actor.record("crashed", who=name, error=repr(error))
        os._exit(1)

    threading.excepthook = lambda arguments: crash(arguments.exc_value)
    tampering.record_calls(actor.record)
    tampering.drop_replies_on_signal(actor.record)
    tampering.skew_clocks_on_signal(actor.chance)
    try:
        getattr(actor, role)()
    except Exception as error:
        crash(error)


def throttles() -> Iterator[dict[str, Any]]:
    for key, cpu in CPU_LIMITS.items():
        name, everywhere = key.rpartition("/")[2], key.startswith("Cluster")
        yield distq.throttle(
            name,
            requests={"cpu": cpu},
            selector=None if everywhere else {"team": name},
            namespace=None if everywhere else "default",
        )


def _pod_group(name: str, size: int) -> dict[str, Any]:
    kind = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup"}
    return kind | {"metadata": {"name": name}, "spec": {"minMember": size}}

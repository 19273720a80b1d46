"""Prometheus metrics. Gauges are read at each scrape, so a deleted object's series go away."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    Metric,
    SummaryMetricFamily,
)

from distq.bridges.registry import BRIDGES, delivery_queues, read_health
from distq.cache.snapshot import Snapshot
from distq.errors import DistqError
from distq.framework import cycle
from distq.queue.collector import queue_metrics, redis_up
from distq.queue.item import Item
from distq.redis.keyspace import Keyspace
from distq.redis.outage import FAILURES
from distq.scheduler.limit_metrics import limit_metrics, tenant_waits
from distq.scheduler.replica import Replica
from distq.tasks.reading import (
    HeldTasks,
    count_held,
    held_tenants,
    oldest_held,
    read_admitted,
    read_startable,
    summarize_held,
)
from distq.visibility.overview import waiting

_LONGEST_SILENCE = 3.0
"""Of Redis. Prometheus gives up on a scrape after 10 s, and then takes the worker to be down."""


class Metrics:
    def __init__(self, *, names_partitions: bool) -> None:
        """With ``names_partitions``, each replica's series have the label "partition"."""
        self.replicas: list[Replica] = []
        self._names_partitions = names_partitions
        self.registry = CollectorRegistry(auto_describe=False)
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self._waits = self._histogram("queue_wait_seconds", "From ready to popped", 0.001, 4, 10)
        self._attempts = self._histogram(
            "attempts", "A key's attempts so far, at each pop", 1, 2, 7
        )
        self._plugins = self._histogram(
            "plugin_seconds", "One call of a plugin", 1e-5, 4, 9, "plugin"
        )
        cycle.observe_plugins(lambda name, seconds: self._plugins.labels(name).observe(seconds))

    def add(self, replica: Replica) -> None:
        if replica.worker is not None:
            replica.worker.on_pop = self._popped
        self.replicas = [*self.replicas, replica]

    def collect(self) -> Iterator[Metric]:
        merged: dict[str, Metric] = {}
        replicas = self.replicas
        for replica, is_heard in zip(replicas, _hear_from_redis(replicas), strict=True):
            for metric in _of_replica(replica, is_heard):
                for sample in metric.samples if self._names_partitions else ():
                    sample.labels["partition"] = replica.name
                if (first := merged.setdefault(metric.name, metric)) is not metric:
                    first.samples += metric.samples
        yield from merged.values()

    def _histogram(
        self, name: str, text: str, first: float, factor: int, count: int, *labels: str
    ) -> Histogram:
        buckets = [first * factor**power for power in range(count)]
        return Histogram(f"distq_{name}", text, labels, buckets=buckets, registry=self.registry)

    def _popped(self, item: Item, now: int) -> None:
        self._waits.observe(max(now / 1000 - item.timestamp, 0))
        self._attempts.observe(item.attempts)


def _hear_from_redis(replicas: list[Replica]) -> list[bool]:
    """Whether each one's server answers soon. A silent one would hold a call for its time-out."""
    heard = [False] * len(replicas)

    def ask(index: int) -> None:
        with suppress(*FAILURES, DistqError):
            replicas[index].informer.space.check()
            heard[index] = True

    threads = [threading.Thread(target=ask, args=[n], daemon=True) for n in range(len(replicas))]
    give_up = time.monotonic() + _LONGEST_SILENCE
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(give_up - time.monotonic())
    return heard


def _of_replica(replica: Replica, is_heard: bool) -> Iterator[Metric]:
    yield from _own(replica)
    space = replica.informer.space
    try:
        shared = [*_queues(space), *_staleness(space), *_partition(replica)] if is_heard else []
    except (*FAILURES, DistqError):
        shared = []
    yield redis_up(bool(shared))
    yield from shared


def _own(replica: Replica) -> Iterator[Metric]:
    yield GaugeMetricFamily("distq_worker", "1 if this process takes keys", bool(replica.worker))
    yield GaugeMetricFamily("distq_leader", "1 if this process leads", replica.leading)
    yield GaugeMetricFamily(
        "distq_stalled", "1 if this process makes no progress", bool(replica.watchdog.stall)
    )
    if workers := replica.workers:
        results = sum((worker.results.copy() for worker in workers), Counter())
        cycles = CounterMetricFamily("distq_cycles", "This process's cycles", labels=["result"])
        for result in ("stored", "waiting", "refused", "lost", "ended"):
            cycles.add_metric([result], results[result])
        yield cycles
        yield CounterMetricFamily(
            "distq_preemptions", "Preemptions and drains that it began", results["evicting"]
        )
        yield CounterMetricFamily(
            "distq_evictions",
            "The workloads that those were to evict",
            sum(worker.evicted for worker in workers),
        )
        yield SummaryMetricFamily(
            "distq_workload_wait_seconds",
            "From due to scheduled, for the workloads that its cycles scheduled",
            sum(worker.scheduled for worker in workers),
            sum(worker.waited for worker in workers) / 1000,
        )
        yield CounterMetricFamily(
            "distq_commit_conflicts",
            "Cycles that ended otherwise than foreseen",
            sum(worker.conflicts for worker in workers),
        )


def _queues(space: Keyspace) -> Iterator[Metric]:
    yield from queue_metrics({"scheduler": space} | delivery_queues(space))
    for name, text, value in (c for bridge in BRIDGES for c in bridge.counters(space)):
        yield CounterMetricFamily(f"distq_{name}", text, value)
    text = "From due to admitted, for the jobs that need no cycle"
    yield SummaryMetricFamily("distq_job_wait_seconds", text, *read_admitted(space))


def _staleness(space: Keyspace) -> Iterator[Metric]:
    condition, stale = space.check(), read_health(space).stale
    yield GaugeMetricFamily(
        "distq_limits_lost",
        "1 while work is held for want of the limits",
        condition.has_lost_limits,
    )
    yield GaugeMetricFamily(
        "distq_replicas_lost", "Redis's replicas that writes go on without", condition.lost_replicas
    )
    yield GaugeMetricFamily("distq_stale_kinds", "Kinds that cannot be watched", len(stale))
    since = GaugeMetricFamily("distq_stale_since_seconds", "As a Unix time", labels=["kind"])
    for kind, each in stale.items():
        if each.since is not None:
            since.add_metric([kind], each.since / 1000)
    yield since


def _partition(replica: Replica) -> list[Metric]:
    """A partition's metrics. A stalled or partial replica leaves them to the others."""
    informer, space = replica.informer, replica.informer.space
    held, lengths, tenants = summarize_held(space), count_held(space), held_tenants(space)
    startable = GaugeMetricFamily(
        "distq_jobs_startable", "Jobs that more RQ workers could start", labels=["rq_queue"]
    )
    for queue, count in read_startable(space).items():
        startable.add_metric([queue], count)
    # This read grows with the tenants, so only the leader spends Redis's time on it.
    oldest = list(oldest_held(space)) if replica.leading else None
    while not informer.lock.acquire(timeout=0.1):
        if replica.watchdog.stall:
            return []
    try:
        informer.sync()
        if informer.is_partial:
            return []
        snapshot, now = informer.snapshot, informer.now
        limits = limit_metrics(snapshot, now, lengths, tenants)
        waits = [] if oldest is None else [tenant_waits(snapshot, now, oldest)]
        return [*_totals(snapshot, now, held), *limits, *waits, startable]
    finally:
        informer.lock.release()


def _totals(snapshot: Snapshot, now: int, held: HeldTasks) -> Iterator[Metric]:
    (waiters, longest, _), undecodable = waiting(snapshot, now), len(snapshot.undecodable)
    waiters, longest = waiters + held.total, max(longest, (now - (held.since or now)) / 1000)
    yield GaugeMetricFamily("distq_waiters", "Workloads and gangs in wait queues", waiters)
    yield GaugeMetricFamily("distq_longest_wait_seconds", "The oldest of those", longest)
    yield GaugeMetricFamily("distq_undecodable_rows", "Stored rows that are set aside", undecodable)

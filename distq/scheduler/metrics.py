"""Prometheus metrics. Gauges are read at each scrape, so a deleted object's series go away."""

from __future__ import annotations

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from distq.bridges.registry import BRIDGES, delivery_queues, read_health
from distq.cache.snapshot import Snapshot
from distq.errors import DistqError
from distq.framework import cycle
from distq.queue.collector import queue_metrics, redis_up
from distq.queue.item import Item
from distq.redis.outage import FAILURES
from distq.scheduler.leader import Leader
from distq.scheduler.limit_metrics import limit_metrics
from distq.scheduler.watchdog import Watchdog
from distq.scheduler.worker import Worker
from distq.store.informer import Informer
from distq.visibility.overview import waiting


class Metrics:
    def __init__(
        self, informer: Informer, worker: Worker | None, leader: Leader | None, watchdog: Watchdog
    ) -> None:
        self._watchdog = watchdog
        self._informer, self._worker, self._leader = informer, worker, leader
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
        if worker is not None:
            worker.on_pop = self._popped

    def collect(self) -> Iterator[Metric]:
        yield from self._own()
        try:
            shared = [*self._queues(), *self._staleness(), *self._partition()]
        except (*FAILURES, DistqError):
            shared = []
        yield redis_up(bool(shared))
        yield from shared

    def _histogram(
        self, name: str, text: str, first: float, factor: int, count: int, *labels: str
    ) -> Histogram:
        buckets = [first * factor**power for power in range(count)]
        return Histogram(f"distq_{name}", text, labels, buckets=buckets, registry=self.registry)

    def _popped(self, item: Item, now: int) -> None:
        self._waits.observe(max(now / 1000 - item.timestamp, 0))
        self._attempts.observe(item.attempts)

    def _own(self) -> Iterator[Metric]:
        leading = self._leader is not None and self._leader.leading
        yield GaugeMetricFamily("distq_leader", "1 if this process leads", leading)
        yield GaugeMetricFamily(
            "distq_stalled", "1 if this process makes no progress", bool(self._watchdog.stall)
        )
        if self._worker is not None:
            results = self._worker.results
            cycles = CounterMetricFamily("distq_cycles", "This process's cycles", labels=["result"])
            for result in ("stored", "waiting", "refused", "lost", "ended"):
                cycles.add_metric([result], results[result])
            yield cycles
            yield CounterMetricFamily(
                "distq_preemptions", "Preemptions and drains that it began", results["evicting"]
            )
            yield CounterMetricFamily(
                "distq_commit_conflicts",
                "Cycles that ended otherwise than foreseen",
                self._worker.conflicts,
            )

    def _queues(self) -> Iterator[Metric]:
        space = self._informer.space
        yield from queue_metrics({"scheduler": space} | delivery_queues(space))
        for name, text, value in (c for bridge in BRIDGES for c in bridge.counters(space)):
            yield CounterMetricFamily(f"distq_{name}", text, value)

    def _staleness(self) -> Iterator[Metric]:
        stale = read_health(self._informer.space).stale
        yield GaugeMetricFamily("distq_stale_kinds", "Kinds that cannot be watched", len(stale))
        since = GaugeMetricFamily("distq_stale_since_seconds", "As a Unix time", labels=["kind"])
        for kind, each in stale.items():
            if each.since is not None:
                since.add_metric([kind], each.since / 1000)
        yield since

    def _partition(self) -> list[Metric]:
        while not self._informer.lock.acquire(timeout=0.1):
            if self._watchdog.stall:  # The other replicas report the same figures.
                return []
        try:
            self._informer.sync()
            return list(_partition_gauges(self._informer.snapshot, self._informer.now))
        finally:
            self._informer.lock.release()


def _partition_gauges(snapshot: Snapshot, now: int) -> Iterator[Metric]:
    (waiters, longest, _), undecodable = waiting(snapshot, now), len(snapshot.undecodable)
    yield GaugeMetricFamily("distq_waiters", "Workloads and gangs in wait queues", waiters)
    yield GaugeMetricFamily("distq_longest_wait_seconds", "The oldest of those", longest)
    yield GaugeMetricFamily("distq_undecodable_rows", "Stored rows that are set aside", undecodable)
    yield from limit_metrics(snapshot, now)

"""Queues' depths and moves, for Prometheus."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from distq.errors import DistqError
from distq.queue.admin import Admin, read_moves
from distq.redis.keyspace import Keyspace
from distq.redis.outage import FAILURES
from distq.redis.twins import blocking_twin

if TYPE_CHECKING:
    from distq.queue import base, blocking


class QueueCollector(Collector):
    """Give it to ``prometheus_client.REGISTRY.register``. The queues may be of either kind.

    A scrape blocks while it reads Redis, so in asyncio serve it from a thread.
    """

    def __init__(self, *queues: blocking.Queue | base.Queue) -> None:
        self._spaces = [queue._space for queue in queues]

    def describe(self) -> Iterator[Metric]:
        """The metrics' names, which spares Prometheus a scrape when it is registered."""
        yield from queue_metrics({})

    def collect(self) -> Iterator[Metric]:
        """The queues' present depths, ages and moves."""
        try:
            queues = (
                Keyspace(blocking_twin(s.client), "queue", s.name, s.clock) for s in self._spaces
            )
            metrics = list(queue_metrics({space.name: space.fail_fast() for space in queues}))
        except (*FAILURES, DistqError):
            metrics = []
        yield redis_up(bool(metrics))
        yield from metrics


def redis_up(answered: bool) -> Metric:
    return GaugeMetricFamily("distq_redis_up", "1 if Redis answered this scrape", answered)


def queue_metrics(queues: Mapping[str, Keyspace]) -> Iterator[Metric]:
    depth = GaugeMetricFamily("distq_queue_depth", "Keys in each state", labels=["queue", "state"])
    age = GaugeMetricFamily("distq_queue_oldest_seconds", "The oldest ready key", labels=["queue"])
    moves = CounterMetricFamily(
        "distq_queue_moves", "Moves by cause", labels=["queue", "to", "event"]
    )
    lapses = CounterMetricFamily("distq_lapsed_leases", "Leases that lapsed", labels=["queue"])
    paused = GaugeMetricFamily("distq_queue_paused", "1 while it is paused", labels=["queue"])
    for name, queue in queues.items():
        seen, moved = Admin(queue).inspect(), read_moves(queue)
        age.add_metric([name], seen["oldestSeconds"] or 0)
        paused.add_metric([name], seen["paused"])
        lapses.add_metric([name], sum(events.get("lease_lapsed", 0) for events in moved.values()))
        for state, count in seen["depth"].items():
            depth.add_metric([name, state], count)
        for to, events in moved.items():
            for event, count in events.items():
                moves.add_metric([name, to, event], count)
    yield from (depth, age, moves, lapses, paused)

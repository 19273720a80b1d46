"""A Redis-backed scheduling queue and scheduler whose replicas are all active at once.

The names in ``__all__`` are the public interface. Every submodule is private, but ``asyncio``,
``celery`` and ``testing``.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from distq.bridges.rq.drafting import Gang
    from distq.bridges.rq.queue import Queue
    from distq.bridges.rq.serializer import MsgpackSerializer
    from distq.bridges.rq.submission import submit, submit_many
    from distq.clock import ManualClock
    from distq.errors import (
        BacklogFull,
        BackOff,
        DistqError,
        FormatError,
        InputError,
        LeaseLost,
        NotFound,
        QueueClosed,
        Throttled,
    )
    from distq.framework.extensions import cluster_filter, prioritizer
    from distq.manifests.files import load
    from distq.manifests.shorthand import flavor, pool, share, tenant, throttle
    from distq.model.labels import labels
    from distq.model.settings import Settings
    from distq.partition import apply, delete, requeue, set_priority
    from distq.pausing import pause, resume
    from distq.permits.current import assigned, settle
    from distq.permits.permit import permit
    from distq.queue.blocking import BinderQueue, SchedulingQueue, WorkQueue
    from distq.queue.collector import QueueCollector
    from distq.queue.item import Item
    from distq.queue.limiter import ExponentialBackoff, RateLimiter
    from distq.redis.connection import connect
    from distq.scheduler.simulation import simulate
    from distq.visibility.explanation import Explanation
    from distq.visibility.forecasts import forecast
    from distq.visibility.history import history
    from distq.visibility.replay import replay
    from distq.visibility.report import Report
    from distq.visibility.status import explain, status
    from distq.visibility.totals import usage

__all__ = [
    "BackOff",
    "BacklogFull",
    "BinderQueue",
    "DistqError",
    "Explanation",
    "ExponentialBackoff",
    "FormatError",
    "Gang",
    "InputError",
    "Item",
    "LeaseLost",
    "ManualClock",
    "MsgpackSerializer",
    "NotFound",
    "Queue",
    "QueueClosed",
    "QueueCollector",
    "RateLimiter",
    "Report",
    "SchedulingQueue",
    "Settings",
    "Throttled",
    "WorkQueue",
    "apply",
    "assigned",
    "cluster_filter",
    "connect",
    "delete",
    "explain",
    "flavor",
    "forecast",
    "history",
    "labels",
    "load",
    "pause",
    "permit",
    "pool",
    "prioritizer",
    "replay",
    "requeue",
    "resume",
    "set_priority",
    "settle",
    "share",
    "simulate",
    "status",
    "submit",
    "submit_many",
    "tenant",
    "throttle",
    "usage",
]

# Imported on first use: a queue's user needs no numpy, and `distq --help` no redis.
_HOMES = {
    "bridges.rq.drafting": ["Gang"],
    "bridges.rq.queue": ["Queue"],
    "bridges.rq.serializer": ["MsgpackSerializer"],
    "bridges.rq.submission": ["submit", "submit_many"],
    "clock": ["ManualClock"],
    "errors": [
        "BacklogFull",
        "BackOff",
        "DistqError",
        "FormatError",
        "InputError",
        "LeaseLost",
        "NotFound",
        "QueueClosed",
        "Throttled",
    ],
    "pausing": ["pause", "resume"],
    "permits.current": ["assigned", "settle"],
    "permits.permit": ["permit"],
    "visibility.explanation": ["Explanation"],
    "visibility.report": ["Report"],
    "manifests.files": ["load"],
    "manifests.shorthand": ["flavor", "pool", "share", "tenant", "throttle"],
    "model.labels": ["labels"],
    "model.settings": ["Settings"],
    "queue.blocking": ["BinderQueue", "SchedulingQueue", "WorkQueue"],
    "queue.collector": ["QueueCollector"],
    "queue.item": ["Item"],
    "queue.limiter": ["ExponentialBackoff", "RateLimiter"],
    "scheduler.simulation": ["simulate"],
    "framework.extensions": ["cluster_filter", "prioritizer"],
    "redis.connection": ["connect"],
    "visibility.status": ["explain", "status"],
    "visibility.forecasts": ["forecast"],
    "visibility.replay": ["replay"],
    "visibility.history": ["history"],
    "visibility.totals": ["usage"],
    "partition": ["apply", "delete", "requeue", "set_priority"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                value = globals()[name] = getattr(import_module(f"distq.{home}"), name)
                return value
        if name in ("asyncio", "celery", "testing"):
            return import_module(f"distq.{name}")
        raise AttributeError(f"module 'distq' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__all__)

"""The workers of each pool."""

from __future__ import annotations

from collections.abc import Iterable

from distq.bridges.registry import BRIDGES
from distq.redis.keyspace import Keyspace
from distq.visibility.usage import ClusterRow


def count_workers(space: Keyspace, rows: Iterable[ClusterRow]) -> None:
    """Fill in the pools' counts. A killed worker's record stays for minutes, and is left out."""
    pools = [row for row in rows if row.queue is not None]
    counts = (bridge.count_workers(space, [row.queue or "" for row in pools]) for bridge in BRIDGES)
    for row, *each in zip(pools, *filter(None, counts), strict=True):
        row.workers, row.busy_workers = sum(c.alive for c in each), sum(c.busy for c in each)

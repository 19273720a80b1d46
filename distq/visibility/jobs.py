"""The runners' side of a partition: the jobs that have ended, and the workers of each pool."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta

from distq.bridges.interface import Remains
from distq.bridges.registry import BRIDGES
from distq.redis.keyspace import Keyspace
from distq.tasks.reading import read_ends
from distq.visibility.answers import Answer, Page, Paging
from distq.visibility.usage import ClusterRow


class EndedQuery(Paging, kw_only=True):
    failed: Annotated[bool, Meta(description="Only the failures.")] = False
    key: Annotated[str, Meta(description="Only this job's.")] = ""


class EndedJob(Answer, kw_only=True):
    key: str
    outcome: str
    """finished, failed, stopped or canceled."""
    at: float
    """In seconds since 1970."""
    queue: str
    status: str
    """The status in its record. This and the next two may be empty once that has gone."""
    description: str
    error: str


def ended_jobs(space: Keyspace, query: EndedQuery) -> Page[EndedJob]:
    ends = read_ends(space, failed_only=query.failed)
    if query.key:
        ends += [] if query.failed else read_ends(space, failed_only=True)
        ends = sorted({end for end in ends if end.key == query.key}, key=lambda end: -end.at)
    page = query.page_of(ends)
    left = {end: each for b in BRIDGES for end, each in b.remains(space, page.items).items()}
    items = [
        EndedJob(
            key=end.key,
            outcome=end.outcome,
            at=end.at / 1000,
            queue=end.queue,
            **left.get(end, Remains())._asdict(),
        )
        for end in page.items
    ]
    return Page(items=items, total=page.total, next=page.next)


def count_workers(space: Keyspace, rows: Iterable[ClusterRow]) -> None:
    """Fill in the pools' counts. A killed worker's record stays for minutes, and is left out."""
    pools = [row for row in rows if row.queue is not None]
    counts = (bridge.count_workers(space, [row.queue or "" for row in pools]) for bridge in BRIDGES)
    for row, *each in zip(pools, *filter(None, counts), strict=True):
        row.workers, row.busy_workers = sum(c.alive for c in each), sum(c.busy for c in each)

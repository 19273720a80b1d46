"""RQ's side of a partition: the jobs that have ended, and the workers of each pool."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta

from distq.bridges.rq.ends import read_ends, read_remains
from distq.bridges.rq.names import own_prefix, prefixes_of
from distq.bridges.rq.workers import Workers
from distq.redis.keyspace import Keyspace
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
    """The job's status in RQ. This and the next two are empty once RQ has dropped the job."""
    description: str
    error: str


def ended_jobs(space: Keyspace, query: EndedQuery) -> Page[EndedJob]:
    ends = read_ends(space, failed_only=query.failed)
    if query.key:
        ends += [] if query.failed else read_ends(space, failed_only=True)
        ends = sorted({end for end in ends if end.key == query.key}, key=lambda end: -end.at)
    page = query.page_of(ends)
    items = [
        EndedJob(
            key=end.key, outcome=end.outcome, at=end.at / 1000, queue=end.queue, **left._asdict()
        )
        for end, left in zip(page.items, read_remains(space, page.items), strict=True)
    ]
    return Page(items=items, total=page.total, next=page.next)


def count_workers(space: Keyspace, rows: Iterable[ClusterRow]) -> None:
    """Fill in the pools' counts. A killed worker's record stays for minutes, and is left out."""
    if not (pools := [row for row in rows if row.queue is not None]):
        return
    applications = [Workers(space.client, p) for p in prefixes_of(space) or [own_prefix()]]
    for row in pools:
        listed = (worker for its in applications for worker in its.of_queue(row.queue or ""))
        alive = [worker for worker in listed if worker.birth and worker.is_connected is not False]
        row.workers, row.busy_workers = len(alive), sum(worker.is_busy for worker in alive)

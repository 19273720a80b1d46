"""The tasks that have ended, for programs and for the dashboard."""

from __future__ import annotations

import re
from datetime import date, datetime, timedelta
from itertools import islice
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from distq.bridges.interface import Remains
from distq.bridges.registry import BRIDGES, open_partition
from distq.errors import InputError
from distq.histories.moments import moment_of
from distq.histories.records import Filter, Record, latest_among, read_batch, search
from distq.histories.totals import plain
from distq.manifests.shorthand import Selecting, as_selector
from distq.model.quantity import UNIT
from distq.model.selector import Selector
from distq.redis.keyspace import Client, Keyspace
from distq.redis.request import KEYS_PER_CALL
from distq.store.partition import DEFAULT_PARTITION
from distq.visibility.answers import Answer, Paging, token_for

_BATCHES_PER_PAGE = 5


class EndedQuery(Paging, kw_only=True):
    failed: Annotated[bool, Meta(description="Only the failures.")] = False
    key: Annotated[str, Meta(description="Only this job's, by its key or its id.")] = ""
    label_selector: Annotated[str, Meta(description="Such as customer=42.")] = ""
    label: Annotated[str, Meta(description="One key=value, whose value may be any text.")] = ""
    since: Annotated[str, Meta(description="A date, a time, or an age such as 2h.")] = ""


class Ended(Answer, kw_only=True):
    key: str
    outcome: str
    """finished, failed, stopped or canceled."""
    at: float
    """In seconds since 1970."""
    labels: dict[str, str]
    waited_seconds: float
    waited_for: str | None
    """The limit that held it longest, if any did."""
    ran_seconds: float
    resources: dict[str, float]
    queue: str
    function: str
    error_line: str

    @staticmethod
    def fields_of(record: Record) -> dict[str, Any]:
        return {
            "key": record.key,
            "outcome": record.outcome,
            "at": record.at / 1000,
            "labels": record.labels or {},
            "waited_seconds": record.waited / 1000,
            "waited_for": record.cause or None,
            "ran_seconds": (record.ran or 0) / 1000,
            "resources": {name: plain(n / UNIT) for name, n in record.used.items()},
            "queue": record.queue,
            "function": record.work,
            "error_line": record.error,
        }


class EndedJob(Ended, kw_only=True):
    id: str
    """Tells this end from any other of the same key."""
    is_latest: bool
    """False once its key has been requeued or submitted again."""
    status: str
    """The status in its runner's record. This and the next are empty once that has gone."""
    description: str
    error: str
    """The whole traceback for a key's latest end, while that is kept, and otherwise the line."""


class EndedPage(Answer, kw_only=True):
    items: list[EndedJob]
    total: int | None
    """On all pages together, unless only a long search could tell."""
    next: str | None = msgspec.field(name="continue")
    """A long search may give a short page, or an empty one, that is not the last."""


def history(
    client: Client,
    selector: Selecting = None,
    since: datetime | date | timedelta | float | None = None,
    limit: int | None = 100,
    *,
    key: str = "",
    failed: bool = False,
    partition: str = DEFAULT_PARTITION,
) -> list[dict[str, Any]]:
    """Return the tasks that have ended and still have a record, the latest first.

    ``since`` is a time, or an age. ``key`` is a task's key or a job's id. A ``limit`` of None gives
    all. Each has key, labels, outcome, at, waitedSeconds, waitedFor, ranSeconds and resources.
    """
    if limit is not None and (type(limit) is not int or limit < 0):
        raise InputError(f"limit must be a whole number that is not negative, not {limit!r}")
    if not isinstance(key, str):
        raise InputError(f"key must be a task's key or a job's id, as text, not {key!r}")
    space = open_partition(client, partition)
    wanted = Filter(as_selector(selector), key, failed, moment_of(since) or 0)
    found = list(islice(search(space, wanted, limit or KEYS_PER_CALL), limit))
    # A killed work horse reports no error, but its RQ worker records one.
    silent = [each for each in found if each.outcome == "failed" and not each.error]
    lines = {each.id: each.error_line for each in _with_remains(space, silent)}
    for each in found:
        each.error = lines.get(each.number, each.error)
    return [msgspec.to_builtins(Ended(**Ended.fields_of(each))) for each in found]


def ended_jobs(space: Keyspace, query: EndedQuery) -> EndedPage:
    before = query.position or None
    if before and not re.fullmatch(r"[0-9a-f]{12}", before):
        raise InputError("continue must be the token that the page before gave")
    selector = as_selector(query.label_selector)
    if query.label:
        name, _, value = query.label.partition("=")
        selector = Selector({name: value}, selector.match_expressions)
    wanted = Filter(selector, query.key.strip(), query.failed, moment_of(query.since or None) or 0)
    found, size = list[Record](), query.limit + 1 if wanted.is_indexed else KEYS_PER_CALL
    for _ in range(_BATCHES_PER_PAGE):
        batch = read_batch(space, wanted, size, before)
        found, before = found + batch.records, batch.last
        if not before or len(found) > query.limit:
            break
    total = batch.total if wanted.is_indexed else None if before or query.after else len(found)
    before = found[query.limit - 1].number if found[query.limit :] else before
    items = _with_remains(space, found[: query.limit])
    return EndedPage(items=items, total=total, next=before and token_for(before))


def _with_remains(space: Keyspace, records: list[Record]) -> list[EndedJob]:
    latest = latest_among(space, (record.key for record in records))
    left = {n: each for bridge in BRIDGES for n, each in bridge.remains(space, records).items()}
    items = []
    for record in records:
        is_latest, remains = record.number in latest, left.get(record.number, Remains())
        if not is_latest:  # The runner's record tells of a later run.
            remains = Remains(remains.status, record.description)
        item = EndedJob(
            **Ended.fields_of(record), id=record.number, is_latest=is_latest, **remains._asdict()
        )
        item.error_line = item.error_line or remains.error.strip().rpartition("\n")[2]
        item.error = item.error or record.error
        items.append(item)
    return items

"""What each tenant has used, and how much work has ended by hour and by day."""

from __future__ import annotations

import logging
from collections import defaultdict
from datetime import date, datetime, timedelta
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from distq.bridges.registry import open_partition
from distq.errors import InputError
from distq.histories import moments, totals
from distq.histories.spreadsheet import to_csv
from distq.histories.totals import DAY_MS, HOURS, Block, Sums, Table, Totals
from distq.redis.keyspace import Client, Keyspace
from distq.store.partition import DEFAULT_PARTITION
from distq.visibility.answers import Answer, Page, Paging

log = logging.getLogger("distq")

_HOUR_MS, _DAYS_CHARTED = 3_600_000, 30
_Day = Annotated[
    str, Meta(description="A date in UTC, or an age such as 30d. Its day is included.")
]


class Period(Answer, kw_only=True):
    by: Annotated[str, Meta(min_length=1, description="A label's key.")] = "customer"
    since: _Day = ""
    until: _Day = ""


class UsageQuery(Paging, kw_only=True):
    by: Annotated[str, Meta(min_length=1, description="A label's key.")] = "customer"
    since: _Day = ""
    until: _Day = ""
    search: Annotated[str, Meta(description="A part of the label's value.")] = ""


class Used(Answer, kw_only=True):
    count: int
    failed: int
    canceled: int
    ran_seconds: float
    waited_seconds: float
    resources: dict[str, float]
    """The sum of what the tasks settled, or else requested."""
    resource_seconds: dict[str, float]
    """What they requested and did not settle, times their run times."""


class UsageRow(Used, kw_only=True):
    value: str | None
    """None for all the values that were too many to tell apart."""


class UsagePage(Page[UsageRow], kw_only=True):
    warning: str | None = None


class ActivityQuery(Answer, kw_only=True):
    period: Literal["day", "month"] = "day"
    label: Annotated[str, Meta(description="One key=value. It goes only with a month.")] = ""


class Step(Used, kw_only=True):
    at: float
    """When its hour or its day begins, in seconds since 1970."""


class Activity(Answer, kw_only=True):
    step_seconds: int
    steps: list[Step]
    """The oldest first. The last is still going on."""
    total: Used


def usage(
    client: Client,
    by: str = "customer",
    since: datetime | date | timedelta | float | None = None,
    *,
    until: datetime | date | timedelta | float | None = None,
    partition: str = DEFAULT_PARTITION,
) -> dict[str | None, dict[str, Any]]:
    """Return the totals of the ended tasks, for each value of the label ``by``.

    They are kept by days in UTC, so the whole days of ``since`` and ``until`` are included. Each
    has count, failed, canceled, ranSeconds, waitedSeconds, resources and resourceSeconds.
    """
    found, warning = _read(open_partition(client, partition), by, since, until)
    if warning:
        log.warning("%s", warning)
    table = Table.of(found.blocks)
    return dict(zip(table.values, table.described(), strict=True))


def usage_page(space: Keyspace, query: UsageQuery) -> UsagePage:
    """The values that have run longest come first."""
    found, warning = _read(space, query.by, query.since or None, query.until or None)
    text, table = query.search.strip().casefold(), Table.of(found.blocks)
    values, ran = [value or "" for value in table.values], table.column("r").tolist()
    rows = (row for row, value in enumerate(values) if text in value.casefold())
    page = query.page_of(sorted(rows, key=lambda row: (-ran[row], values[row])))
    shown = table.only(page.items)
    items = [
        msgspec.convert(row | {"value": value}, UsageRow)
        for value, row in zip(shown.values, shown.described(), strict=True)
    ]
    return UsagePage(items=items, total=page.total, next=page.next, warning=warning)


def usage_csv(space: Keyspace, period: Period) -> str:
    """One row for each day and value."""
    found, warning = _read(space, period.by, period.since or None, period.until or None)
    if warning:
        log.warning("%s", warning)
    days = defaultdict[int, list[Block]](list)
    for block in found.blocks:
        days[block.day].append(block)
    rows = list[tuple[str, str | None, dict[str, Any]]]()
    for day in sorted(days):
        table = Table.of(days[day])
        each = sorted(zip(table.values, table.described(), strict=True), key=lambda p: p[0] or "")
        rows += ((_date(day), value, row) for value, row in each)
    return to_csv(period.by, rows)


def activity(space: Keyspace, query: ActivityQuery) -> Activity:
    size, length = (_HOUR_MS, 24) if query.period == "day" else (DAY_MS, _DAYS_CHARTED)
    now = round(1000 * space.clock.now()) if space.clock else moments.now()
    steps = range(now // size - length + 1, now // size + 1)
    label, is_pair, value = query.label.partition("=")
    if query.label and not (label and is_pair and query.period == "month"):
        raise InputError("label must be key=value, and goes only with period=month")
    blocks = totals.read_totals(space, label or HOURS, steps[0] * size // DAY_MS).blocks
    sums = defaultdict[int, dict[str, float]](lambda: defaultdict(float))
    rows: list[tuple[int, Sums]] = (
        [(day * DAY_MS, row) for day, row in totals.by_day(blocks, value).items()]
        if label
        else [(b.day * DAY_MS + int(h or 0) * _HOUR_MS, row) for b in blocks for h, row in b.rows()]
    )
    whole = defaultdict[str, float](float)
    for at, row in rows:
        for name, amount in row.items() if at // size in steps else ():
            sums[at // size][name] += amount
            whole[name] += amount
    *each, total = Table.of_rows([*map(sums.__getitem__, steps), whole]).described()
    return Activity(
        step_seconds=size // 1000,
        steps=[
            msgspec.convert(row | {"at": n * size / 1000}, Step)
            for n, row in zip(steps, each, strict=True)
        ],
        total=msgspec.convert(total, Used),
    )


def check_by(by: object) -> None:
    if not (isinstance(by, str) and by):
        raise InputError(f"by must be the key of a label, such as customer, not {by!r}")


def _read(
    space: Keyspace, by: str, since: moments.Moment | None, until: moments.Moment | None
) -> tuple[Totals, str | None]:
    check_by(by)
    first, end = (moments.moment_of(since) or 0) // DAY_MS, moments.moment_of(until)
    last = None if end is None else end // DAY_MS
    if last is not None and last < first:
        raise InputError("since must not be on a later day than until")
    found = totals.read_totals(space, by, first, last)
    if found.cut is None or found.cut < first:
        return found, None
    return found, (
        f"the totals up to {_date(found.cut)} are incomplete, "
        "as they took more than the setting usage_megabytes allows"
    )


def _date(day: int) -> str:
    return (date(1970, 1, 1) + timedelta(days=day)).isoformat()

"""``distq top``: a partition, live."""

from __future__ import annotations

import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import click

from distq.cli import options
from distq.cli.output import rate_text, windows_text
from distq.cli.shares import share_table
from distq.cli.text import table
from distq.text import duration, printable, some

if TYPE_CHECKING:
    from distq.redis.keyspace import Keyspace
    from distq.store.excerpt import Excerpt
    from distq.visibility.overview import Activity
    from distq.visibility.usage import Bar, ClusterRow, Limit

_BAR = 20
_VALUES_SHOWN = 5
_WITHOUT_A_SCREEN = 100, 50
_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l", "\x1b[?25h\x1b[?1049l"  # The alternate screen, no cursor.
_HOME, _ERASE_LINE, _ERASE_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"


class Section(NamedTuple):
    """A table that may be cut short."""

    rows: int
    text: Callable[[int], str]
    """With that many of its first rows."""


@click.command()
@click.option("--interval", type=options.Seconds(0.1, 3600), default=2, help="Between updates.")
@click.option("--all", "whole", is_flag=True, help="Print one view, with every row.")
@options.url
@options.partition
def top(interval: float, whole: bool, url: str, partition: str) -> None:
    """Watch queue depths, rates, workers, and the fullest pools, shares and throttles.

    When piped, it prints one screenful after one interval.

    \b
      distq top --interval 1
    """
    import redis

    from distq.visibility.overview import read_activity

    space = options.open_space(url, partition)
    before, then = read_activity(space), time.monotonic()
    if whole or not sys.stdout.isatty():
        time.sleep(interval)
        height = sys.maxsize if whole else shutil.get_terminal_size(_WITHOUT_A_SCREEN).lines
        click.echo(_view(space, read_activity(space), before, time.monotonic() - then, height))
        return
    click.echo(_ENTER, nl=False)
    try:
        with suppress(KeyboardInterrupt):
            while True:
                try:
                    seen, now = read_activity(space), time.monotonic()
                    height = shutil.get_terminal_size().lines
                    _draw(_view(space, seen, before, max(now - then, interval), height))
                    before, then = seen, now
                except redis.RedisError as error:
                    _draw(printable(f"Redis: {error}"))
                time.sleep(interval)
    finally:
        click.echo(_LEAVE, nl=False)


def _draw(text: str) -> None:
    width, height = shutil.get_terminal_size()
    screen = "\n".join(line[: width - 1] + _ERASE_LINE for line in text.splitlines()[:height])
    click.echo(_HOME + screen + _ERASE_BELOW, nl=False)


def _view(space: Keyspace, seen: Activity, before: Activity, seconds: float, height: int) -> str:
    from distq.store.excerpt import Excerpt
    from distq.tasks.reading import held_tenants
    from distq.visibility.limits import below_own_limits
    from distq.visibility.overview import TURNS_SHOWN

    def rate(now: int, then: int) -> str:
        return f"{max(now - then, 0) / seconds:,.1f}"

    (excerpt := Excerpt(space)).add_clusters()
    excerpt.add_totals(all_lengths=True)
    depth = {s: str(n) for s, n in seen.depth.items() if s not in ("waiting", "delayed")}
    depth |= {"undelivered": str(seen.undelivered), "oldest": duration(seen.oldest_seconds)}
    rates = ", ".join(
        f"{state} {rate(seen.moves.get(state, 0), before.moves.get(state, 0))}"
        for state in ("ready", "served", "parked", "backoff")
    )
    head = [
        printable(f"Partition: {space.name}  Leader: {seen.leader or 'none'}")
        + "  PAUSED" * seen.paused,
        table([*map(str.upper, depth)], [[*depth.values()]]),
        f"Moves a second: {rates}",
    ]
    head += [] if seen.processes else ["No workers."]
    if undecodable := sorted(excerpt.snapshot.undecodable):
        head.append(printable(f"Rows that do not decode: {some(undecodable)}"))
    of_tasks = below_own_limits(excerpt.snapshot, excerpt.now, held_tenants(space))
    if turns := [*dict.fromkeys(of_tasks + seen.turns)][:TURNS_SHOWN]:
        head.append(printable(f"Next in turn: {', '.join(turns)}"))

    cycles = {process.name: process.cycles for process in before.processes}
    processes = [
        [
            each.name,
            each.role + ", leading" * each.leading + ", STALLED" * each.stalled,
            str(each.cycles),
            rate(each.cycles, cycles.get(each.name, each.cycles)),
        ]
        for each in sorted(seen.processes, key=lambda each: (not each.stalled, not each.leading))
    ]
    header = ["PROCESS", "ROLE", "CYCLES", "A SECOND"]
    sections = [Section(len(processes), lambda count: table(header, processes[:count]))]
    sections += _usage(excerpt, sys.maxsize if height == sys.maxsize else _VALUES_SHOWN)
    return _fitted("\n".join(head), [section for section in sections if section.rows], height)


def _fitted(head: str, sections: list[Section], height: int) -> str:
    """Every section gets the same number of rows, as far as it has them."""

    def with_rows(count: int) -> str:
        parts = [
            text(count) + f"\n(and {rows - count:,} more: --all shows them)" * (rows > count)
            for rows, text in sections
        ]
        return "\n\n".join([head, *parts])

    count = min(max((section.rows for section in sections), default=1), height)
    while (text := with_rows(count)).count("\n") >= height and count > 1:
        count -= 1
    return text


def _usage(excerpt: Excerpt, values_shown: int) -> list[Section]:
    from distq.tasks.reading import count_held
    from distq.visibility.shares import share_summaries
    from distq.visibility.usage import Limits, cluster_row, fullest_clusters

    snapshot = excerpt.snapshot
    limits, clusters = Limits(snapshot, excerpt.now), fullest_clusters(snapshot)
    shares = sorted(share_summaries(snapshot).items(), key=lambda item: -float(item[1]["share"]))
    accounts = [
        account
        for key in filter(limits.values.__contains__, limits.keys)
        for account in (key, *limits.values[key][:values_shown])
    ]
    # A held task has one pool. Any other waiter counts for every cluster of its kind.
    held, with_choice = count_held(excerpt.space), snapshot.ledger.waiters.lengths.copy()
    with_choice["Pool"] -= sum(held[cluster.key] for cluster in clusters)
    waiting = {c.key: held[c.key] + max(with_choice[c.key_kind()], 0) for c in clusters}
    columns = ["RESOURCE", "", "USED/LIMIT", "WAITING"]
    noun = "POOL" if all(cluster.kind == "Pool" for cluster in clusters) else "CLUSTER"

    def of_clusters(count: int) -> str:
        rows = [
            _cluster(cluster_row(snapshot, c, waiting=waiting[c.key])) for c in clusters[:count]
        ]
        return table([noun, *columns], rows)

    def of_throttles(count: int) -> str:
        rows = [_throttle(limits.row(account, {})) for account in accounts[:count]]
        return table(["THROTTLE", *columns, ""], rows)

    return [
        Section(len(clusters), of_clusters),
        Section(len(shares), lambda count: share_table(dict(shares[:count]))),
        Section(len(accounts), of_throttles),
    ]


def _fullest(bars: list[Bar]) -> list[str]:
    if not bars:
        return ["-", "", "no limit"]
    filled = ("#" * min(round(bars[0].fullness * _BAR), _BAR)).ljust(_BAR, ".")
    return [bars[0].resource, f"[{filled}]", f"{bars[0].used}/{bars[0].limit}"]


def _cluster(row: ClusterRow) -> list[str]:
    return [row.key + " (no RQ worker)" * row.unserved, *_fullest(row.bars), str(row.waiting)]


def _throttle(row: Limit) -> list[str]:
    from msgspec import to_builtins

    fields = to_builtins(row)
    notes = rate_text(fields) if row.values is None else [f"the fullest of {row.values}"]
    notes += windows_text(fields) if row.value is None else []
    return [row.name, *_fullest(row.bars), str(row.waiting), "; ".join(notes)]

"""``distq top``: a partition, live."""

from __future__ import annotations

import shutil
import sys
import time
from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from distq.cli import options
from distq.cli.output import Fields, rate_text, windows_text
from distq.cli.shares import share_table
from distq.cli.text import duration, table
from distq.text import printable, some

if TYPE_CHECKING:
    from distq.visibility.overview import Bar

_BAR = 20
_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l", "\x1b[?25h\x1b[?1049l"  # The alternate screen, no cursor.
_HOME, _ERASE_LINE, _ERASE_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"


@click.command()
@click.option("--interval", type=options.Seconds(0.1, 3600), default=2, help="Between updates.")
@options.url
@options.partition
def top(interval: float, url: str, partition: str) -> None:
    """Watch queue depths, rates, workers, the leader, the shares and the throttles.

    When piped, it prints one view after one interval.

    \b
      distq top --interval 1
    """
    import redis

    from distq.visibility.overview import overview

    space = options.open_space(url, partition)
    before, then = overview(space), time.monotonic()
    if not sys.stdout.isatty():
        time.sleep(interval)
        click.echo(_view(partition, overview(space), before, time.monotonic() - then))
        return
    click.echo(_ENTER, nl=False)
    try:
        with suppress(KeyboardInterrupt):
            while True:
                try:
                    seen, now = overview(space), time.monotonic()
                    _draw(_view(partition, seen, before, max(now - then, interval)))
                    before, then = seen, now
                except redis.RedisError as error:
                    _draw(printable(f"Redis: {error}"))
                time.sleep(interval)
    finally:
        click.echo(_LEAVE, nl=False)


def _draw(text: str) -> None:
    width, height = shutil.get_terminal_size()
    lines = text.splitlines()
    if len(lines) > height:
        lines[height - 1 :] = [f"(and {len(lines) - height + 1} more lines)"]
    screen = "\n".join(line[: width - 1] + _ERASE_LINE for line in lines)
    click.echo(_HOME + screen + _ERASE_BELOW, nl=False)


def _view(partition: str, seen: Fields, before: Fields, seconds: float) -> str:
    def rate(now: int, then: int) -> str:
        return f"{max(now - then, 0) / seconds:,.1f}"

    paused = "  PAUSED" if seen["paused"] else ""
    depth = {
        state: str(n) for state, n in seen["depth"].items() if state not in ("waiting", "delayed")
    }
    depth |= {"undelivered": str(seen["undelivered"]), "oldest": duration(seen["oldestSeconds"])}
    moves, earlier = (
        Counter({p: sum(e.values()) for p, e in s["moves"].items()}) for s in (seen, before)
    )
    rates = ", ".join(
        f"{p} {rate(moves[p], earlier[p])}" for p in ("ready", "served", "parked", "backoff")
    )
    processes = [
        [
            name,
            fields["role"]
            + ", leading" * (name == seen["leader"])
            + ", STALLED" * ("stalled" in fields),
            str(fields["cycles"]),
            rate(fields["cycles"], before["processes"].get(name, fields)["cycles"]),
        ]
        for name, fields in sorted(seen["processes"].items())
    ]
    parts = [
        printable(f"Partition: {partition}  Leader: {seen['leader'] or 'none'}{paused}"),
        table([*map(str.upper, depth)], [[*depth.values()]]) + f"\nMoves a second: {rates}",
        table(["PROCESS", "ROLE", "CYCLES", "A SECOND"], processes) if processes else "No workers.",
    ]
    if seen["undecodable"]:
        parts.append(printable(f"Policies that do not decode: {some(seen['undecodable'])}"))
    if seen["turns"]:
        parts.append(printable(f"Next in turn: {', '.join(seen['turns'])}"))
    if shares := seen["shares"]:
        highest_first = sorted(shares.items(), key=lambda item: -float(item[1]["share"]))
        parts.append(share_table(dict(highest_first), with_waiting=False))
    if bars := sorted(seen["throttles"], key=lambda bar: -bar.fullness.share):
        parts.append(table(["THROTTLE", "RESOURCE", "", "USED/LIMIT"], [*map(_row, bars)]))
    return "\n\n".join(parts)


def _row(bar: Bar) -> list[str]:
    """An account's fullest resource."""
    from distq.model.quantity import format_amount
    from distq.model.rate import RATE

    share, name, used, limit = bar.fullness
    notes = rate_text(bar.summary) if bar.values is None else [f"the fullest of {bar.values}"]
    notes += [] if "value" in bar.summary else windows_text(bar.summary)
    if name is None:
        return [bar.name, "-", "", "; ".join(["no limit", *notes])]
    filled = ("#" * min(round(share * _BAR), _BAR)).ljust(_BAR, ".")
    figures = f"{format_amount(name, used)}/{format_amount(name, limit)}"
    resource = "admissions" if name == RATE else name
    return [bar.name, resource, f"[{filled}]", "; ".join([figures, *notes])]

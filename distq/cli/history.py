"""Commands about the work that has ended."""

from __future__ import annotations

from datetime import datetime
from typing import Any

import click

from distq.cli import options
from distq.cli.output import show
from distq.cli.text import table
from distq.text import duration

since = click.option("--since", metavar="TIME", help="A date, a time, or an age such as 2h or 30d.")


@click.command()
@click.argument("key", default="")
@click.option("-l", "--selector", help='Only those with these labels: "customer=42".')
@click.option("--failed", is_flag=True, help="Only the failures.")
@since
@click.option("--limit", type=click.IntRange(min=1), default=50, help="At most so many.")
@options.output
@options.url
@options.partition
def history(output: str, url: str, **asked: Any) -> None:
    """Show the tasks that have ended, the latest first. KEY is a key or a job's id.

    \b
      distq history -l customer=42 --since 1d
    """
    from distq.visibility.history import history

    show({"items": history(options.connect(url), **asked)}, output, _history_text)


@click.command()
@click.option(
    "--by", metavar="LABEL", default="customer", show_default=True, help="Add up by this."
)
@since
@click.option("--until", metavar="TIME", help="Likewise. Days are in UTC, and both are included.")
@click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "json", "csv"]),
    default="table",
    help="CSV has a row for each day and value.",
)
@options.url
@options.partition
def usage(by: str, output: str, url: str, partition: str, **days: Any) -> None:
    """Show what the ended tasks have used, for each value of a label.

    \b
      distq usage --by customer --since 2027-01-01 --until 2027-01-31 -o csv
    """
    from distq.visibility.totals import Period, usage, usage_csv

    space = options.open_space(url, partition)
    if output == "csv":
        period = Period(by=by, since=days["since"] or "", until=days["until"] or "")
        click.echo(usage_csv(space, period).encode(), nl=False)
        return
    found = usage(space.client, by, partition=partition, **days)
    rows = sorted(found.items(), key=lambda row: -row[1]["ranSeconds"])
    show({"by": by, "items": [{"value": v, **row} for v, row in rows]}, output, _usage_text)


def _history_text(fields: dict[str, Any]) -> list[str]:
    header = "ENDED", "KEY", "OUTCOME", "WAITED", "FOR", "RAN", "USED", "LABELS", "ERROR"
    rows = [
        [
            datetime.fromtimestamp(each["at"]).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z"),
            each["key"],
            each["outcome"],
            duration(each["waitedSeconds"]),
            each["waitedFor"] or "-",
            duration(each["ranSeconds"]),
            _pairs(each["resources"]),
            _pairs(each["labels"]),
            each["errorLine"],
        ]
        for each in fields["items"]
    ]
    return [table(header, rows) if rows else "No such task has a record."]


def _usage_text(fields: dict[str, Any]) -> list[str]:
    header = fields["by"].upper(), "TASKS", "FAILED", "RAN", "MEAN WAIT", "USED"
    rows = [
        [
            "(all others)" if row["value"] is None else row["value"],
            str(row["count"]),
            str(row["failed"]),
            duration(row["ranSeconds"]),
            duration(row["waitedSeconds"] / max(row["count"], 1)),
            _pairs(row["resources"]),
        ]
        for row in fields["items"]
    ]
    return [table(header, rows) if rows else "No task with that label has ended in that time."]


def _pairs(values: dict[str, Any]) -> str:
    return ",".join(f"{name}={value}" for name, value in sorted(values.items())) or "-"

"""Commands about the work that has ended, and what that says of the work to come."""

from __future__ import annotations

from datetime import datetime
from typing import Any

import click

from distq.cli import options
from distq.cli.output import show
from distq.cli.text import table
from distq.text import duration, printable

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


@click.command()
@click.argument("selector")
@options.output
@options.url
@options.partition
def forecast(selector: str, output: str, url: str, partition: str) -> None:
    """Say when the backlog that SELECTOR selects will have ended.

    For one job's start, use `distq explain`.

    \b
      distq forecast customer=42
    """
    from distq.visibility.forecasts import forecast

    show(forecast(options.connect(url), selector, partition=partition), output, _forecast_text)


def _forecast_text(fields: dict[str, Any]) -> list[str]:
    if fields["noForecast"]:
        return [printable(f"There is no forecast, as {fields['noForecast']}.")]
    earliest, latest = map(_seconds, fields["endsInRange"])
    ends = f"in {_seconds(fields['endsInSeconds'])}, and likely in {earliest} to {latest}"
    return [f"Its backlog of {fields['waiting']:,} is expected to have ended {ends}."]


def _counts(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> dict[str, int]:
    pairs = [each.rpartition("=") for each in given]
    if not all(queue and count.isascii() and count.isdecimal() for queue, _, count in pairs):
        raise click.BadParameter("write it as QUEUE=COUNT")
    return {queue: int(count) for queue, _, count in pairs}


@click.command()
@click.argument("files", nargs=-1)
@click.option(
    "--by", metavar="LABEL", default="customer", show_default=True, help="A row for each."
)
@since
@click.option("--without", multiple=True, metavar="KEY", help="Delete this limit. Repeatable.")
@click.option(
    "--workers",
    metavar="QUEUE=COUNT",
    multiple=True,
    callback=_counts,
    help="Have so many workers on this queue. Repeatable.",
)
@options.output
@options.url
@options.partition
def replay(files: tuple[str, ...], output: str, url: str, **proposal: Any) -> None:
    """Show each tenant's real waits, beside those under the limits in FILES.

    FILES are laid over the present limits, as `distq apply` would. Nothing is changed.

    \b
      distq replay enterprise-gets-20.yaml --since 1d
      distq replay --workers exports=12
    """
    from distq.manifests.files import read_files
    from distq.visibility.replay import replay

    found = replay(options.connect(url), read_files(files), **proposal)
    found["tenants"] = [{"value": value, **row} for value, row in found["tenants"].items()]
    show(found, output, _replay_text)


def _replay_text(fields: dict[str, Any]) -> list[str]:
    if not fields["all"]:
        return ["No task that has run has a record, so there is nothing to replay."]

    def waits(summary: dict[str, Any]) -> str:
        figures = " / ".join(_seconds(summary[name]) for name in ("meanSeconds", "p95Seconds"))
        return figures + f", and {summary['never']:,} never start" * bool(summary["never"])

    def change(row: dict[str, Any]) -> tuple[float, float]:
        before, after = row["present"], row["proposed"]
        return after["never"], abs((after["meanSeconds"] or 0) - (before["meanSeconds"] or 0))

    rows = [*sorted(fields["tenants"], key=change, reverse=True), fields["all"]]
    columns = "real", "present", "proposed"
    cells = [
        [
            "(none)" if (value := row.get("value", "(all)")) is None else value,
            str(row["count"]),
            *(waits(row[c]) for c in columns),
        ]
        for row in rows
    ]
    header = fields["by"].upper(), "TASKS", "REAL", "PRESENT LIMITS", "PROPOSED"
    notes = [f"Mean wait / 95th percentile, since {_local(fields['since'])}."]
    if count := fields["notSimulated"]:
        notes += [f"Waits for a pause, a share, a gang or pools, kept as they were: {count:,}."]
    return [table(header, cells), "\n".join(notes)]


def _seconds(seconds: float | None) -> str:
    """Keep a tenth of the unit, since these figures are compared and billed."""
    return duration(seconds, tenths=True)


def _local(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")


def _history_text(fields: dict[str, Any]) -> list[str]:
    header = "ENDED", "KEY", "OUTCOME", "WAITED", "FOR", "RAN", "USED", "LABELS", "ERROR"
    rows = [
        [
            _local(each["at"]),
            each["key"],
            each["outcome"],
            _seconds(each["waitedSeconds"]),
            each["waitedFor"] or "-",
            _seconds(each["ranSeconds"]),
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
            _seconds(row["ranSeconds"]),
            _seconds(row["waitedSeconds"] / max(row["count"], 1)),
            _pairs(row["resources"]),
        ]
        for row in fields["items"]
    ]
    return [table(header, rows) if rows else "No task with that label has ended in that time."]


def _pairs(values: dict[str, Any]) -> str:
    return ",".join(f"{name}={value}" for name, value in sorted(values.items())) or "-"

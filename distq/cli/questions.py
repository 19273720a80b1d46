"""Commands that only look."""

from __future__ import annotations

import shutil
import sys
from datetime import datetime
from functools import partial
from typing import Any

import click

from distq.cli import options
from distq.cli.errors import Failure
from distq.cli.output import explanation_text, report_text, show
from distq.cli.progress import progress
from distq.cli.summary import screenful, summary_of, summary_text
from distq.text import printable


@click.command()
@click.option("-n", "--namespace", default="", help="Only the workloads in this namespace.")
@click.option("-l", "--selector", default="", help='Only those with these labels: "team=a".')
@click.option(
    "--state", "states", metavar="STATE", multiple=True, help="Such as throttled. Repeatable."
)
@click.option("--summary", is_flag=True, help="Count them by state and reason, and list none.")
@options.output
@options.url
@options.partition
def status(
    namespace: str,
    selector: str,
    states: tuple[str, ...],
    summary: bool,
    output: str,
    url: str,
    partition: str,
) -> None:
    """Show the workloads and throttles, and why work waits.

    On a terminal, a long report is cut to its summary and one screenful.

    \b
      distq status -n ml --state throttled
      distq status --summary -o json
    """
    from distq.store.informer import Informer
    from distq.visibility.query import Query
    from distq.visibility.status import report_on

    named, as_json = ",".join(states), output == "json"
    query = Query(namespace=namespace, label_selector=selector)
    query.state, query.shown_as = (named, "") if as_json else ("", named)
    query.check()
    fields = report_on(Informer(options.open_space(url, partition)), query).to_dict()
    if summary:
        show(summary_of(fields) if as_json else fields, output, summary_text)
    elif sys.stdout.isatty():
        show(fields, output, partial(screenful, height=shutil.get_terminal_size().lines))
    else:
        show(fields, output, report_text)


@click.command()
@click.argument("key")
@click.argument("more_files", nargs=-1, metavar="")
@click.option(
    "-f", "--file", "files", multiple=True, metavar="FILES", help="Read these, not Redis."
)
@options.output
@options.now
@options.url
@options.partition
@options.plugins
@options.settings
def explain(
    key: str,
    more_files: tuple[str, ...],
    files: tuple[str, ...],
    output: str,
    now: datetime | None,
    url: str,
    partition: str,
    settings: dict[str, Any],
) -> None:
    """Say why the workload KEY waits and when it will start, or where it goes.

    It changes nothing.

    \b
      distq explain Placement/shop/web
      distq explain Placement/shop/web -f examples/
    """
    from distq.manifests.files import read_files
    from distq.manifests.parsing import with_settings
    from distq.visibility.status import explain

    if files:
        explanation = explain(with_settings(read_files(files + more_files), settings), key, now=now)
    elif more_files or now or settings:
        raise click.UsageError("Files, --now and the settings options go with -f.")
    else:
        explanation = explain(options.connect(url), key, partition=partition)
    show(explanation.to_dict(), output, explanation_text)


@click.command()
@click.option("--timeout", type=options.Seconds(min=0), help="Give up, with exit status 1.")
@options.url
@options.partition
def wait(timeout: float | None, url: str, partition: str) -> None:
    """Wait until the workers have nothing left to do.

    That is, every change is followed up, and nothing is ready, leased, backing off or undelivered.
    On a live hub, every kind must also be current.

    \b
      distq apply pods/ && distq wait --timeout 60
    """
    from distq.bridges.registry import read_health
    from distq.store.backlog import wait_until_settled

    space = options.open_space(url, partition)
    if timeout is None and (problem := read_health(space).problem):
        click.echo(printable(f"Waiting, while {problem}"), err=True)
    with progress() as on_progress:
        left = wait_until_settled(space, timeout, on_progress)
    if not left.settled:
        counts = f"{left.ready} ready, {left.leased} leased, {left.backoff} backing off"
        hint = "" if left.leader else "; no leader is running (start `distq worker`)"
        hint += "; the queue is paused" * left.paused
        hint += f"; {problem}" if (problem := read_health(space).problem) else ""
        raise Failure(
            f"not settled after {timeout:g} s: {counts}, {left.undelivered} undelivered{hint}"
        )


@click.command()
@click.option("--repair", is_flag=True, help="First correct any usage that has drifted.")
@options.url
@options.partition
def check(repair: bool, url: str, partition: str) -> None:
    """Audit the stored state, and exit with 1 on a breach.

    Each row must decode, each key be in one state, and each account's usage equal the sum of the
    claims on it. Workers may go on running, also during a repair.

    \b
      distq check --partition tenant-a
      distq check --repair
    """
    from distq.store.repair import repair as repair_partition
    from distq.visibility.audit import audit

    space = options.open_space(url, partition)
    for line in repair_partition(space) if repair else ():
        click.echo(printable(f"Repaired {line}"))
    violations = audit(space)
    click.echo("\n".join(map(printable, violations)) or "No breaches.")
    if violations:
        raise Failure(f"found {len(violations)} breach{'' if len(violations) == 1 else 'es'}")

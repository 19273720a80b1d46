"""Commands that change jobs and Celery tasks."""

from __future__ import annotations

from collections.abc import Sequence

import click

from distq.cli import options
from distq.cli.errors import Failure
from distq.text import printable, some


@click.command()
@click.argument("keys", nargs=-1, metavar="KEY...")
@options.selecting
@options.url
@options.partition
def requeue(
    keys: tuple[str, ...],
    selector: str | None,
    namespace: str | None,
    url: str,
    partition: str,
) -> None:
    """Run jobs or Celery tasks again, under their quotas.

    A KEY may be any job that has ended. -l selects among those that have failed.

    \b
      distq requeue Job/default/report-7
      distq requeue -l customer=acme
    """
    from distq.partition import requeue
    from distq.tasks.changing import task_keys

    _require_some(keys, selector)
    client, named = options.open_space(url, partition).client, task_keys(keys)
    done = requeue(client, named, selector=selector, namespace=namespace, partition=partition)
    _report(done, "requeued", named, "not ended, or not found")


# So that a negative priority is not taken for an option.
@click.command("set-priority", context_settings={"ignore_unknown_options": True})
@click.argument("words", nargs=-1, required=True, metavar="KEY... PRIORITY")
@options.selecting
@options.url
@options.partition
def set_priority(
    words: tuple[str, ...],
    selector: str | None,
    namespace: str | None,
    url: str,
    partition: str,
) -> None:
    """Change the priority of jobs or Celery tasks. Higher is released first.

    \b
      distq set-priority Job/default/report-7 100
      distq set-priority -l kind=backfill -5
    """
    from distq.partition import set_priority
    from distq.tasks.changing import task_keys

    numbers = [word for word in words if word.removeprefix("-").isdecimal()]
    if len(numbers) != 1:
        raise click.UsageError("Give one PRIORITY, which is a whole number.")
    keys = [word for word in words if word not in numbers]
    _require_some(keys, selector)
    client, named = options.open_space(url, partition).client, task_keys(keys)
    priority = int(numbers[0])
    done = set_priority(
        client, named, priority, selector=selector, namespace=namespace, partition=partition
    )
    _report(done, f"has the priority {priority}", named, "not found")


def _require_some(keys: Sequence[str], selector: str | None) -> None:
    if not keys and selector is None:
        raise click.UsageError("Give a KEY, or --selector.")


def _report(done: Sequence[str], result: str, named: Sequence[str], otherwise: str) -> None:
    for key in done:
        click.echo(printable(f"{key} {result}"))
    if missing := sorted({*named} - {*done}):
        raise Failure(f"{some(missing)} {otherwise}")
    if not done:
        click.echo("None selected.", err=True)

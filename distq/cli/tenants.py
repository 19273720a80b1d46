"""Commands for one customer's work."""

from __future__ import annotations

from typing import Any

import click

from distq.cli import options
from distq.cli.errors import Failure
from distq.text import printable


def _pairs(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in value for value in values):
        raise click.BadParameter(f"write it as {param.metavar}")
    return dict(value.split("=", 1) for value in values)


@click.command()
@click.argument("label")
@click.argument("value")
@click.option("--count", type=int, help="How many may run at once.")
@click.option(
    "--request",
    "requests",
    metavar="RESOURCE=AMOUNT",
    multiple=True,
    callback=_pairs,
    help="How much they may hold together. Repeatable.",
)
@click.option("--rate", help="How often they may start, such as 100/m.")
@click.option(
    "--unit-rate",
    "rates",
    metavar="RESOURCE=RATE",
    multiple=True,
    callback=_pairs,
    help="How much they may spend, such as tokens=200000/m. Repeatable.",
)
@click.option("--max-waiting", type=int, help="How many may wait.")
@click.option("--weight", type=int, default=1, help="Its turns for another tenant's one.")
@click.option("--throttle", metavar="NAME", help="Only in this throttle.")
@options.url
@options.partition
def tenant(label: str, value: str, url: str, partition: str, **limits: Any) -> None:
    """Give the work whose LABEL has this VALUE limits of its own.

    They replace all that it had of its own before.

    \b
      distq tenant customer 42 --count 20 --weight 3
    """
    from distq.manifests.shorthand import tenant
    from distq.partition import apply

    manifest, client = tenant(label, value, **limits), options.open_space(url, partition).client
    for key, result in apply(client, [manifest], partition=partition).items():
        click.echo(f"{key} {result}")


@click.command()
@click.argument("selector")
@options.url
@options.partition
def pause(selector: str, url: str, partition: str) -> None:
    """Let nothing start that SELECTOR selects, in any namespace.

    \b
      distq pause customer=acme
    """
    from distq.pausing import pause

    is_new = pause(options.open_space(url, partition).client, selector, partition=partition)
    click.echo(printable(f"{selector} {'paused' if is_new else 'was paused already'}"))


@click.command()
@click.argument("selector")
@options.url
@options.partition
def resume(selector: str, url: str, partition: str) -> None:
    """End the pause that has this very SELECTOR.

    \b
      distq resume customer=acme
    """
    from distq.pausing import resume

    if not resume(options.open_space(url, partition).client, selector, partition=partition):
        raise Failure(f"no pause has the selector {selector}: `distq status` lists those there are")
    click.echo(printable(f"{selector} resumed"))

"""``distq serve``: the dashboard."""

from __future__ import annotations

import logging
import os
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import click

from distq.cli import options
from distq.errors import DistqError

if TYPE_CHECKING:
    from distq.web.partitions import Partitions

LOOPBACK, PORT = "127.0.0.1", 8765
port = click.option(
    "--port", type=click.IntRange(0, 65535), default=PORT, show_default=True, help="0 for any."
)


@click.command()
@port
@click.option("--address", default=LOOPBACK, show_default=True, help="Any other needs a token.")
@click.option("--allow-changes", is_flag=True, help="Offer to requeue, cancel, pause and so on.")
@options.url
@options.partition
@options.plugins
def serve(port: int, address: str, allow_changes: bool, url: str, partition: str) -> None:
    """Show the partitions and queues in a browser, and as a JSON API.

    The token is DISTQ_TOKEN. If it needs one and that is not set, it makes one up and prints it.

    \b
      distq serve --allow-changes
    """
    require_extra()
    from distq.store.memory import collect_seldom
    from distq.web.partitions import Partitions

    collect_seldom()
    logging.getLogger("distq").setLevel(logging.INFO)
    run_server(
        Partitions(options.connect(url), partition), address, port, allows_changes=allow_changes
    )


def require_extra() -> None:
    if not all(map(find_spec, ("starlette", "uvicorn"))):
        raise DistqError("this needs the extra `web`: install distq[web]")


def run_server(partitions: Partitions, address: str, port: int, **options: Any) -> None:
    from distq.web.server import Server

    server = Server(
        partitions, address, port, token=os.environ.get("DISTQ_TOKEN") or None, **options
    )
    click.echo(f"The dashboard is at {server.link}  (Ctrl-C stops it)", err=True)
    server.run()

"""The commands that serve HTTP: the dashboard, and the webhook."""

from __future__ import annotations

import logging
import os
from importlib.util import find_spec
from pathlib import Path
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


_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.option(
    "--certificate", type=_FILE, required=True, help="In PEM. A new one needs no restart."
)
@click.option("--key", type=_FILE, required=True, help="The certificate's key, in PEM.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8443, show_default=True, help="0 for any."
)
@click.option("--address", default=LOOPBACK, show_default=True, help="In a pod, give ::.")
def webhook(certificate: Path, key: Path, port: int, address: str) -> None:
    """Gate new Pods and suspend new Jobs, as an API server's webhook.

    The Helm chart runs it on clusters that have no MutatingAdmissionPolicy.

    \b
      distq webhook --certificate tls.crt --key tls.key
    """
    require_extra()
    from distq.web.webhook import make_server

    server = make_server(address, port, certificate, key)
    click.echo(f"The webhook is at {server.url}", err=True)
    server.run()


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

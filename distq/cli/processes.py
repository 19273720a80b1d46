"""Commands that run until they are told to stop."""

from __future__ import annotations

import logging
import signal
from collections.abc import Callable
from contextlib import ExitStack
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

import click

from distq.cli import options
from distq.cli.errors import Failure

if TYPE_CHECKING:
    from distq.bridges.kubernetes.bridge import Bridge
    from distq.store.mirror import Mirror

log = logging.getLogger("distq")


@click.command()
@click.option(
    "--lease",
    type=options.Seconds(min=0.1),
    default=30,
    show_default=True,
    help="How long a dead worker's keys wait before others get them.",
)
@click.option("--no-leader", is_flag=True, help="Do not stand for election.")
@click.option("--kubernetes", is_flag=True, help="Read and write the objects of an API server.")
@click.option("--shadow", is_flag=True, help="Only read them, and report where distq would differ.")
@click.option("--kubeconfig", metavar="FILE", help="Default: as kubectl finds it, or in-cluster.")
@click.option(
    "--kube-qps",
    "qps",
    type=click.FloatRange(min=0, min_open=True),
    default=100,
    show_default=True,
    help="Requests a second, for this replica.",
)
@click.option("--all-placements", is_flag=True, help="Also take those that OCM would schedule.")
@click.option(
    "--karmada-scheduler",
    metavar="NAME",
    default="distq",
    show_default=True,
    help="Take the bindings with this schedulerName.",
)
@click.option("--kubefleet", is_flag=True, help="Take KubeFleet's placements.")
@options.url
@options.partition
@options.plugins
def worker(
    lease: float, no_leader: bool, kubernetes: bool, url: str, partition: str, **hub: Any
) -> None:
    """Schedule queued work. Run as many as you like.

    On SIGTERM it commits what it has decided, hands back the rest, and exits.
    """
    from distq.runtime.leader import Leader
    from distq.runtime.worker import Worker

    if hub["shadow"] and partition == "default":
        partition = "shadow"
    mirror = _open_mirror(url, partition)
    worker = Worker(mirror, lease=lease)
    helpers: list[Leader | Bridge] = [] if no_leader else [Leader(mirror)]
    if kubernetes or hub["shadow"]:
        helpers.append(_open_bridge(mirror, lease, hub))
    _on_stop(worker.stop)
    log.info("working on %r", partition)
    with ExitStack() as running:
        for helper in helpers:
            helper.start()
            running.callback(helper.stop)
        worker.run()
    log.info("stopped after %d cycles", worker.cycles)


@click.command()
@options.url
@options.partition
@options.plugins
def leader(url: str, partition: str) -> None:
    """Fire the timers and follow the change log, when elected.

    Workers do this too, unless they are given --no-leader.
    """
    from distq.runtime.leader import Leader

    leader = Leader(_open_mirror(url, partition))
    stop: SimpleQueue[None] = SimpleQueue()  # Unlike an Event, it is safe in a signal handler.
    _on_stop(lambda: stop.put(None))
    log.info("standing for leader of %r", partition)
    leader.start()
    stop.get()
    leader.stop()


def _open_mirror(url: str, partition: str) -> Mirror:
    from distq.store.mirror import Mirror
    from distq.store.reading import read_progress

    space = options.open_space(url, partition)
    read_progress(space)  # A wrong address or password is an error now; an outage later is not.
    log.setLevel(logging.INFO)
    return Mirror(space)


def _open_bridge(mirror: Mirror, lease: float, hub: dict[str, Any]) -> Bridge:
    from distq.bridges.kubernetes.intake import Options

    try:
        from distq.bridges.kubernetes.bridge import Bridge
    except ImportError:
        raise Failure("this needs the extra `kubernetes`: install distq[kubernetes]") from None
    return Bridge(mirror, Options(**hub), lease=lease)


def _on_stop(stop: Callable[[], None]) -> None:
    def handle(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # A second signal ends the process at once.
        stop()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, handle)

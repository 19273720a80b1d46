"""Commands that run until they are told to stop."""

from __future__ import annotations

import logging
import signal
from collections.abc import Callable
from queue import SimpleQueue
from typing import TYPE_CHECKING

import click

from distq.cli import options

if TYPE_CHECKING:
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
@options.url
@options.partition
@options.plugins
def worker(lease: float, no_leader: bool, url: str, partition: str) -> None:
    """Schedule queued work. Run as many as you like.

    On SIGTERM it commits what it has decided, hands back the rest, and exits.
    """
    from distq.runtime.leader import Leader
    from distq.runtime.worker import Worker

    mirror = _open_mirror(url, partition)
    worker, leader = Worker(mirror, lease=lease), None if no_leader else Leader(mirror)
    _on_stop(worker.stop)
    log.info("working on %r", partition)
    if leader is not None:
        leader.start()
    try:
        worker.run()
    finally:
        if leader is not None:
            leader.stop()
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


def _on_stop(stop: Callable[[], None]) -> None:
    def handle(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # A second signal ends the process at once.
        stop()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, handle)

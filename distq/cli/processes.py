"""Commands that run until they are told to stop."""

from __future__ import annotations

import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Protocol

import click

from distq.cli import options
from distq.cli.errors import Failure

if TYPE_CHECKING:
    from distq.bridges.kubernetes.bridge import Bridge
    from distq.runtime.leader import Leader
    from distq.runtime.worker import Worker
    from distq.store.mirror import Mirror

log = logging.getLogger("distq")


class Helper(Protocol):
    def start(self) -> None: ...

    def stop(self) -> None: ...


def _set_log_format(ctx: click.Context, param: click.Parameter, value: str) -> None:
    if ctx.obj is not None:
        ctx.obj.as_json = value == "json"


def _observability(command: options.Command) -> options.Command:
    port = click.option(
        "--metrics-port",
        type=click.IntRange(1, 65535),
        help="Serve /metrics, /healthz and /readyz.",
    )
    address = click.option(
        "--metrics-address",
        default="127.0.0.1",
        envvar="DISTQ_METRICS_ADDRESS",
        show_default=True,
        show_envvar=True,
        help="In a pod, give 0.0.0.0.",
    )
    log_format = click.option(
        "--log-format",
        type=click.Choice(["plain", "json"]),
        default="plain",
        expose_value=False,
        callback=_set_log_format,
    )
    return port(address(log_format(command)))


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
@_observability
@options.url
@options.partition
@options.plugins
def worker(
    lease: float,
    no_leader: bool,
    kubernetes: bool,
    metrics_port: int | None,
    metrics_address: str,
    url: str,
    partition: str,
    **hub: Any,
) -> None:
    """Schedule queued work. Run as many as you like.

    On SIGTERM it commits what it has decided, hands back the rest, and exits.

    \b
      distq worker --metrics-port 9090
      distq worker --shadow --kubeconfig hub.yaml
    """
    from distq.runtime.leader import Leader
    from distq.runtime.worker import Worker

    if hub["shadow"] and partition == "default":
        partition = "shadow"
    mirror = _open_mirror(url, partition)
    worker = Worker(mirror, lease=lease)
    leader = None if no_leader else Leader(mirror)
    helpers = _helpers(mirror, worker, leader, metrics_address, metrics_port)
    if kubernetes or hub["shadow"]:
        helpers.append(_open_bridge(mirror, lease, hub))
    _on_stop(worker.stop)
    log.info("working on %r", partition)
    with _running(helpers):
        worker.run()
    log.info("stopped after %d cycles", worker.cycles)


@click.command()
@_observability
@options.url
@options.partition
@options.plugins
def leader(metrics_port: int | None, metrics_address: str, url: str, partition: str) -> None:
    """Fire the timers and follow the change log, when elected.

    Workers do this too, unless they are given --no-leader.

    \b
      distq leader --log-format json
    """
    from distq.runtime.leader import Leader

    mirror = _open_mirror(url, partition)
    helpers = _helpers(mirror, None, Leader(mirror), metrics_address, metrics_port)
    stop: SimpleQueue[None] = SimpleQueue()  # Unlike an Event, it is safe in a signal handler.
    _on_stop(lambda: stop.put(None))
    log.info("standing for leader of %r", partition)
    with _running(helpers):
        stop.get()


def _helpers(
    mirror: Mirror, worker: Worker | None, leader: Leader | None, address: str, port: int | None
) -> list[Helper]:
    from distq.runtime.presence import Presence

    def describe() -> dict[str, Any]:
        return {"role": "worker" if worker else "leader", "cycles": worker.cycles if worker else 0}

    helpers: list[Helper] = [Presence(mirror.space, describe), *filter(None, [leader])]
    if port is not None:
        from distq.runtime.metrics import Metrics
        from distq.runtime.probes import Probes

        metrics = Metrics(mirror, worker, leader)
        helpers.append(Probes(address, port, mirror, metrics, loads=worker is not None))
    return helpers


@contextmanager
def _running(helpers: list[Helper]) -> Iterator[None]:
    with ExitStack() as stack:
        for helper in helpers:
            helper.start()
            stack.callback(helper.stop)
        yield


def _open_mirror(url: str, partition: str) -> Mirror:
    from distq.store.memory import collect_seldom
    from distq.store.mirror import Mirror
    from distq.store.reading import read_progress

    space = options.open_space(url, partition)
    read_progress(space)  # A wrong address or password is an error now; an outage later is not.
    log.setLevel(logging.INFO)
    collect_seldom()
    return Mirror(space.hurried())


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

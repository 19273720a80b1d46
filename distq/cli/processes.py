"""Commands that run until they are told to stop."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from distq.cli import options

if TYPE_CHECKING:
    from distq.redis.keyspace import Keyspace


def _set_log_format(ctx: click.Context, param: click.Parameter, value: str) -> None:
    if ctx.obj is not None:
        ctx.obj.as_json = value == "json"


def _split_names(ctx: click.Context, param: click.Parameter, values: list[str]) -> tuple[str, ...]:
    return tuple(name for value in values for name in value.replace(",", " ").split())


def _process_options(command: options.Command) -> options.Command:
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
        help="In a pod, give :: for every address, of IPv4 and IPv6.",
    )
    log_format = click.option(
        "--log-format",
        type=click.Choice(["plain", "json"]),
        default="plain",
        help="With json, each line is one object.",
        expose_value=False,
        callback=_set_log_format,
    )
    stall_timeout = click.option(
        "--stall-timeout",
        type=options.Seconds(1, 86400),
        default=20,
        show_default=True,
        help="How long one cycle may take, before its key is made dead and the rest passed on.",
    )
    return stall_timeout(port(address(log_format(command))))


@click.command()
@click.option(
    "--lease",
    type=options.Seconds(min=0.1),
    default=30,
    show_default=True,
    help="How long a dead worker's keys wait before others get them.",
)
@click.option(
    "--apply",
    "files",
    metavar="FILE",
    multiple=True,
    type=click.Path(exists=True),
    help="Apply this file or folder at the start, and whenever Redis has lost it. Repeatable.",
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
@click.option(
    "--kube-namespace",
    "namespace",
    metavar="NAME",
    default="distq",
    show_default=True,
    help="Where to keep the ConfigMap that outlasts a loss of Redis's data.",
)
@click.option("--all-placements", is_flag=True, help="Also take those that OCM would schedule.")
@click.option(
    "--karmada-scheduler",
    "karmada_schedulers",
    metavar="NAME",
    multiple=True,
    default=["distq"],
    show_default=True,
    callback=_split_names,
    help="Take the bindings with this schedulerName. Repeatable.",
)
@click.option("--kubefleet", is_flag=True, help="Take KubeFleet's placements.")
@click.option(
    "--kueue", is_flag=True, help="Read Kueue's queues, and admit and evict in its place."
)
@click.option("--volcano", is_flag=True, help="Read Volcano's PodGroups as gangs.")
@click.option("--pod-group-phase", is_flag=True, help="Write the PodGroups' status.phase.")
@click.option(
    "--ignore",
    "ignored",
    metavar="KIND",
    multiple=True,
    callback=_split_names,
    help="Decide as if the hub had nothing of this kind or API group. Repeatable.",
)
@_process_options
@options.url
@options.partitions
@options.plugins
def worker(
    lease: float,
    files: tuple[str, ...],
    no_leader: bool,
    kubernetes: bool,
    stall_timeout: float,
    metrics_port: int | None,
    metrics_address: str,
    url: str,
    partitions: list[str],
    **hub: Any,
) -> None:
    """Schedule queued work. Run as many as you like.

    On SIGTERM it commits what it has decided, hands back the rest, and exits.

    \b
      distq worker --metrics-port 9090
      distq worker --partition "team-*"
      distq worker --shadow --kubeconfig hub.yaml
    """
    from distq.bridges.registry import bridge_named

    follows_a_hub = kubernetes or hub["shadow"]
    _run(
        url,
        ["shadow"] if hub["shadow"] and partitions == ["default"] else partitions,
        works=True,
        leads=not no_leader,
        lease=lease,
        restore=_applying(files) if files else None,
        stall_timeout=stall_timeout,
        metrics_address=metrics_address,
        metrics_port=metrics_port,
        services=bridge_named("kubernetes").services(**hub) if follows_a_hub else (),
    )


@click.command()
@_process_options
@options.url
@options.partitions
@options.plugins
def leader(url: str, partitions: list[str], **config: Any) -> None:
    """Fire the timers and follow the change log, when elected.

    Workers do this too, unless they are given --no-leader.

    \b
      distq leader --log-format json
    """
    _run(url, partitions, works=False, leads=True, **config)


def _applying(files: tuple[str, ...]) -> Callable[[Keyspace], object]:
    from distq.manifests.files import read_files
    from distq.partition import apply_parsed, parse_for_apply

    def apply(space: Keyspace) -> None:
        """They are read anew each time, as a mounted file may have changed."""
        apply_parsed(space, parse_for_apply(read_files(files), None, derive=False), derive=False)

    return apply


def _run(url: str, partitions: list[str], **config: Any) -> None:
    from distq.scheduler.process import Process
    from distq.scheduler.replica import Config

    client = options.connect(url)
    logging.getLogger("distq").setLevel(logging.INFO)
    Process(client, partitions, Config(**config)).run()

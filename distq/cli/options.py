"""Options that several commands share."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable
from dataclasses import fields
from datetime import UTC, datetime
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from distq.errors import InputError

if TYPE_CHECKING:
    from distq.redis.keyspace import Client, Keyspace

Command = Callable[..., None]


def connect(url: str) -> Client:
    from distq.redis.connection import connect

    try:
        return connect(url)
    except InputError as error:
        raise click.BadParameter(str(error), param_hint="--redis") from None


def open_space(url: str, partition: str) -> Keyspace:
    from distq.bridges.registry import open_partition

    return open_partition(connect(url), partition)


def _named(ctx: click.Context, param: click.Parameter, value: str) -> str:
    if not value or not value.isprintable():
        raise click.BadParameter("expected a name")
    return value


def _import_plugins(ctx: click.Context, param: click.Parameter, modules: tuple[str, ...]) -> None:
    if modules and "" not in sys.path:
        sys.path.append("")  # A module in the current folder, as `python -m` would find it.
    for module in modules:
        try:
            import_module(module)
        except Exception as error:
            raise click.BadParameter(f"cannot import {module!r}: {error!r}") from None


def _time(ctx: click.Context, param: click.Parameter, text: str | None) -> datetime | None:
    if text is None:
        return None
    from distq.model.times import parse_time

    try:
        return datetime.fromtimestamp(parse_time(text) / 1000, UTC)
    except (ValueError, OverflowError) as error:
        raise click.BadParameter(str(error)) from None


class Seconds(click.FloatRange):
    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        seconds = super().convert(value, param, ctx)
        if math.isnan(seconds):
            self.fail("expected a number of seconds", param, ctx)
        return seconds


url = click.option(
    "--redis",
    "url",
    metavar="URL",
    envvar="DISTQ_REDIS_URL",
    default="redis://localhost:6379/0",
    show_envvar=True,
    help="One server, a Sentinel's service or a cluster. Default: localhost.",
)
partition = click.option(
    "--partition",
    metavar="NAME",
    envvar="DISTQ_PARTITION",
    default="default",
    show_envvar=True,
    callback=_named,
    help="One independent scheduler's data in that Redis.",
)


class _Name(click.types.StringParamType):
    """The variable holds one, even if it has spaces."""

    name = "name"

    def split_envvar_value(self, rv: str) -> list[str]:
        return [rv]


partitions = click.option(
    "--partition",
    "partitions",
    type=_Name(),
    multiple=True,
    envvar="DISTQ_PARTITION",
    default=["default"],
    show_envvar=True,
    callback=lambda ctx, param, names: [_named(ctx, param, name) for name in names],
    help='A partition of that Redis, or a pattern such as "team-*". Repeatable.',
)
output = click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "json"]),
    default="table",
    help="For people, or for programs.",
)
now = click.option("--now", metavar="TIME", callback=_time, help="Decide as of this RFC 3339 time.")
plugins = click.option(
    "--plugin",
    metavar="MODULE",
    multiple=True,
    envvar="DISTQ_PLUGINS",
    show_envvar=True,
    expose_value=False,
    callback=_import_plugins,
    help="Import a module that registers filters or prioritizers. Repeatable.",
)


def settings(command: Command) -> Command:
    """Pass ``settings``, a dict of those that are given."""

    @click.option("--throttler-name", metavar="NAME", help="Default: kube-throttler.")
    @click.option(
        "--scheduler-name",
        "scheduler_names",
        metavar="NAME",
        multiple=True,
        help='Count only this scheduler\'s Pods. Repeatable. Default: all, for which give "".',
    )
    @click.option(
        "--throttled-on-equal/--no-throttled-on-equal", default=None, help="Refuse an exact fit."
    )
    @click.option(
        "--keep-room-after",
        type=Seconds(min=0),
        help="Keep freed quota for whoever has waited this long. Default: 300.",
    )
    @click.option(
        "--status-lag",
        type=Seconds(min=0),
        help="How late a Karmada cluster's status may be. Default: 60.",
    )
    @click.option(
        "--require-throttle/--no-require-throttle",
        default=None,
        help="Refuse jobs that no throttle selects.",
    )
    @click.option(
        "--require-label",
        "require_labels",
        metavar="LABEL",
        multiple=True,
        help='Refuse jobs that lack this label. Repeatable. For none, give "".',
    )
    @click.option(
        "--fair-by",
        metavar="LABEL",
        help='Its values take turns for freed room. For none, give "".',
    )
    @click.option(
        "--fair-usage",
        metavar="WHAT",
        help='Turns go by the recent use of "time" or of a resource. For plain turns, give "".',
    )
    @click.option(
        "--fair-sharing/--no-fair-sharing",
        default=None,
        help="Give a cohort's spare quota to the queue with the lowest share.",
    )
    @click.option(
        "--min-run-time",
        type=Seconds(min=0),
        help="Preempt nothing that has run for less than this. Default: 0.",
    )
    @click.option(
        "--karmada-feature",
        "karmada_features",
        metavar="NAME",
        multiple=True,
        help="WorkloadAffinity, MultiplePodTemplatesScheduling or EmptyWorkloadPropagation.",
    )
    @click.option(
        "--wait-for-replicas/--no-wait-for-replicas",
        default=None,
        help="Have writes wait for Redis's replicas. Default: yes.",
    )
    @click.option(
        "--history-size",
        type=click.IntRange(min=0),
        metavar="TASKS",
        help="Keep a record of so many ended tasks. Default: 20000.",
    )
    @click.option(
        "--usage-megabytes",
        type=click.IntRange(min=0),
        metavar="MB",
        help="Keep at most so much of earlier days' totals. Default: 32.",
    )
    @functools.wraps(command)
    def with_settings(**arguments: Any) -> None:
        from distq.model.settings import Settings

        values = {field.name: arguments.pop(field.name) for field in fields(Settings)}
        given = {name: value for name, value in values.items() if value not in (None, ())}
        for name, value in given.items():
            if value == ("",) or (name in ("fair_by", "fair_usage") and value == ""):
                given[name] = getattr(Settings(), name)
        command(settings=given, **arguments)

    return with_settings


def selecting(command: Command) -> Command:
    """-l, -n and -A. The command gets ``selector``, and a ``namespace`` that is None for all."""

    @functools.wraps(command)
    def with_namespace(all_namespaces: bool, namespace: str, **arguments: Any) -> None:
        command(namespace=None if all_namespaces else namespace, **arguments)

    decorated: Command = with_namespace
    for option in (
        click.option("-A", "--all-namespaces", is_flag=True, help="With -l: in every namespace."),
        click.option("-n", "--namespace", default="default", help="With -l: in this namespace."),
        click.option("-l", "--selector", help='Those with these labels, such as "team=a".'),
    ):
        decorated = option(decorated)
    return decorated

"""The pages of docs/reference that are made from the code. A test fails if they are out of date."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click

import distq
import distq.asyncio
import distq.celery
import distq.testing
from distq.cli import main

FOLDER = Path(__file__).parent.parent / "docs/reference"
SECTIONS = {
    "[Redis](../guides/redis.md)": "connect",
    "[RQ jobs](../guides/rq.md)": (
        "Queue submit submit_many Gang assigned requeue set_priority MsgpackSerializer"
    ),
    "[Permits](../guides/permits.md)": "permit settle",
    "[Limits](../guides/tenants.md)": (
        "throttle tenant pool share flavor labels pause resume Settings"
    ),
    "[History](../guides/history.md)": "history usage",
    "[Forecasts](../guides/forecasts.md)": "forecast replay",
    "[Partitions and files](../guides/files.md)": (
        "apply delete status load simulate explain Report Explanation"
    ),
    "[Queues](../guides/queues.md)": (
        "WorkQueue SchedulingQueue BinderQueue Item RateLimiter ExponentialBackoff ManualClock "
        "QueueCollector"
    ),
    "[Plugins](../guides/plugins.md)": "cluster_filter prioritizer",
    "Errors": (
        "DistqError InputError Throttled BacklogFull BackOff NotFound LeaseLost QueueClosed "
        "FormatError"
    ),
}

_MADE_BY = (
    "`scripts/reference` writes this page from the code, so change the code and not the page."
)
_QUEUES = distq.WorkQueue, distq.SchedulingQueue, distq.BinderQueue
_MADE_BY_DISTQ = distq.Item, distq.Report, distq.Explanation


def python_page() -> Iterator[str]:
    yield "# The Python API"
    yield f"These are all the public names. Everything else is private, and may change. {_MADE_BY}"
    shared = {
        name
        for name in _members(_QUEUES[0])
        if len({_row(queue, name) if hasattr(queue, name) else "" for queue in _QUEUES}) == 1
    }
    for title, names in SECTIONS.items():
        yield f"## {title}"
        if _QUEUES[0].__name__ in names.split():
            yield "All three queues have these calls."
            yield _table("Call", (_row(_QUEUES[0], name) for name in sorted(shared)))
        for name in names.split():
            thing = getattr(distq, name)
            yield from _described(name, thing, shared if thing in _QUEUES else set())
    yield "## [Celery](../guides/celery.md)"
    for name in distq.celery.__all__:
        yield from _described(f"celery.{name}", getattr(distq.celery, name), set())
    yield "## [Testing](../guides/testing.md)"
    for name in distq.testing.__all__:
        yield from _described(f"testing.{name}", getattr(distq.testing, name), set())
    yield "## [asyncio](../guides/asyncio.md)"
    names = ", ".join(f"`{name}`" for name in distq.asyncio.__all__)
    yield f"`distq.asyncio` has {names}. They take the same arguments, and calls are awaited."


def _described(name: str, thing: Any, omitted: set[str]) -> Iterator[str]:
    yield f"### {name}"
    is_error = inspect.isclass(thing) and issubclass(thing, Exception)
    if is_error:
        yield "It is a kind of " + " and ".join(f"`{b.__name__}`" for b in thing.__bases__) + "."
    elif thing not in _MADE_BY_DISTQ:
        yield f"`distq.{name}{_signature(thing)}`"
    yield _text(thing)
    if inspect.isclass(thing) and not is_error and thing not in (distq.Queue, distq.Settings):
        members = [member for member in _members(thing) if member not in omitted]
        calls = [m for m in members if inspect.isroutine(getattr(thing, m))]
        if attributes := [f"`{member}`" for member in members if member not in calls]:
            yield f"It has {', '.join(attributes)}."
        if calls:
            yield _table("Call", (_row(thing, call) for call in calls))


def commands_page() -> Iterator[str]:
    yield "# Every command and option"
    yield f"[The command line](cli.md) says how these work together. {_MADE_BY}"
    for path, command in _commands(main, "distq"):
        context = click.Context(command)
        yield f"## {path}"
        yield f"`{' '.join([path, *command.collect_usage_pieces(context)])}`"
        yield inspect.cleandoc(command.help or "").partition("\b")[0].strip()
        yield _table("Option", (_option(p) for p in command.params if isinstance(p, click.Option)))


def _option(option: click.Option) -> tuple[str, str]:
    choices = "|".join(getattr(option.type, "choices", ()))
    value = "" if option.is_flag else option.metavar or choices or str(option.name).upper()
    notes = [option.help or ""]
    if option.show_default:
        default = option.default
        notes.append(f"Default: {', '.join(default) if isinstance(default, list) else default}.")
    if option.envvar:
        notes.append(f"Also `{option.envvar}`.")
    return f"`{', '.join(option.opts + option.secondary_opts)} {value}".strip() + "`", " ".join(
        notes
    )


def _commands(group: click.Group, path: str) -> Iterator[tuple[str, click.Command]]:
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        assert command is not None
        if isinstance(command, click.Group):
            yield from _commands(command, f"{path} {name}")
        else:
            yield f"{path} {name}", command


def _members(kind: type) -> list[str]:
    return [name for name in dir(kind) if not name.startswith("_")]


def _row(kind: type, name: str) -> tuple[str, str]:
    method = getattr(kind, name)
    return f"`{name}{_signature(method)}`", " ".join(_text(method).split())


def _signature(thing: Any) -> str:
    signature = inspect.signature(thing)
    parameters = (p for p in signature.parameters.values() if p.name != "self")
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    return str(inspect.Signature(bare))


def _text(thing: Any) -> str:
    return (inspect.getdoc(thing) or "").replace("``", "`")


def _table(heading: str, rows: Iterable[tuple[str, str]]) -> str:
    cells = [(heading, "Meaning"), ("---", "---"), *rows]
    return "\n".join("| " + " | ".join(c.replace("|", r"\|") for c in row) + " |" for row in cells)


def pages() -> dict[Path, str]:
    made = {"python.md": python_page(), "commands.md": commands_page()}
    return {FOLDER / name: "\n\n".join(parts) + "\n" for name, parts in made.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)

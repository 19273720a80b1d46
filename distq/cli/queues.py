"""``distq queue``: any queue on this Redis, a scheduler's or a program's own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from distq.cli import options
from distq.cli.errors import Failure
from distq.cli.output import Fields, show
from distq.cli.text import table
from distq.text import duration, printable, some

if TYPE_CHECKING:
    from distq.queue.admin import Admin, Affected

_name = click.argument("name")
_yes = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
_TIME_COLUMNS = {"ready": "WAITED", "waiting": "WAITED", "dead": "DEAD FOR", "leased": "LEASE LEFT"}


@click.group()
def queue() -> None:
    """Look into queues, and change them by hand.

    A program's queue goes by its own name, and a partition's by @ and that partition's name.

    \b
      distq queue list
      distq queue show @default
      distq queue retry builds --dead
    """


def _open(url: str, name: str) -> Admin:
    from distq.visibility.catalog import open_queue

    return open_queue(options.connect(url), name)


@queue.command("list")
@options.output
@options.url
def list_queues(output: str, url: str) -> None:
    """Show each queue's depth by state."""
    from distq.visibility.catalog import open_queue, read_catalog

    client = options.connect(url)
    queues = {name: open_queue(client, name).inspect() for name in read_catalog(client).queues}
    show(
        {"version": 1, "queues": queues},
        output,
        lambda _: [_depths(queues) if queues else "No queues."],
    )


@queue.command("show")
@_name
@click.option(
    "--limit", type=click.IntRange(1, 1000), default=10, help="Keys to list of each state."
)
@options.output
@options.url
def show_queue(name: str, limit: int, output: str, url: str) -> None:
    """Show a queue's keys, who holds each lease, and why keys are dead."""

    def as_text(fields: Fields) -> list[str]:
        parts = [_depths({name: fields}), printable(f"Leader: {fields['leader'] or 'none'}")]
        for state, keys in fields["keys"].items():
            header = [state.upper(), "PRIORITY", "ATTEMPTS", _TIME_COLUMNS.get(state, "READY IN")]
            rows = [
                [
                    k["key"],
                    str(k["priority"]),
                    str(k["attempts"]),
                    duration(k["seconds"]),
                    k["holder"] or k["reason"] or "",
                ]
                for k in keys
            ]
            last = "HOLDER" if state == "leased" else "REASON" * any(k["reason"] for k in keys)
            more = fields["depth"][state] - len(keys)
            parts.append(
                table([*header, last], rows) + (f"\n(and {more} more)" if more > 0 else "")
            )
        return parts

    show({"version": 1, "name": name} | _open(url, name).inspect(limit), output, as_text)


@queue.command()
@_name
@click.argument("keys", nargs=-1, required=True)
@click.option(
    "--priority", type=click.IntRange(-(2**31), 2**31 - 1), default=0, help="Higher goes first."
)
@click.option("--unit", help="For a BinderQueue: the unit that these members join.")
@options.url
def add(name: str, keys: tuple[str, ...], priority: int, unit: str | None, url: str) -> None:
    """Add KEYS to a queue that exists."""
    admin = _open(url, name)
    if unit is not None and not admin.has_units:
        raise click.UsageError("--unit is only for a BinderQueue.")
    admin.add(keys, priority, unit)
    click.echo(f"Added {len(keys)}.")


@queue.command()
@_name
@click.argument("keys", nargs=-1)
@click.option("--dead", is_flag=True, help="All the dead keys.")
@options.url
def retry(name: str, keys: tuple[str, ...], dead: bool, url: str) -> None:
    """Make dead, parked or backing-off KEYS ready now."""
    if bool(keys) == dead:
        raise click.UsageError("Give either KEYS or --dead.")
    admin = _open(url, name)
    if dead:
        click.echo(f"Retried {admin.act_on_state('retry', 'dead')}.")
    else:
        _report("Retried", keys, admin.act_on_keys("retry", keys), "dead, parked or backing off")


@queue.command()
@_name
@click.argument("keys", nargs=-1, required=True)
@_yes
@options.url
def remove(name: str, keys: tuple[str, ...], yes: bool, url: str) -> None:
    """Take KEYS out, wherever they are. A holder loses its lease.

    A partition's control keys, Line and Jobs, are left alone.
    """
    admin = _open(url, name)
    _confirm(f"Remove {some(keys)} from {name}?", name, yes)
    _report("Removed", keys, admin.act_on_keys("remove", keys), "in the queue")


@queue.command()
@_name
@_yes
@options.url
def drain(name: str, yes: bool, url: str) -> None:
    """Throw away every key and timer. Keys that are leased run to their end.

    A partition's control keys, Line and Jobs, are left alone.
    """
    admin = _open(url, name)
    depths = {state: n for state, n in admin.inspect()["depth"].items() if state != "leased"}
    _confirm(f"Throw away the {sum(depths.values())} keys and timers of {name}?", name, yes)
    # Timers first, so that none of them refills a state that was already emptied.
    click.echo(f"Removed {sum(admin.act_on_state('remove', state) for state in reversed(depths))}.")


@queue.command()
@_name
@options.url
def pause(name: str, url: str) -> None:
    """Hand out no keys. Adds, timers and leases go on."""
    _open(url, name).set_paused(True)
    click.echo("Paused.")


@queue.command()
@_name
@options.url
def resume(name: str, url: str) -> None:
    """Hand out keys again."""
    _open(url, name).set_paused(False)
    click.echo("Resumed.")


def _confirm(question: str, name: str, yes: bool) -> None:
    if name.startswith("@"):
        question += " Their objects stay, and may never be scheduled (see `distq delete`)."
    if not yes:
        click.confirm(printable(question), abort=True, err=True)


def _report(verb: str, asked: tuple[str, ...], affected: Affected, condition: str) -> None:
    click.echo(f"{verb} {len(affected.changed)}.")
    if affected.protected:
        raise Failure(f"left alone, as the scheduler itself needs it: {some(affected.protected)}")
    if others := [key for key in asked if key not in affected.changed]:
        raise Failure(f"not {condition}: {some(others)}")


def _depths(queues: dict[str, Any]) -> str:
    states = next(iter(queues.values()))["depth"]
    rows = [
        [name, *map(str, q["depth"].values()), duration(q["oldestSeconds"]), "paused" * q["paused"]]
        for name, q in queues.items()
    ]
    return table(["QUEUE", *map(str.upper, states), "OLDEST", ""], rows)

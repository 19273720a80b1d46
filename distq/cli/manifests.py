"""Commands that take manifests in or out."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING

import click

from distq.cli import options
from distq.cli.errors import Failure
from distq.cli.output import moves_text, report_text, show
from distq.cli.progress import progress
from distq.cli.text import some

if TYPE_CHECKING:
    from distq.model.settings import Settings

_files = click.argument("files", nargs=-1, required=True, type=click.Path(allow_dash=True))


@click.command()
@_files
@options.output
@options.now
@click.option("--without", multiple=True, metavar="KEY", help="Delete this object. Repeatable.")
@click.option("--diff", is_flag=True, help="Show only what would move, from where to where.")
@click.option("--redis", "url", metavar="URL", help="Run in an empty partition of this Redis.")
@options.partition
@options.plugins
@options.settings
def run(
    files: tuple[str, ...],
    output: str,
    now: datetime | None,
    without: tuple[str, ...],
    diff: bool,
    url: str | None,
    partition: str,
    settings: Settings | None,
) -> None:
    """Schedule FILES until settled, and report.

    FILES are YAML or JSON files, folders, or - for standard input. No server is needed.
    With --diff or --without, the first is the hub as it is, and the others are edits to it.

    \b
      distq run examples/
      kubectl get pods,throttles -A -o yaml | distq run - -o json
      distq run hub.yaml edit.yaml --without ManagedCluster/eu-1 --diff
    """
    from distq.manifests.files import read_files
    from distq.manifests.kinds import checked_key
    from distq.manifests.parsing import parse_objects
    from distq.scheduler.simulation import Simulation
    from distq.scheduler.what_if import what_if

    client, staged = None if url is None else options.connect(url), diff or bool(without)
    hub = parse_objects(read_files(files[:1] if staged else files), settings)
    edits = parse_objects(read_files(files[1:] if staged else []))
    with progress() as on_progress:
        simulation = Simulation(client, partition, now, on_progress)
        if staged:
            report, moves = what_if(simulation, hub, edits, [*map(checked_key, without)])
        else:
            report = simulation.run(hub)
    if diff:
        show(moves, output, moves_text)
    else:
        show(report.to_dict(), output, report_text)


@click.command()
@click.argument("files", nargs=-1, type=click.Path(allow_dash=True))
@options.url
@options.partition
@options.settings
def apply(files: tuple[str, ...], url: str, partition: str, settings: Settings | None) -> None:
    """Store the objects in FILES, and queue the work among them.

    If any is malformed, none is stored. Giving a settings option replaces all the settings.

    \b
      distq apply throttles.yaml pods/
      distq apply --karmada-feature WorkloadAffinity
    """
    if not files and settings is None:
        raise click.UsageError("Give FILES, or a settings option.")
    from distq.manifests.files import read_files
    from distq.manifests.parsing import parse_objects
    from distq.store.apply import write

    manifests = parse_objects(read_files(files), settings)
    with progress() as on_progress:
        space = options.open_space(url, partition)
        results = write(space, manifests, on_progress=on_progress, by_user=True)
    click.echo("\n".join(f"{key} {result}" for key, result in results.items()) or "No objects.")


@click.command()
@click.argument("keys", nargs=-1, metavar="KEY...")
@click.option("-f", "--file", "files", multiple=True, metavar="FILE", help="Delete its objects.")
@click.option("--ignore-not-found", is_flag=True, help="Succeed even if an object is missing.")
@options.selecting
@options.url
@options.partition
def delete(
    keys: tuple[str, ...],
    files: tuple[str, ...],
    ignore_not_found: bool,
    selector: str | None,
    namespace: str | None,
    url: str,
    partition: str,
) -> None:
    """Remove objects, and free what they held.

    -l selects among the workloads, with the RQ jobs that are not due yet.

    \b
      distq delete Pod/ml/train-1 ManagedCluster/eu-1
      distq delete -l customer=acme
    """
    from distq.manifests.files import read_files
    from distq.manifests.parsing import parse_objects
    from distq.model.workload import Workload
    from distq.partition import delete, stored_key
    from distq.visibility.selection import NOT_DUE, selected_keys

    if not keys and not files and selector is None:
        raise click.UsageError("Give a KEY, --file or --selector.")
    space = options.open_space(url, partition)
    wanted = [*(stored_key(space, key) for key in keys), *parse_objects(read_files(files))]
    selected = selected_keys(space, selector, namespace, stored=Workload, registries=NOT_DUE)
    deleted = delete(space.client, [*wanted, *selected], partition=partition)
    for key in deleted:
        click.echo(f"{key} deleted")
    if (missing := sorted({*wanted} - {*deleted})) and not ignore_not_found:
        raise Failure(f"{some(missing)} not found")
    if not (deleted or wanted):
        click.echo("None selected.", err=True)

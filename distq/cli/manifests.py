"""Commands that take manifests in or out."""

from __future__ import annotations

from datetime import datetime
from typing import Any

import click
from click.core import ParameterSource

from distq.cli import options, serve
from distq.cli.errors import Failure, fail_on_warnings
from distq.cli.output import moves_text, report_text, show
from distq.cli.progress import progress
from distq.notes import note
from distq.text import some

_files = click.argument("files", nargs=-1, required=True, type=click.Path(allow_dash=True))
_strict = click.option("--strict", is_flag=True, help="Fail if there is any warning.")


@click.command()
@_files
@options.output
@options.now
@click.option("--without", multiple=True, metavar="KEY", help="Delete this object. Repeatable.")
@click.option("--diff", is_flag=True, help="Show only what would move, from where to where.")
@click.option("--redis", "url", metavar="URL", help="Run in an empty partition of this Redis.")
@click.option("--require-scheduled", is_flag=True, help="Fail unless every workload is scheduled.")
@_strict
@click.option("--serve", "serves", is_flag=True, help="Then show the result in a browser.")
@serve.port
@options.partition
@options.plugins
@options.settings
def run(
    files: tuple[str, ...],
    output: str,
    now: datetime | None,
    without: tuple[str, ...],
    diff: bool,
    require_scheduled: bool,
    strict: bool,
    serves: bool,
    port: int,
    url: str | None,
    partition: str,
    settings: dict[str, Any],
) -> None:
    """Schedule FILES until settled, and report.

    FILES are YAML or JSON files, folders, or - for standard input. No server is needed.
    With --diff or --without, the first is the hub as it is, and the others are edits to it.

    \b
      distq run examples/ --serve
      kubectl get pods,throttles -A -o yaml | distq run - -o json
      distq run hub.yaml edit.yaml --without ManagedCluster/eu-1 --diff
    """
    from distq.manifests.files import read_files
    from distq.manifests.parsing import with_settings
    from distq.scheduler.simulation import Simulation
    from distq.scheduler.what_if import what_if
    from distq.sources.reading import read_input
    from distq.store.memory import collect_seldom

    collect_seldom()
    if serves:
        serve.require_extra()
    elif click.get_current_context().get_parameter_source("port") is not ParameterSource.DEFAULT:
        raise click.UsageError("--port goes with --serve.")
    client, staged = None if url is None else options.connect(url), diff or bool(without)
    hub = read_input(with_settings(read_files(files[:1] if staged else files), settings))
    edits = read_input(read_files(files[1:] if staged else []))
    with progress() as on_progress:
        simulation = Simulation(client, partition, now, on_progress)
        if staged:
            report, moves = what_if(simulation, hub, edits, without)
        else:
            report = simulation.run(hub)
    if diff:
        show(moves, output, moves_text)
    else:
        show(report.to_dict(), output, report_text)
    fields = report.to_dict()
    if not fields["workloads"]:
        note(
            "there is nothing to schedule. Is a Pod, Deployment, Job, Placement or"
            " ClusterResourcePlacement missing, or a PropagationPolicy with its template?"
        )
    if strict:
        fail_on_warnings(len(fields.get("warnings", ())))
    left = [key for key, each in fields["workloads"].items() if each["state"] != "scheduled"]
    if require_scheduled and (left or not fields["workloads"]):
        raise Failure(f"not scheduled: {some(left)}" if left else "there are no workloads")
    if serves:
        from distq.web.partitions import Partitions

        space = simulation.space
        serve.run_server(Partitions(space.client, partition, space.clock), serve.LOOPBACK, port)


@click.command()
@click.argument("files", nargs=-1, type=click.Path(allow_dash=True))
@click.option(
    "--derive", is_flag=True, help="Make the Pods and bindings of Deployments and the like."
)
@click.option(
    "--prune", metavar="NAME", help="Delete what was applied as NAME, and is not in FILES."
)
@click.option("--allow-empty", is_flag=True, help="With --prune: even if FILES have no objects.")
@click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
@_strict
@options.url
@options.partition
@options.settings
def apply(
    files: tuple[str, ...],
    derive: bool,
    strict: bool,
    url: str,
    partition: str,
    settings: dict[str, Any],
    **how: Any,
) -> None:
    """Store the objects in FILES, and queue the work among them.

    If any is malformed, none is stored. A settings option changes only that setting.

    \b
      distq apply throttles.yaml pods/
      distq apply limits/ --prune shop --dry-run
      distq apply --karmada-feature WorkloadAffinity
    """
    if not (files or settings or how["allow_empty"]):
        raise click.UsageError("Give FILES, or a settings option.")
    from distq.manifests.files import read_files
    from distq.manifests.parsing import with_settings
    from distq.partition import apply_parsed, parse_for_apply

    manifests = parse_for_apply(with_settings(read_files(files), settings), None, derive=derive)
    check = fail_on_warnings if strict else lambda: None
    with progress() as on_progress:
        space = options.open_space(url, partition)
        results = apply_parsed(
            space, manifests, derive=derive, on_progress=on_progress, before_storing=check, **how
        )
    lines = (f"{key} {result}{' (dry run)' * how['dry_run']}" for key, result in results.items())
    click.echo("\n".join(lines) or "No objects.")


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
    from distq.partition import delete, keys_in, stored_key

    if not keys and not files and selector is None:
        raise click.UsageError("Give a KEY, --file or --selector.")
    space = options.open_space(url, partition)
    wanted = [*(stored_key(space, key) for key in keys), *keys_in(space, read_files(files))]
    deleted = delete(
        space.client, wanted, selector=selector, namespace=namespace, partition=partition
    )
    for key in deleted:
        click.echo(f"{key} deleted")
    if (missing := sorted({*wanted} - {*deleted})) and not ignore_not_found:
        raise Failure(f"{some(missing)} not found")
    if not (deleted or wanted):
        click.echo("None selected.", err=True)

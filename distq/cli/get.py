"""``distq get``: stored objects, in kubectl's manner."""

from __future__ import annotations

import json

import click

from distq.cli import options
from distq.cli.output import throttle_table, workload_table
from distq.cli.shares import share_table
from distq.cli.text import table


@click.command()
@click.argument("kind")
@click.argument("name", required=False)
@click.option("-n", "--namespace", default="default", help="Only those in this namespace.")
@click.option("-A", "--all-namespaces", is_flag=True, help="Those in every namespace.")
@click.option("-l", "--selector", help='Such as "team=a, tier in (web, db)".')
@click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "json", "yaml"]),
    default="table",
    help="How to print them.",
)
@options.url
@options.partition
def get(
    kind: str,
    name: str | None,
    namespace: str,
    all_namespaces: bool,
    selector: str | None,
    output: str,
    url: str,
    partition: str,
) -> None:
    """List the objects of one KIND.

    As YAML or JSON it gives a List, with the objects that upstream would have written for each.

    \b
      distq get pods -A -l team=a
      distq get placement web -n shop -o yaml
    """
    from distq.visibility.listing import list_objects

    space = options.open_space(url, partition)
    listed = list_objects(space, kind, name, None if all_namespaces else namespace, selector)
    items = [body for found in listed for body in (found.body, *found.records)]
    document = {"apiVersion": "v1", "kind": "List", "items": items}
    fields = {found.key: found.fields for found in listed if found.fields}
    if output == "json":
        click.echo(json.dumps(document, indent=2))
    elif output == "yaml":
        from distq.manifests.kubectl_yaml import write_yaml

        click.echo(write_yaml(document), nl=False)
    elif not listed:
        click.echo(
            "None found." if all_namespaces else "None found. For all namespaces, add -A.", err=True
        )
    elif fields and "guaranteed" in next(iter(fields.values())):
        click.echo(share_table(fields))
    elif fields:
        click.echo(
            workload_table(fields)
            if "state" in next(iter(fields.values()))
            else throttle_table(fields)
        )
    else:
        labels = (found.body["metadata"].get("labels", {}) for found in listed)
        encoded = (",".join(f"{key}={value}" for key, value in some.items()) for some in labels)
        click.echo(
            table(["KEY", "LABELS"], [[f.key, s] for f, s in zip(listed, encoded, strict=True)])
        )

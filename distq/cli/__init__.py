"""The ``distq`` command. Commands import what they need when they run, so help is quick."""

from __future__ import annotations

import click

from distq.cli import (
    get,
    history,
    jobs,
    manifests,
    processes,
    questions,
    queues,
    serve,
    tenants,
    top,
)
from distq.cli.errors import Group


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="distq", message="distq %(version)s")
def main() -> None:
    """Decide when and where work runs, from any number of replicas on one Redis.

    \b
    Try it on files, with no server:
      distq run examples/
    Or share a Redis:
      distq worker &
      distq apply examples/ && distq wait && distq status

    Exit status: 0 done (waiting work is a normal result), 1 failed, 2 bad usage or input.

    \b
    For shell completion, with zsh or fish in place of bash if you like:
      eval "$(_DISTQ_COMPLETE=bash_source distq)"
    """


for _command in (
    manifests.run,
    manifests.apply,
    manifests.delete,
    jobs.requeue,
    jobs.set_priority,
    tenants.tenant,
    tenants.pause,
    tenants.resume,
    questions.status,
    questions.explain,
    questions.wait,
    questions.check,
    history.history,
    history.usage,
    history.forecast,
    history.replay,
    get.get,
    top.top,
    serve.serve,
    queues.queue,
    processes.worker,
    processes.leader,
    serve.webhook,
):
    main.add_command(_command)

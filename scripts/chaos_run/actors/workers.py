"""``distq worker``."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import distq
from chaos_run.actors.base import Actor, until_it_works
from distq.bridges.registry import bridge_named
from distq.manifests.parsing import parse_objects
from distq.partition import apply_parsed
from distq.redis.keyspace import Keyspace
from distq.scheduler.process import Process
from distq.scheduler.replica import Config


def _apply(file: Path, space: Keyspace) -> None:
    until_it_works(lambda: apply_parsed(space, parse_objects(distq.load(file)), derive=False))


def worker(actor: Actor) -> None:
    hub, kubeconfig = bridge_named("kubernetes"), actor.stage.kubeconfig
    config = Config(
        works=True,
        leads=True,
        metrics_address="",
        metrics_port=None,
        services=hub.services(kubeconfig=str(kubeconfig), kueue=True)
        if kubeconfig.exists()
        else (),
        restore=partial(_apply, actor.stage.limits) if actor.stage.limits.exists() else None,
        **actor.stage.unless_defaults(lease=actor.stage.lease, stall_timeout=60),
    )
    until_it_works(lambda: Process(actor.client, ["default"], config)).run()

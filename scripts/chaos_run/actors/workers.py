"""``distq worker``."""

from __future__ import annotations

from chaos_run.actors.base import Actor, until_it_works
from chaos_run.limits import LEASE
from distq.bridges.registry import bridge_named
from distq.scheduler.process import Process
from distq.scheduler.replica import Config


def worker(actor: Actor) -> None:
    hub, kubeconfig = bridge_named("kubernetes"), actor.stage.kubeconfig
    config = Config(
        works=True,
        leads=True,
        lease=LEASE,
        stall_timeout=60,
        metrics_address="",
        metrics_port=None,
        services=hub.services(kubeconfig=str(kubeconfig)) if kubeconfig.exists() else (),
    )
    until_it_works(lambda: Process(actor.client, ["default"], config)).run()

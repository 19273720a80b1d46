"""``distq worker``."""

from __future__ import annotations

from chaos_run.actors.base import Actor, until_it_works
from chaos_run.limits import LEASE
from distq.bridges.kubernetes.intake import Options
from distq.scheduler.process import Process
from distq.scheduler.replica import Config


def worker(actor: Actor) -> None:
    kubeconfig = actor.stage.kubeconfig
    config = Config(
        works=True,
        leads=True,
        lease=LEASE,
        stall_timeout=60,
        metrics_address="",
        metrics_port=None,
        kubernetes=Options(kubeconfig=str(kubeconfig)) if kubeconfig.exists() else None,
    )
    until_it_works(lambda: Process(actor.client, ["default"], config)).run()

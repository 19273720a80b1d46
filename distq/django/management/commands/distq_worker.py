"""``manage.py distq_worker``."""

from __future__ import annotations

import logging
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import connections

from distq.apps import Project
from distq.cli.first_process import fork_if_first
from distq.errors import DistqError
from distq.scheduler.process import Process
from distq.scheduler.replica import Config


class Command(BaseCommand):  # type: ignore[misc]
    help = "Run a distq worker, which applies the setting DISTQ at its start and after a loss."

    def add_arguments(self, parser: Any) -> None:
        parser.add_argument("--metrics-port", type=int, help="Serve /metrics, /healthz, /readyz.")
        parser.add_argument("--metrics-address", default="127.0.0.1")

    def handle(self, *arguments: Any, **options: Any) -> None:
        fork_if_first()
        project = Project.of_settings()

        def restore(space: object) -> None:
            try:
                project.apply()
            finally:
                connections.close_all()  # The next time may be weeks away.

        config = Config(
            works=True,
            leads=True,
            metrics_address=options["metrics_address"],
            metrics_port=options["metrics_port"],
            restore=restore if project.is_configured else None,
        )
        logging.basicConfig(format="%(asctime)s %(message)s")
        logging.getLogger("distq").setLevel(logging.INFO)
        try:
            Process(project.client, [project.partition], config).run()
        except DistqError as error:
            raise CommandError(error) from None

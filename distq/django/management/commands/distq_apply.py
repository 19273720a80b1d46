"""``manage.py distq_apply``."""

from __future__ import annotations

from typing import Any

from django.core.management.base import BaseCommand, CommandError

from distq.apps import Project
from distq.errors import DistqError


class Command(BaseCommand):  # type: ignore[misc]
    help = "Make the limits in the setting DISTQ the ones in force."

    def add_arguments(self, parser: Any) -> None:
        parser.add_argument("--dry-run", action="store_true", help="Only say what would change.")

    def handle(self, *arguments: Any, dry_run: bool, verbosity: int, **options: Any) -> None:
        try:
            results = Project.of_settings().apply(dry_run=dry_run)
        except DistqError as error:
            raise CommandError(error) from None
        for key, result in results.items() if verbosity else ():
            self.stdout.write(f"{key} {result}{' (dry run)' * dry_run}")

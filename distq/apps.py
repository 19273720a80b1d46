"""What Django loads for "distq" in ``INSTALLED_APPS``: the setting ``DISTQ``, and its check."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.core import checks
from django.utils.module_loading import import_string

import distq
from distq.model.spelling import did_you_mean

_KEYS = "LIMITS", "SETTINGS", "QUEUE", "URL", "PARTITION"


class DistqConfig(AppConfig):  # type: ignore[misc]
    name, label = "distq.django", "distq"

    def ready(self) -> None:
        """``rqcron`` never asks for its queues' class, so nothing else would load it in time."""
        distq.Queue  # noqa: B018
        checks.register(check_settings, "distq")


@dataclass(frozen=True)
class Project:
    limits: Any
    """A list, a function that returns one, or that function's dotted name."""
    options: distq.Settings | None
    url: str | None
    queue: str
    """With no ``url``, the entry of ``RQ_QUEUES`` that has the connection."""
    partition: str
    is_configured: bool

    @classmethod
    def of_settings(cls) -> Project:
        given = getattr(settings, "DISTQ", {})
        if not isinstance(given, dict):
            raise distq.InputError(f"DISTQ must be a dict of {', '.join(_KEYS)}")
        for key in given.keys() - {*_KEYS}:
            known = ", ".join(_KEYS) + did_you_mean(key, _KEYS)
            raise distq.InputError(f"DISTQ has the key {key!r}, but takes only {known}")
        limits, options = given.get("LIMITS", []), given.get("SETTINGS")
        if not isinstance(options, distq.Settings | None):
            raise distq.InputError('DISTQ["SETTINGS"] must be a distq.Settings')
        queues = getattr(settings, "RQ_QUEUES", {})
        url, queue = given.get("URL"), given.get("QUEUE", next(iter(queues), "default"))
        if not url and queue not in queues:
            raise distq.InputError(
                f"RQ_QUEUES has no queue {queue!r}, whose Redis distq would use, and DISTQ no URL"
            )
        of_queue = {} if url else queues[queue].get("DISTQ", {})
        partition = str(given.get("PARTITION", of_queue.get("partition", "default")))
        try:
            limits = import_string(limits) if isinstance(limits, str) else limits
        except ImportError as error:
            raise distq.InputError(f'DISTQ["LIMITS"]: {error}') from None
        is_configured = bool(given.keys() & {"LIMITS", "SETTINGS"})
        return cls(limits, options, url, queue, partition, is_configured)

    @property
    def client(self) -> Any:
        if self.url:
            return distq.connect(self.url)
        import django_rq

        return django_rq.get_connection(self.queue)

    def apply(self, *, dry_run: bool = False) -> dict[str, str]:
        limits = list(self.limits() if callable(self.limits) else self.limits)
        return distq.apply(
            self.client,
            limits,
            settings=self.options,
            partition=self.partition,
            prune="django",
            allow_empty=self.is_configured and not callable(self.limits),
            dry_run=dry_run,
        )


def check_settings(**options: Any) -> list[Any]:
    """It reaches neither Redis nor the database, so a function of limits is not called."""
    from distq.manifests.parsing import parse_objects

    try:
        project = Project.of_settings()
        parse_objects([] if callable(project.limits) else project.limits)
    except (distq.InputError, TypeError) as error:
        return [checks.Error(str(error), id="distq.E001")]
    if not hasattr(settings, "RQ_QUEUES"):
        return []
    from django_rq.queues import get_queue_class

    hint = 'Set RQ = {"QUEUE_CLASS": "distq.Queue"}.'
    return [
        checks.Warning(f"The jobs of the queue {name!r} are under no limit.", hint, id="distq.W001")
        for name, entry in settings.RQ_QUEUES.items()
        if not issubclass(get_queue_class(entry), distq.Queue)
    ]

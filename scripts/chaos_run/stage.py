"""What all the processes of one run share."""

from __future__ import annotations

import random
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chaos_run.limits import DEFAULT_LEASE, SHORT_LEASE


@dataclass(frozen=True)
class Stage:
    url: str
    folder: Path
    options: Mapping[str, Any]
    """For the actors' clients."""
    has_defaults: bool
    """The actors set no lease, time-out or back-off."""

    @property
    def lease(self) -> float:
        return DEFAULT_LEASE if self.has_defaults else SHORT_LEASE

    def unless_defaults(self, **options: Any) -> dict[str, Any]:
        """Return these options, which shorten distq's waits, unless the run keeps the defaults."""
        return {} if self.has_defaults else options

    def stall_seconds(self, chance: random.Random) -> float:
        """Return the seconds of a stall. A long lease is outlasted seldom, or nothing would run."""
        return self.lease if chance.random() < SHORT_LEASE / self.lease else SHORT_LEASE

    @property
    def closing(self) -> Path:
        """Exists once the producers are gone."""
        return self.folder / "closing"

    @property
    def limits(self) -> Path:
        """If this file exists, the workers apply it at their start and after a loss."""
        return self.folder / "limits.json"

    @property
    def kubeconfig(self) -> Path:
        """The workers', if there is an API server. It leads through the proxy."""
        return self.folder / "proxied.json"

    @property
    def admin_kubeconfig(self) -> Path:
        return self.folder / "admin.json"

    @property
    def broker(self) -> Path:
        """It has the URL of Celery's broker, if there is one."""
        return self.folder / "broker"

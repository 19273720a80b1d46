"""What all the processes of one run share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Stage:
    url: str
    folder: Path
    options: Mapping[str, Any]
    """For the actors' clients."""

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

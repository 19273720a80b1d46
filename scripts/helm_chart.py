"""The objects of workers/chart, as Helm renders them."""

from __future__ import annotations

import json
import subprocess
from pathlib import Path
from typing import Any

import yaml

CHART = Path(__file__).parent.parent / "workers/chart"
EVERY_SYSTEM = dict.fromkeys(
    ("enabled", "kueue", "volcano", "podGroupPhase", "ocm", "karmada", "kubefleet"), True
)


class HelmError(Exception):
    pass


def helm(*arguments: str, **values: Any) -> str:
    given = ["--values=-"] if values else []
    done = subprocess.run(
        ["helm", *arguments, *given], input=json.dumps(values), capture_output=True, text=True
    )
    if done.returncode:
        raise HelmError(done.stderr)
    return done.stdout


def render(*options: str, **values: Any) -> list[dict[str, Any]]:
    """For the release distq, in the namespace distq."""
    text = helm("template", "distq", str(CHART), "--namespace=distq", *options, **values)
    return [body for body in yaml.safe_load_all(text) if body]


def roles() -> list[dict[str, Any]]:
    """The service account, with the rights for every system."""
    return render("--show-only=templates/rbac.yaml", kubernetes=EVERY_SYSTEM)


def gate_policies() -> list[dict[str, Any]]:
    only = "--show-only=templates/gate-policy.yaml"
    return render(only, kubernetes=EVERY_SYSTEM, gate={"method": "v1beta1"})

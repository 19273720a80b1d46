"""Workers of the first release, which come from git's history."""

from __future__ import annotations

import json
import os
import runpy
import subprocess
import sys
import tarfile
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path

from chaos_run.network import reroute

RELEASE = "fb7da9f"
_SCRIPTS = Path(__file__).resolve().parent.parent


def unpack(folder: Path) -> bool:
    """Returns whether this copy of the project has that commit."""
    try:
        command = "git", "archive", RELEASE, "distq"
        archive = subprocess.run(command, cwd=_SCRIPTS.parent, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return False
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return True


def become(folder: Path, route: Mapping[int, int], arguments: list[str]) -> None:
    """Replaces this process with that release's ``distq``."""
    os.chdir(folder)  # It comes first on the path.
    command = [sys.executable, "-m", __name__, json.dumps(list(route.items())), *arguments]
    os.execve(sys.executable, command, os.environ | {"PYTHONPATH": str(_SCRIPTS)})


if __name__ == "__main__":
    reroute(dict(json.loads(sys.argv.pop(1))))
    runpy.run_module("distq", run_name="__main__")

"""A throwaway PostgreSQL on loopback. Like the benchmarks' Redis, it never waits for the disk."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from local_redis import HOST, free_port, wait_until

_SETTINGS = {
    "listen_addresses": HOST,
    "unix_socket_directories": "",
    "fsync": "off",
    "synchronous_commit": "off",
    "full_page_writes": "off",
    "wal_level": "minimal",
    "max_wal_senders": "0",
    "shared_buffers": "512MB",
    "work_mem": "64MB",
    "jit": "off",
}


@contextmanager
def local_postgres() -> Iterator[str]:
    """Yields the server's URL. Its programs are those of the first ``pg_config`` on PATH."""
    programs = Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip())
    port = str(free_port())
    with tempfile.TemporaryDirectory() as folder:
        options: dict[str, Any] = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        initdb = ["--no-sync", "--auth=trust", "--username=bench", "--locale=C", "data"]
        subprocess.run([programs / "initdb", *initdb], check=True, **options)
        settings = [f"--{name}={value}" for name, value in _SETTINGS.items()]
        command = [str(programs / "postgres"), "-D", "data", "-p", port, *settings]
        ask = [str(programs / "pg_isready"), "-q", "-h", HOST, "-p", port, "-U", "bench"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, **options) as server:
            try:
                wait_until(lambda: subprocess.call(ask) == 0, "PostgreSQL answers")
                yield f"postgres://bench@{HOST}:{port}/postgres"
            finally:
                server.send_signal(signal.SIGQUIT)

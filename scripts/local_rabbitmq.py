"""A throwaway RabbitMQ on loopback, for tests, benchmarks and the chaos run."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import kombu
from local_redis import HOST, free_port, wait_until

PASSWORD = "carrot-sesame"

# Debian's command on PATH is a wrapper, which changes to a user of its own.
_PATH = os.pathsep.join(("/usr/lib/rabbitmq/bin", os.environ.get("PATH", "")))
PROGRAM = shutil.which("rabbitmq-server", path=_PATH)


class RabbitMq(ExitStack):
    """It keeps its port and its files when it is killed and started again."""

    def __init__(self) -> None:
        super().__init__()
        self.port = free_port()
        self.url = f"amqp://distq:{PASSWORD}@{HOST}:{self.port}//"

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            (folder / "rabbitmq.conf").write_text(
                f"listeners.tcp.1 = {HOST}:{self.port}\n"
                f"distribution.listener.interface = {HOST}\n"
                f"default_user = distq\ndefault_pass = {PASSWORD}\n"
            )
            (folder / "plugins").write_text("[].")
            self._environment = os.environ | {
                "HOME": str(folder),
                "ERL_EPMD_ADDRESS": HOST,
                "ERL_EPMD_PORT": str(free_port()),
                "RABBITMQ_NODENAME": "distq@localhost",
                "RABBITMQ_DIST_PORT": str(free_port()),
                "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
                "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
                "RABBITMQ_MNESIA_BASE": str(folder / "data"),
                "RABBITMQ_LOG_BASE": str(folder / "log"),
            }
            # Erlang would start this name server as a daemon, which would outlive the broker.
            names = stack.enter_context(subprocess.Popen(["epmd"], env=self._environment))
            stack.callback(names.kill)
            stack.callback(self.kill)
            self.start()
            self.push(stack.pop_all())
        return self

    def start(self) -> None:
        assert PROGRAM is not None, "rabbitmq-server is not installed"
        self.process = subprocess.Popen(
            [PROGRAM], env=self._environment, stdout=subprocess.DEVNULL, start_new_session=True
        )
        wait_until(self._answers, "RabbitMQ answers")

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def _answers(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError("RabbitMQ did not start")
        with suppress(Exception), kombu.Connection(self.url) as connection:
            return bool(connection.connect())
        return False

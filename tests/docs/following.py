"""Follow a tutorial as its reader would: save its files, run its commands, compare the output."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import redis
from local_redis import free_port, wait_until

from tests.support import ROOT, wait_for

_PORTS = "6399", "8801", "8802"
"""Redis's is the first."""


def follow(name, folder, **environment):
    ports = {shown: free_port() for shown in _PORTS}
    page = (ROOT / "docs/tutorials" / name).read_text()
    page = re.sub("|".join(ports), lambda shown: str(ports[shown[0]]), page)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path} | environment
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(["bash"], cwd=folder, env=environment, text=True, **pipes) as shell:

        def run(commands):
            (folder / "step").write_text(commands)
            shell.stdin.write("source ./step < /dev/null > output 2>&1; echo $?\n")
            shell.stdin.flush()
            return int(shell.stdout.readline()), (folder / "output").read_text()

        try:
            set_up, *blocks = _blocks(page)
            assert "scripts/setup" in set_up[2]  # The folder and the PATH here stand for it.
            for (file, language, text), (_, following, shown) in zip(
                blocks, [*blocks[1:], ("", "", "")], strict=True
            ):
                if language == "python":
                    (folder / file).write_text(text)
                elif language == "sh":
                    _step(run, text, shown if following == "text" else "")
                if text.startswith("redis-server"):
                    with redis.Redis(port=ports[_PORTS[0]]) as client:
                        wait_until(client.ping, "Redis answers")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)


def _blocks(page):
    found, end = [], 0
    for block in re.finditer(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        file = re.search(r"Save this as `([^`]+)`", page[end : block.start()])
        found.append((file and file[1], block[1], block[2]))
        end = block.end()
    return found


def _step(run, commands, shown):
    """A command whose output is shown may be one that the reader repeats until it is so."""
    results = []

    def is_as_shown():
        results.append(run(commands))
        return not shown or _matches(shown, results[-1][1])

    with suppress(AssertionError):
        wait_for(is_as_shown, timeout=60)
    status, output = results[-1]
    assert (status, _matches(shown, output)) == (0, True), f"{commands}\n{results[0][1]}\n{output}"


def _matches(shown, output):
    """The shown lines come in this order. Spacing may differ, and ... stands for any text."""
    pattern = ".*".join(re.escape(" ".join(part.split())) for part in re.split(r"\.\.\.|\n", shown))
    return re.search(pattern, " ".join(output.split())) is not None

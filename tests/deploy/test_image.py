"""What can be checked of the image in a moment. `scripts/try-image` builds and runs it."""

import os
import re
import signal
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import distq
from tests.builders import ocm_hub, placement
from tests.support import ROOT, program, wait_for

PLUGIN = """
import re, distq
distq.cluster_filter("Runaway")(lambda workload, clusters: re.match("(a+)+b", "a" * 99))
"""


def test_the_pins_fit_what_the_project_asks_for_and_name_no_host():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    extras = re.findall(r"--extra (\w+)", (ROOT / "scripts/pin").read_text())
    optional = project["project"]["optional-dependencies"]
    of_extras = [each for name in extras for each in optional[name]]
    for file, wanted in [
        ("requirements.txt", project["project"]["dependencies"] + of_extras),
        ("build-requirements.txt", project["build-system"]["requires"]),
    ]:
        text = (ROOT / "workers" / file).read_text()
        lines = [line for line in text.splitlines() if not line.startswith("#")]
        pins = [re.fullmatch(r"([\w-]+)==([\w.]+)(?: ; .*)?", line).groups() for line in lines]
        for each in map(Requirement, wanted):
            versions = [version for name, version in pins if name == canonicalize_name(each.name)]
            assert versions and all(v in each.specifier for v in versions), f"scripts/pin: {each}"


@pytest.fixture
def first_process(url, tmp_path):
    """Starts distq as a container's first process. Yields its parent, whose status is its own."""
    unshare = program("unshare"), "--map-root-user", "--pid", "--fork", "--kill-child"
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make namespaces")
    (tmp_path / "runaway.py").write_text(PLUGIN)
    started = []

    def start(*arguments, script=("-m", "distq")):
        # A container inherits no ignored signal, as a child of `nohup scripts/test` would.
        command = "env", "--default-signal", *unshare, sys.executable, *script, *arguments
        paths = os.pathsep.join(map(str, [ROOT, tmp_path]))
        environment = os.environ | {"PYTHONPATH": paths, "DISTQ_REDIS_URL": url}
        started.append(
            subprocess.Popen(command, text=True, env=environment, stderr=subprocess.PIPE)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def terminate(outer, by=signal.SIGTERM):
    os.kill(int(subprocess.check_output(["pgrep", "--parent", str(outer.pid)])), by)
    return outer.wait(30)


def test_sigterm_ends_a_first_process_with_or_without_a_handler(first_process, real):
    worker = first_process("worker")
    assert "working on" in worker.stderr.readline()
    assert (terminate(worker), "stopped after" in worker.stderr.read()) == (0, True)

    distq.apply(real, [placement("never")])
    before = max(int(each["id"]) for each in real.client_list())
    waiting = first_process("wait")
    wait_for(lambda: any(int(each["id"]) > before for each in real.client_list()))
    assert terminate(waiting) == 128 + signal.SIGTERM


def test_a_signal_with_no_handler_ends_djangos_worker_as_a_first_process(first_process, real):
    pytest.importorskip("django")
    worker = first_process("distq_worker", script=[ROOT / "examples/django/manage.py"])
    wait_for(lambda: real.exists("distq:{partition:default}:leader"))
    assert terminate(worker, by=signal.SIGHUP) == 128 + signal.SIGHUP


def test_a_runaway_cycle_ends_a_first_process(first_process, real):
    distq.apply(real, [*ocm_hub("x"), placement("bad")])
    worker = first_process("worker", "--plugin=runaway", "--stall-timeout=1")
    assert worker.wait(30) == 128 + signal.SIGVTALRM

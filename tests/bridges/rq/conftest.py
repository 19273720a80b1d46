import subprocess

import pytest

import distq
from distq.bridges.registry import open_partition
from distq.visibility.audit import audit
from tests.support import ROOT

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@pytest.fixture
def distq_worker(url, spawn):
    return lambda: spawn("-m", "distq", "worker", "--redis", url, "--lease", "2")


@pytest.fixture
def rq_worker(url, real, spawn):
    def start(queue="p", *options):
        return spawn("-m", "rq.cli", "worker", queue, "--url", url, *options, cwd=ROOT, **QUIET)

    yield start
    for key in real.scan_iter("started:*"):  # A horse outlives its worker.
        for pid in real.lrange(key, 0, -1):
            real.rpush(key.replace(b"started", b"end"), pid)
    assert audit(open_partition(real, "default")) == []


@pytest.fixture
def one_slot(scheduler):
    scheduler.apply(distq.pool("p", slots=1))
    return scheduler

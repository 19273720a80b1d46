"""Each test has a hub of its own, on which a system's real controllers run beside distq."""

import shutil

import pytest
from local_kubernetes import LocalKubernetes, what_is_missing

from distq.visibility.audit import audit
from tests.bridges.kubernetes.conftest import Live


@pytest.fixture
def server(tmp_path):
    if missing := what_is_missing():
        pytest.skip(missing)
    with LocalKubernetes(tmp_path) as server:
        yield server


@pytest.fixture
def live(server, url, real, spawn, tmp_path):
    live = Live(server, url, real, spawn)
    yield live
    violations = audit(live.space)
    for worker in live.workers:
        worker.terminate()
    codes = {worker.wait(60) for worker in live.workers}
    server.close()
    for data in list(tmp_path.glob("**/etcd")):
        shutil.rmtree(data)
    assert (violations, codes - {0}) == ([], set())

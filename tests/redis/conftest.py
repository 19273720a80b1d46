import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from local_redis import Server


@pytest.fixture
def server(stack):
    """A kill loses nothing. With everysec it can: Redis holds writes back during a slow sync."""
    return stack.enter_context(Server("--appendonly", "yes", "--appendfsync", "always"))


@pytest.fixture
def background():
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)


@pytest.fixture
def worker(spawn):
    def start(url, *options):
        command = "-m", "distq", "worker", "--redis", url, "--lease=2", *options
        process = spawn(*command, stderr=subprocess.PIPE)
        assert "working on" in process.stderr.readline()
        return process

    return start

import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, nullcontext, suppress
from datetime import UTC, datetime
from itertools import cycle, filterfalse

import fakeredis
import pytest
import redis
from click.testing import CliRunner
from hypothesis import HealthCheck, settings
from local_redis import local_redis
from msgspec.structs import replace

import distq
from distq.cli import main
from distq.framework import extensions
from distq.redis.runtime import complete
from distq.redis.script import link
from distq.store.informer import Informer
from distq.store.memory import collect_seldom
from tests import skips
from tests.awaited import Awaited
from tests.support import SteppedScheduler, program

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
collect_seldom()

DATABASES = 500
databases = cycle(range(DATABASES))


def pytest_addoption(parser):
    parser.addoption(
        "--fakeredis", action="store_true", help="run what a plain run leaves out on it"
    )
    parser.addoption("--slow", action="store_true", help="run the slow tests, and no others")


def pytest_configure(config):
    if os.environ.get("CI"):
        config.pluginmanager.register(skips)


SLOW = (
    "asyncio/test_example",
    "bridges/celery/test_workers",
    "bridges/kubernetes",
    "bridges/rq/test_companions",
    "bridges/rq/test_django",
    "bridges/rq/test_workers",
    "deploy/test_chart",
    "deploy/test_image",
    "deploy/test_monitoring",
    "docs/test_tutorials",
    "permits/test_example",
    "permits/test_in_jobs",
    "redis/test_cluster",
    "redis/test_failover",
    "redis/test_replicas",
    "scheduler/test_races",
    "store/formats/test_release",
    "tenants/test_workers",
    "web/test_browser",
)
"""These start processes. They and all that use `spawn` run with --slow, or when they are named."""

SLOW_ON_FAKEREDIS = (
    "admission",
    "bridges/celery",
    "bridges/rq",
    "limits",
    "permits",
    "queue/test_binder",
    "queue/test_model",
    "scheduler",
    "store",
    "tenants",
    "test_reference",
    "histories",
    "forecasts",
    "visibility",
    "waiting",
)
"""Beside a real server, these also run on fakeredis with --fakeredis, or when they are named."""


def pytest_collection_modifyitems(config, items):
    if config.args_source == pytest.Config.ArgsSource.TESTPATHS:
        items[:] = [item for item in items if is_slow(item) == config.getoption("--slow")]
        for item in items:
            if item.nodeid.removeprefix("tests/").startswith(SLOW_ON_FAKEREDIS):
                item.add_marker("slow_on_fakeredis")
    if config.getoption("--fakeredis"):
        items[:] = filter(is_slow_on_fakeredis, items)
    elif shutil.which("redis-server") and not config.getoption("--slow"):
        items[:] = filterfalse(is_slow_on_fakeredis, items)


def is_slow(item):
    return item.nodeid.removeprefix("tests/").startswith(SLOW) or "spawn" in item.fixturenames


def is_slow_on_fakeredis(item):
    on_fakeredis = hasattr(item, "callspec") and item.callspec.params.get("client") == "fake"
    return on_fakeredis and item.get_closest_marker("slow_on_fakeredis")


@pytest.fixture(scope="session")
def server_url():
    program("redis-server")
    with local_redis("--databases", str(DATABASES)) as url:
        yield url


@pytest.fixture
def url(server_url):
    """An empty real Redis. An earlier test's background threads linger for a few seconds, and
    would fire this one's timers by the real clock, so each test has the next database.
    """
    with redis.Redis.from_url(server_url) as client:
        client.flushall()
    return f"{server_url}/{next(databases)}"


@pytest.fixture
def real(url):
    with redis.Redis.from_url(url) as client:
        yield client


@pytest.fixture
def stack(server_url):
    """For a test's own servers."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture(params=["fake", "real"])
def client(request):
    if request.param == "real":
        return request.getfixturevalue("real")
    return fakeredis.FakeRedis(server=fakeredis.FakeServer())


@pytest.fixture(params=["blocking", "asyncio"])
def api(request, client):
    """Where to take the queues from."""
    with nullcontext(distq) if request.param == "blocking" else Awaited(client) as api:
        yield api


@pytest.fixture
def relinked():
    """For a test that changes the Lua before its first call."""
    link.cache_clear()
    yield
    link.cache_clear()


@pytest.fixture
def clock():
    return distq.ManualClock(datetime(2026, 1, 1, tzinfo=UTC))


@pytest.fixture
def scheduler(client, clock):
    """A partition with a worker and a leader. Whatever a test does, it must pass the audit,
    and the worker's informer must equal one that is loaded anew.
    """
    scheduler = SteppedScheduler(client, clock)
    yield scheduler
    assert scheduler.violations() == []
    fresh = Informer(scheduler.space)
    fresh.with_tasks = False
    assert state_of(scheduler.worker._informer) == state_of(fresh)


def state_of(informer):
    informer.sync()
    ledger = informer.snapshot.ledger
    return (
        informer.versions,
        informer.snapshot.decisions,
        {key: replace(held, reserved_at={}) for key, held in ledger.allocations.items()},
        ledger.used,
        ledger.reserved,
    )


@pytest.fixture
def closing():
    """Closes the queues passed through it, so that no leader outlives its test."""
    queues = []
    yield lambda queue: queues.append(queue) or queue
    for queue in queues:
        queue.close()
        complete(queue._queue._elector.join())


@pytest.fixture
def spawn():
    """Starts Python processes, and kills those that are left, with their children."""
    processes = []

    def start(*arguments, **options):
        command = [sys.executable, *arguments]
        processes.append(subprocess.Popen(command, text=True, start_new_session=True, **options))
        return processes[-1]

    yield start
    for process in processes:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def cli():
    def run(*arguments, code=0, **options):
        result = CliRunner().invoke(
            main, list(map(str, arguments)), catch_exceptions=False, **options
        )
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture(autouse=True)
def isolation(monkeypatch):
    monkeypatch.setattr(extensions, "_filters", {})
    monkeypatch.setattr(extensions, "_prioritizers", {})
    for name in ("DISTQ_REDIS_URL", "DISTQ_PARTITION", "DISTQ_PLUGINS"):
        monkeypatch.delenv(name, raising=False)

"""The last release's own code and today's share one Redis, until a newer format is needed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from rq import Queue

import distq
from chaos_run import first_release
from distq.bridges.registry import open_partition
from distq.store.backlog import wait_until_settled
from tests.builders import binding, gang, karmada_cluster, pod, throttle
from tests.support import ROOT, SteppedScheduler, scheduled, wait_for


class Version:
    """Runs the `distq` that is in a folder."""

    def __init__(self, folder, url, spawn):
        self._folder, self._url, self._spawn = folder, url, spawn

    def python(self, code, *arguments):
        start = f"import distq, json, sys; client = distq.connect({self._url!r}); "
        return self._run("-c", start + code, *arguments).stdout

    def cli(self, *arguments, **options):
        return self._run("-m", "distq", *arguments, "--redis", self._url, **options)

    def apply(self, *objects):
        self.cli("apply", "-", input=json.dumps(objects))

    def worker(self):
        command = "-m", "distq", "worker", "--lease=2", "--redis", self._url
        process = self._spawn(*command, cwd=self._folder, stderr=subprocess.PIPE)
        assert "working on" in process.stderr.readline()
        return process

    def rq_worker(self):
        return self._spawn("-m", "rq.cli", "worker", "p", "--url", self._url, cwd=self._folder)

    def _run(self, *arguments, code=0, **options):
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True, **options)
        assert done.returncode == code, done.stdout + done.stderr
        return done


@pytest.fixture(scope="session")
def release_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    if not first_release.unpack(folder):
        pytest.skip(f"this copy does not have the commit {first_release.RELEASE}")
    return folder


@pytest.fixture
def old(release_folder, url, spawn):
    old = Version(release_folder, url, spawn)
    assert Path(old.python("print(distq.__file__)")).is_relative_to(release_folder)
    return old


@pytest.fixture
def new(url, spawn):
    return Version(ROOT, url, spawn)


@pytest.fixture(params=["upgrade", "rollback"])
def versions(request, old, new):
    return (old, new) if request.param == "upgrade" else (new, old)


def assert_both_agree(*versions):
    reports = {version.cli("status", "-o", "json").stdout for version in versions}
    assert len(reports) == 1
    for version in versions:
        version.cli("check")


def test_each_carries_on_what_the_other_wrote_and_decided(versions, real):
    first, second = versions
    worker = second.worker()
    first.apply(
        throttle(match={"t": "y"}, pods=3),
        karmada_cluster("k", cpu=4),
        *(binding(name, 3) for name in ("placed", "crowded")),
        *gang("g", 2, labels={"t": "y"}),
        *(pod(name, labels={"t": "y"}, priority=-1) for name in "abc"),
    )
    assert scheduled(real) == {"placed", "g0", "g1", "a"}
    assert_both_agree(first, second)

    worker.kill()
    second.cli("delete", "Pod/a", "ResourceBinding/placed")
    second.apply(throttle(match={"t": "y"}, pods=3), pod("d", labels={"t": "y"}, priority=-1))
    first.worker()
    assert scheduled(real) == {"crowded", "g0", "g1", "b"}
    assert_both_agree(first, second)


def test_workers_of_both_run_jobs_of_both_within_one_limit(versions, real):
    first, second = versions
    first.apply(distq.pool("p", slots=2), distq.throttle("t", count=3))
    for version in versions:
        version.worker()
        version.python("distq.submit_many(client, [{}] * 15, func='os.getpid')")
    second.python("distq.submit_many(client, [{}] * 2, func='os.getpid', gang=distq.Gang('g', 2))")
    queue = Queue("p", real)
    assert (len(scheduled(real)), len(queue)) == (2, 2)

    first.rq_worker()  # Its callbacks are that version's too.
    wait_for(lambda: len(queue) > 2 or queue.finished_job_registry.count == 32)
    assert queue.finished_job_registry.count == 32
    wait_for(lambda: not distq.status(real).to_dict()["workloads"])
    assert wait_until_settled(open_partition(real, "default"), 60).settled
    assert_both_agree(first, second)


def test_each_ends_the_leases_and_timers_that_the_other_began(versions):
    first, second = versions
    queues = """clock = distq.ManualClock(float(sys.argv[1]))
ranked = distq.SchedulingQueue(client, "ranked", clock=clock)
binder = distq.BinderQueue(client, "binder", clock=clock)
"""
    begin = """
ranked.push_many({"parked": 3, "dirty": 2, "deferred": 1, "ready": 0})
parked, dirty, deferred = ranked.pop_many(3, timeout=0)
ranked.park(parked, wake_on=["event"])
ranked.push("dirty", 2)
ranked.push_backoff_if_not_present(deferred)
binder.set_unit("unit", 2)
binder.add("a", "unit")
print(dirty._token)
"""
    go_on = """
ranked.done_many([distq.Item(key, 0, 1, 0, 0, key, sys.argv[2]) for key in ("dirty", "deferred")])
ranked.notify("event")
binder.add("b", "unit")
rounds = [ranked.pop_many(9, timeout=0)]
clock.advance(1)
ranked.flush()
rounds += [ranked.pop_many(9, timeout=0), binder.pop_many(9, timeout=0)]
print(json.dumps([[item.members or item.key for item in items] for items in rounds]))
"""
    token = first.python(queues + begin, 1000).strip()
    rounds = json.loads(second.python(queues + go_on, 1000, token))
    assert rounds == [["dirty", "ready"], ["parked", "deferred"], [["a", "b"]]]


def test_a_write_sees_the_throttles_that_the_release_has_added(old, real):
    distq.apply(real, [throttle("first", pods=9)])
    old.apply(throttle(match={"t": "y"}, pods=9))
    for name in "ab":
        distq.apply(real, [pod(name, labels={"t": "y"}, nodeName="n")])
    usage = real.hget("distq:{partition:default}:usage", "Throttle/default/t")
    assert json.loads(usage) == {"used": {"pods": "2000"}}


@pytest.mark.parametrize(
    "feature",
    [
        {"objects": [distq.throttle("new", namespace="unused", **option)]}
        for option in ({"per": "customer"}, {"rate": "1/s"}, {"windows": [{"count": 1}]})
    ]
    + [{"objects": [], "settings": distq.Settings(fair_by="customer")}],
)
def test_the_format_rises_only_when_a_feature_that_needs_it_is_first_used(old, real, feature):
    worker = old.worker()
    distq.apply(real, [throttle(pods=1), pod("a"), pod("b")], settings=distq.Settings())
    assert scheduled(real) == {"a"}

    distq.apply(real, **feature)
    distq.delete(real, "Pod/a")
    assert real.hget("distq:{partition:default}:meta", "format") == b"2"
    assert (worker.wait(60), "upgrade distq" in worker.stderr.read()) == (1, True)
    assert distq.status(real).to_dict()["workloads"]["Pod/default/b"]["state"] == "throttled"
    old.cli("status", "--partition", "another")


@pytest.mark.parametrize("raised", [False, True])
@pytest.mark.parametrize("options", [{"rate": "1/m"}, {"per": "customer", "count": 1}])
def test_options_that_the_release_stored_unread_apply(old, real, clock, options, raised):
    old.apply(distq.throttle("t", **options))
    scheduler = SteppedScheduler(real, clock)
    scheduler.store(*[distq.throttle("other", rate="5/s")] * raised)
    scheduler.apply(*(pod(name, labels={"customer": "acme"}) for name in "ab"))
    assert (scheduler.named("scheduled"), scheduler.violations()) == ({"a"}, [])

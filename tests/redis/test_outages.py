"""One server that restarts, forgets its scripts, fills up or evicts."""

import itertools
import time
from contextlib import nullcontext
from datetime import timedelta
from unittest import mock

import pytest
import redis
from local_redis import Server, free_port

import distq
from distq.bridges.registry import open_partition
from distq.queue.audit import audit_queue
from distq.queue.requests import Push
from distq.redis import notifier
from distq.redis.runtime import complete
from distq.visibility.audit import audit
from tests.builders import pod, throttle
from tests.support import (
    SteppedScheduler,
    calls,
    fetch,
    intercepting,
    scheduled,
    wait_for,
)


def fill(server):
    server.client.config_set("maxmemory", server.client.info("memory")["used_memory"] // 2)


def dump(client):
    return {key: client.dump(key) for key in client.scan_iter()}


def test_a_worker_rides_out_a_restart_and_is_not_ready_meanwhile(server, worker):
    port, client = free_port(), distq.connect(server.url)
    process = worker(server.url, f"--metrics-port={port}")
    distq.apply(client, [throttle(pods=1), pod("a"), pod("b")])
    assert scheduled(client) == {"a"}
    server.kill()
    assert (fetch(port, "/readyz"), fetch(port, "/healthz")) == (503, "ok\n")
    server.start()
    distq.delete(client, "Pod/default/a")
    assert scheduled(client) == {"b"}
    server.client.function_flush()
    distq.apply(client, [throttle(pods=2), pod("c")])
    assert scheduled(client) == {"b", "c"}
    assert (fetch(port, "/readyz"), process.poll()) == ("ok\n", None)


def test_a_worker_stops_cleanly_in_mid_outage(server, worker):
    process = worker(f"{server.url}?retry_for=240")
    wait_for(lambda: calls(server.client, "blpop"))
    server.kill()
    assert any("cannot fire the timers" in line for line in process.stderr)
    process.terminate()
    assert process.wait(60) == 0


def test_the_loop_outlasts_the_retries_and_a_call_does_not(server, closing, background, caplog):
    queue = closing(distq.WorkQueue(distq.connect(server.url, retry_for=0.1), "q"))
    queue.add("first")
    loop = iter(queue)
    assert next(loop).key == "first"
    server.kill()
    following = background(next, loop)
    with pytest.raises(redis.ConnectionError):
        queue.add("refused")
    wait_for(lambda: "will be tried again" in caplog.text)
    server.start()
    queue.add("second")
    assert following.result(60).key == "second"
    assert not server.client.hexists("distq:{queue:q}:entries", "first")
    loop.close()


def test_a_holder_learns_of_its_loss_before_the_retries_run_out(server):
    queue = distq.WorkQueue(distq.connect(server.url, retry_for=240), "q", lease=1)
    queue.add("a")
    with queue.hold(item := queue.pop(timeout=0)):
        server.kill()
        assert wait_for(lambda: item.lost, timeout=30)


def test_a_call_is_sent_again_until_the_server_is_back(server, background):
    client = distq.connect(server.url, retry_for=60)
    queue = distq.WorkQueue(client, "q")
    queue.add("before")
    server.kill()
    pool = client.connection_pool
    pool.get_connection = mock.Mock(wraps=pool.get_connection)
    adding = background(queue.add, "during")
    wait_for(lambda: pool.get_connection.call_count > 6)
    server.start()
    adding.result(60)
    assert [item.key for item in queue.pop_many(9, timeout=0)] == ["before", "during"]


def test_a_call_that_timed_out_is_sent_again_however_long_that_took(server, monkeypatch):
    client = distq.connect(server.url, retry_for=1)
    queue, monotonic = distq.WorkQueue(client, "q"), time.monotonic

    def time_out(send):
        monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 10)
        raise redis.TimeoutError

    with intercepting(client, Push, time_out):
        queue.add("a")
    assert len(queue) == 1


def test_a_full_redis_refuses_new_work_whole_and_lets_the_old_drain(server):
    client = distq.connect(server.url)
    queue, binder = distq.SchedulingQueue(client, "q"), distq.BinderQueue(client, "b")
    queue.push_many({"a": 0, "b": 0, "c": 0})
    distq.apply(client, [throttle(pods=1), pod("a"), distq.pool("p")])
    fill(server)
    before = dump(client)
    for add in (
        lambda: queue.push_many({"a": 5, "new": 0}),
        lambda: distq.WorkQueue(client, "w").add_after("new", 5),
        lambda: binder.add("new", "unit"),
        lambda: distq.apply(client, [throttle(pods=2), pod("new")]),
        lambda: distq.submit(client, "tests.bridges.rq.jobs.nothing"),
    ):
        with pytest.raises(redis.OutOfMemoryError, match="memory is full"):
            add()
    assert dump(client) == before

    first, second, third = queue.pop_many(3, timeout=0)
    queue.renew(first)
    queue.retry(second, after=0)
    queue.done_many([first, third, queue.pop(timeout=0)])
    assert distq.delete(client, "Pod/default/a")
    assert not any(map(queue.has, "abc"))
    assert audit_queue(queue._space) == []


def test_what_only_releases_works_in_a_full_redis_and_frees_memory(server, clock):
    client = distq.connect(server.url)
    scheduler, binder = SteppedScheduler(client, clock), distq.BinderQueue(client, "b")
    scheduler.apply(distq.pool("p", slots=1))
    jobs = scheduler.submit_many([{}, {}, {"at": timedelta(hours=1)}])
    binder.add_many(["a", "b"], "unit"), binder.set_unit_status("unit", "some")
    scheduler.settle()
    fill(server)
    assert len(distq.delete(client, [f"Job/{job.id}" for job in jobs])) == 3
    scheduler.advance(1)
    assert (client.keys("rq:job:*"), scheduler.report()["workloads"]) == ([], {})
    binder.delete("a"), binder.delete_unit_status("unit"), binder.delete_unit("unit")
    assert (binder.pending_members(), binder.get_unit_status("unit")) == (["b"], None)


def test_a_waiter_gets_no_error_if_a_full_redis_refuses_to_take_a_token_back(server, monkeypatch):
    space = distq.WorkQueue(distq.connect(server.url), "q")._space
    server.client.rpush(space.key("marker"), 1)
    fill(server)
    # The token comes when nobody waits, and the refusal when somebody does again.
    wake, calls = notifier._Listener._wake, itertools.count()
    monkeypatch.setattr(notifier._Listener, "_wake", lambda *news: next(calls) and wake(*news))
    waiting = notifier.Notifier(space, "marker", polls=True).wait(space.runtime.signal())
    assert complete(waiting) is True
    assert not server.client.exists(space.key("marker"))


def test_a_server_that_is_too_old_is_named(real, monkeypatch):
    monkeypatch.setattr("distq.redis.executor._OLDEST_SERVER", (99, 0))
    version = real.info()["redis_version"]
    with pytest.raises(distq.DistqError, match=rf"needs Redis 7\.0 or newer.* {version}$"):
        distq.status(real)


def test_a_worker_finishes_its_work_in_a_full_redis_and_is_not_ready(server, worker):
    port, client = free_port(), distq.connect(server.url)
    distq.apply(client, [throttle(pods=1), pod("a"), pod("b")])
    fill(server)
    worker(server.url, f"--metrics-port={port}")
    assert scheduled(client) == {"a"}
    assert fetch(port, "/readyz") == 503
    server.client.config_set("maxmemory", 0)
    assert fetch(port, "/readyz") == "ok\n"
    assert audit(open_partition(client, "default")) == []


def test_eviction_takes_no_lease(stack):
    options = "--maxmemory-policy", "volatile-lru", "--maxmemory", "4mb"
    server = stack.enter_context(Server(*options, config='rename-command CONFIG ""\n'))
    queue = distq.WorkQueue(distq.connect(server.url), "q")
    queue.add_many(["a", "b"])
    item = queue.pop(timeout=0)
    for n in range(400):
        server.client.set(f"cache:{n}", b"x" * 50_000, ex=600)
    assert server.client.info("stats")["evicted_keys"] > 200
    queue.done(item)
    assert (queue.pop(timeout=0).key, queue.pop(timeout=0)) == ("b", None)


@pytest.mark.parametrize("case", ["evicts", "has no limit", "denies INFO"])
def test_a_server_that_may_evict_anything_is_refused_before_any_write(server, case):
    server.client.config_set("maxmemory-policy", "allkeys-lfu")
    server.client.config_set("maxmemory", 0 if case == "has no limit" else "1gb")
    if case == "denies INFO":
        server.client.execute_command("ACL", "SETUSER", "default", "-info")
    refusal = pytest.raises(distq.DistqError, match=r"allkeys-lfu.*set it to noeviction")
    with refusal if case == "evicts" else nullcontext():
        distq.apply(distq.connect(server.url), [pod("a")])
    assert bool(server.client.dbsize()) == (case != "evicts")


@pytest.mark.parametrize("info", ["+info", "-info"])
@pytest.mark.parametrize("state", ["created", "queued", "deferred"])
def test_a_jobs_ttl_holds_and_does_not_make_it_evictable(stack, clock, state, info):
    server = stack.enter_context(Server("--maxmemory-policy", "volatile-lru", "--maxmemory", "1gb"))
    server.client.execute_command("ACL", "SETUSER", "default", info)
    scheduler = SteppedScheduler(server.client, clock)
    scheduler.apply(distq.throttle("shut", count=0 if state == "created" else 9))
    parent = state == "deferred" and scheduler.queue("other").enqueue("os.getpid")
    job = scheduler.queue().enqueue("os.getpid", ttl=60, depends_on=parent or None)
    scheduler.advance(58)
    assert (job.get_status(), server.client.ttl(job.key)) == (state, -1)
    assert server.client.ttl(scheduler.space.key("calls")) == -1
    scheduler.advance(3)
    assert (server.client.exists(job.key, "rq:queue:p"), scheduler.violations()) == (0, [])
    assert f"Job/default/{job.id}" not in scheduler.report()["workloads"]


@pytest.mark.parametrize(("failure_ttl", "expires"), [(None, False), (600, True)])
def test_a_failed_job_is_not_evictable_unless_it_says_so(stack, failure_ttl, expires):
    server = stack.enter_context(Server("--maxmemory-policy", "volatile-lru", "--maxmemory", "1gb"))
    queue = distq.Queue("q", server.client)
    job = queue.enqueue("math.sqrt", -1, failure_ttl=failure_ttl)
    distq.testing.drain(server.client)
    assert queue.failed_job_registry.get_job_ids() == [job.id]
    assert (server.client.ttl(job.key) > 0) == expires

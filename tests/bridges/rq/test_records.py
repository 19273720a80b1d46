"""RQ's record of a job may be stale, gone or elsewhere. The quota follows the run."""

import json
import os
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from unittest import mock

import pytest
import yaml
from local_redis import Server
from rq import Callback, Queue, Retry
from rq.job import Dependency, Job

import distq
from distq.bridges.rq import hooks
from tests.bridges.rq import jobs
from tests.bridges.rq.stepping import (
    disconnect,
    doubt_is_over,
    idle_worker,
    needs_rate_limits,
    queued,
    rounds,
    take,
    work,
)
from tests.support import SteppedScheduler


def test_an_id_waits_while_its_cancelled_job_runs_and_is_free_if_that_never_started(one_slot):
    job = one_slot.submit(job_id="same")
    one_slot.settle()
    job.cancel()
    job = one_slot.submit(job_id="same")
    assert queued(one_slot) == ["same"]
    take(one_slot, job)
    job.cancel()
    for namespace in ("default", "other"):
        one_slot.submit(job_id="same", namespace=namespace)
        rounds(one_slot)
        assert (queued(one_slot), job.get_status()) == ([], "canceled")


def test_an_id_whose_record_expired_on_its_queue_does_not_run_early(one_slot):
    job, blocker = one_slot.submit(job_id="same"), one_slot.submit()
    one_slot.settle()
    one_slot.client.delete(job.key)
    one_slot.submit(job_id="same")
    assert queued(one_slot) == [blocker.id]


@pytest.mark.parametrize("status", ["finished", "failed", "created"])
def test_a_status_that_somebody_sets_does_not_free_a_running_jobs_room(one_slot, status):
    job, _ = one_slot.submit(), one_slot.submit()
    one_slot.settle()
    take(one_slot, job)
    job.set_status(status)
    rounds(one_slot)
    assert queued(one_slot) == []


@pytest.mark.parametrize("copy", [lambda job: job, lambda job: Job.fetch(job.id, job.connection)])
def test_saving_an_object_from_before_the_release_keeps_the_queue_and_the_callbacks(one_slot, copy):
    job = copy(one_slot.submit(jobs.fail, on_failure=Callback(jobs.note)))
    waiter = one_slot.submit()
    one_slot.settle()
    job.meta["mine"] = 1
    job.save()
    rounds(one_slot, 0 if type(job) is not Job else 2)
    fresh = Job.fetch(job.id, one_slot.client)
    assert (fresh.get_status(), fresh.origin, fresh.meta) == ("queued", "p", {"mine": 1})
    work(one_slot)
    assert job.id in Queue("p", one_slot.client).failed_job_registry
    assert (queued(one_slot), one_slot.client.llen(f"callbacks:{job.id}")) == ([waiter.id], 1)


@needs_rate_limits
def test_each_application_may_have_its_own_key_prefix(url, real):
    scheduler = SteppedScheduler(real, distq.ManualClock(time.time()))
    scheduler.apply(distq.pool("p", slots=1))
    code = f"import distq; distq.submit(distq.connect({url!r}), 'os.getpid', job_id='theirs')"
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"RQ_KEY_PREFIX": "a:b"}, check=True
    )
    scheduler.submit(job_id="ours")
    scheduler.settle()
    assert (real.lrange("a:b:queue:p", 0, -1), queued(scheduler)) == ([b"theirs"], [])
    real.hset("a:b:job:theirs", "status", "finished")
    scheduler.advance(600)
    assert queued(scheduler) == ["ours"]


def test_distqs_own_calls_take_a_client_that_decodes_replies(url, real, clock, caplog):
    scheduler = SteppedScheduler(distq.connect(url, decode_responses=True), clock)
    scheduler.apply(distq.pool("p", slots=1), distq.pool("q", slots=0))
    first, _ = scheduler.submit(job_id="first"), scheduler.submit(job_id="at", at=timedelta(0))
    scheduler.submit(job_id="doomed", at=timedelta(days=1))
    rounds(scheduler)
    assert distq.delete(scheduler.client, ["Job/doomed", "Job/none"]) == ["Job/default/doomed"]
    Job.fetch(first.id, real).cancel()
    rounds(scheduler)
    assert (queued(scheduler), caplog.text) == (["at"], "")


def test_a_job_that_has_ended_cannot_be_applied_again(url, real, cli):
    scheduler = SteppedScheduler(real, distq.ManualClock(time.time()))
    scheduler.apply(distq.pool("p"))
    scheduler.submit(job_id="j")
    exported = cli("get", "job", "j", "-o", "yaml", "--redis", url).stdout
    edited = exported.replace("priority: 0", "priority: 7")
    assert "configured" in cli("apply", "-", "--redis", url, input=edited).stdout
    work(scheduler)
    for _ in range(2):
        assert "has ended" in cli("apply", "-", "--redis", url, input=edited, code=2).stderr
        scheduler.submit(job_id="j")  # Nor does it replace a new job of that id.
    work(scheduler)
    scheduler.apply(yaml.safe_load(edited))  # As if it had ended just after that check.
    assert scheduler.report()["workloads"] == {}


@pytest.mark.parametrize("retry", [None, Retry(1, interval=5)])
def test_a_dead_workers_callback_and_dependents_are_left_to_an_rq_worker(one_slot, retry):
    job = one_slot.submit(on_failure=Callback(jobs.note_error), retry=retry)
    child = one_slot.submit(depends_on=Dependency([job], allow_failure=True))
    one_slot.settle()
    take(one_slot, job, ttl=0)
    doubt_is_over(one_slot)
    states = {each["state"] for each in one_slot.report()["workloads"].values()}
    assert (states, one_slot.client.exists(f"errors:{job.id}")) == ({"deferred"}, 0)
    work(one_slot)
    rounds(one_slot)
    assert one_slot.client.lrange(f"errors:{job.id}", 0, -1) == [b"AbandonedJobError"]
    assert (job.get_status(), child.get_status()) == (
        ("scheduled", "deferred") if retry else ("failed", "queued")
    )
    assert retry or "its worker is gone" in job.latest_result().exc_string


def test_a_simple_worker_is_given_up_a_minute_after_its_connection_closes(one_slot):
    job, waiter = one_slot.submit(), one_slot.submit()
    one_slot.settle()
    listener = idle_worker(one_slot, "p", "w")
    take(one_slot, job, ttl=86400)
    for seconds in (1, 600):
        one_slot.advance(seconds)
    disconnect(listener)
    for seconds, status in ((1, "started"), (59, "started"), (1, "failed")):
        one_slot.advance(seconds)
        assert job.get_status() == status
    assert queued(one_slot) == [waiter.id]


def test_a_work_horse_that_outlives_its_worker_keeps_its_room(one_slot):
    job, waiter = one_slot.submit(), one_slot.submit()
    one_slot.settle()
    listener = idle_worker(one_slot, "p", "w")
    take(one_slot, job, ttl=0)
    rounds(one_slot)
    assert queued(one_slot) == []
    disconnect(listener)
    doubt_is_over(one_slot)
    assert queued(one_slot) == [waiter.id]


@pytest.mark.parametrize("has_started", [False, True])
def test_a_job_whose_heartbeat_is_evicted_is_not_retried_beside_itself(stack, clock, has_started):
    """Nothing else shows its worker: the horse has yet to name it, or its connection is down."""
    server = stack.enter_context(Server("--maxmemory-policy", "volatile-lru", "--maxmemory", "1gb"))
    one_slot = SteppedScheduler(client := server.client, clock)
    one_slot.apply(distq.pool("p", slots=1))
    job = one_slot.submit(retry=Retry(1))
    one_slot.submit()
    one_slot.settle()
    client.delete(take(one_slot, job).key)
    if not has_started:
        client.hset(job.key, "status", "queued")
        client.hdel(job.key, "worker_name", "started_at")
    rounds(one_slot, 8 if has_started else 40)
    assert queued(one_slot) == []
    with idle_worker(one_slot, "p", "w"):
        client.delete("rq:worker:w")
        job.prepare_for_execution("w", client)
        rounds(one_slot, 20)
        assert queued(one_slot) == []
    rounds(one_slot, 14)
    assert queued(one_slot) == [job.id]


def test_a_work_horse_is_not_believed_past_its_time_out(one_slot):
    job, waiter = one_slot.submit(job_timeout=100), one_slot.submit()
    one_slot.settle()
    with idle_worker(one_slot, "p", "w"):
        take(one_slot, job, ttl=0)
        for seconds in (1, 99):
            one_slot.advance(seconds)
            assert queued(one_slot) == []
        doubt_is_over(one_slot)
        assert queued(one_slot) == [waiter.id]


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_job_keeps_its_room_though_its_workers_clock_is_a_day_behind(one_slot, is_cancelled):
    job, _ = one_slot.submit(job_id="same"), one_slot.submit()
    one_slot.settle()
    with mock.patch("rq.utils.now", return_value=datetime.now(UTC) - timedelta(days=1)):
        take(one_slot, job)
    if is_cancelled:
        job.cancel()
        assert distq.requeue(one_slot.client, "Job/same") == []
    rounds(one_slot)
    assert (queued(one_slot), job.get_status()) == ([], "canceled" if is_cancelled else "started")


@pytest.mark.parametrize("since", ["the job was cancelled", "the worker ran another"])
def test_a_job_whose_end_a_failover_lost_is_freed_though_its_worker_lives(one_slot, since):
    job, waiter = one_slot.submit(job_timeout=-1), one_slot.submit()
    one_slot.settle()
    with idle_worker(one_slot, "p", "w"):
        execution = take(one_slot, job)
        if since == "the job was cancelled":
            job.cancel()
        else:
            one_slot.client.hset("rq:worker:w", "state", "idle")
        rounds(one_slot)
        assert queued(one_slot) == []
        one_slot.client.delete(execution.key, job.execution_registry.key)  # They expire.
        doubt_is_over(one_slot)
        assert queued(one_slot) == [waiter.id]


@pytest.mark.parametrize("status", ["started", "queued"])
def test_a_job_whose_release_a_failover_undid_but_whose_worker_wrote_on_is_not_lost(
    one_slot, status
):
    first, job, waiter = (one_slot.submit() for _ in range(3))
    one_slot.client.hset(job.key, mapping={"status": status, "origin": "p"})
    work(one_slot)
    rounds(one_slot)
    assert (first.get_status(), queued(one_slot)) == ("finished", [])
    assert one_slot[job.id]["state"] == "scheduled"
    one_slot.advance(91)
    assert (
        job.id in Queue("p", one_slot.client).failed_job_registry,
        waiter.id in queued(one_slot),
    ) == (True, True)


def test_a_job_whose_pop_a_failover_undid_leaves_its_queue_when_it_reports_its_end(one_slot):
    job, waiter = one_slot.submit(), one_slot.submit()
    one_slot.settle()
    job.refresh()
    job.set_status("started")
    hooks.on_success(job, one_slot.client, None)
    one_slot.settle()
    assert queued(one_slot) == [waiter.id]


@needs_rate_limits
def test_a_retry_that_rq_schedules_after_the_job_has_reported_its_end_still_comes(real):
    scheduler = SteppedScheduler(real, distq.ManualClock(time.time()))
    scheduler.apply(distq.pool("p"))
    job = scheduler.submit(retry=Retry(1, interval=5))
    scheduler.settle()
    execution = take(scheduler, job)
    hooks.on_success(job, real, None)
    scheduler.settle()
    with real.pipeline() as pipeline:  # As its worker does, when the work horse has died.
        execution.delete(job, pipeline)
        Job.fetch(job.id, real).retry(Queue("p", real), pipeline)
        pipeline.execute()
    scheduler.advance(600)
    rounds(scheduler)
    assert queued(scheduler) == [job.id]


def orders(listener):
    listener.ping("end")
    messages = iter(lambda: listener.get_message(timeout=30), None)
    return [json.loads(m["data"]) for m in takewhile(lambda m: m["type"] != "pong", messages)]


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_worker_is_told_once_to_stop_a_run_since_a_second_order_can_kill_it(
    one_slot, is_cancelled
):
    job = one_slot.submit(job_id="j")
    one_slot.settle()
    take(one_slot, job, ttl=3600)
    if is_cancelled:
        job.cancel()
    one_slot.remove("Job/default/j")
    rounds(one_slot)  # Nobody listens, so these do not count.
    with idle_worker(one_slot, "p", "w") as listener:
        rounds(one_slot)
        assert orders(listener) == []
        one_slot.client.hset("rq:worker:w", "state", "busy")
        for seconds, count in ((1, 1), (1, 0), (80, 0), (10, 1)):
            one_slot.advance(seconds)
            assert orders(listener) == [{"command": "stop-job", "job_id": "j"}] * count


def test_a_long_queue_is_checked_at_a_fixed_pace(real, clock):
    scheduler = SteppedScheduler(real, clock)
    scheduler.apply(distq.pool("p"))
    last = scheduler.submit_many([{}] * 2000)[-1]
    rounds(scheduler, 6)
    leases, now = scheduler.space.key("leases"), 1000 * clock.now()
    assert real.zcount(leases, 0, now + 5000) <= 5 * 200
    take(scheduler, last)
    rounds(scheduler, 1)
    assert real.zscore(leases, f"Job/default/{last.id}") <= now + 1000


def test_the_commands_speak_of_jobs_and_pools(url, real, cli):
    scheduler = SteppedScheduler(real, distq.ManualClock(time.time()))
    scheduler.apply(distq.pool("p", slots=1), distq.throttle("t", selector="team", count=1))
    scheduler.submit(job_id="first", labels={"team": "a"}, gang=distq.Gang("g", 1))
    real.delete(scheduler.space.key("leader"))
    pending = cli("explain", "Job/first", "--redis", url).stdout
    assert "has room for it, but no distq" in pending
    scheduler.settle()
    scheduler.submit(job_id="throttled", labels={"team": "a"})
    scheduler.submit(job_id="busy")
    scheduler.settle()
    commands = ["status"], *(["explain", f"Job/{name}"] for name in ("first", "throttled", "busy"))
    text = "".join(cli(*command, "--redis", url).stdout for command in commands).lower()
    assert [word for word in ("pod", "cluster", "unschedulable") if word in text] == []
    assert (scheduler["busy"]["state"], scheduler.used()) == ("unschedulable", {"pods": "1"})

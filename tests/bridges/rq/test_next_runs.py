"""An id that is enqueued while it runs."""

import time
from datetime import timedelta
from functools import partial

import pytest
from rq import Repeat, Retry
from rq.job import Job

import distq
from tests.bridges.rq import jobs
from tests.bridges.rq.stepping import doubt_is_over, idle_worker, queued, rounds, take, work
from tests.support import run_burst


@pytest.fixture
def clock():
    """RQ's `enqueue_in` goes by the real clock."""
    return distq.ManualClock(time.time())


@pytest.fixture
def queue(one_slot):
    yield one_slot.queue()
    assert one_slot.client.keys(one_slot.space.key("next_runs*")) == []


def while_it_runs(monkeypatch, action, *, fails=False):
    """The next run of `jobs.nothing` does this."""
    nothing = jobs.nothing

    def run(*_):
        monkeypatch.setattr(jobs, "nothing", nothing)
        action()
        assert not fails

    monkeypatch.setattr(jobs, "nothing", run)


NOTHING = "tests.bridges.rq.jobs.nothing"


@pytest.mark.parametrize("kind", ["Worker", "SimpleWorker"])
@pytest.mark.parametrize(
    ("where", "fails", "options"),
    [
        ("body", False, {"result_ttl": 0}),
        ("body", True, {"failure_ttl": 0}),
        ("callback", False, {}),
        ("callback", True, {}),
    ],
)
def test_a_job_enqueues_its_next_run_with_no_distq_worker(
    real, rq_worker, kind, where, fails, options
):
    distq.apply(real, [distq.throttle("t", count=1)])
    jobs.enqueue_chain(distq.Queue("p", real), where, 4, fails, **options)
    run_burst(real, partial(rq_worker, "p"), "--worker-class", f"rq.{kind}")
    assert real.lrange("runs", 0, -1) == [b"4", b"3", b"2", b"1"]


def test_the_latest_next_run_waits_in_line_with_its_own_options(one_slot, queue, monkeypatch):
    def enqueue():
        for n in (1, 2):
            new = queue.enqueue(NOTHING, n, job_id="same", meta={"distq": {"priority": -n}})
            assert new.get_status(refresh=False) == "created"
        rounds(one_slot, 9)
        assert queued(one_slot) == []

    while_it_runs(monkeypatch, enqueue)
    job, other = queue.enqueue(NOTHING, job_id="same"), queue.enqueue(NOTHING)
    work(one_slot)
    assert (queued(one_slot), queue.job_ids) == ([other.id], [other.id, "same"])
    work(one_slot, count=9)
    assert [result.return_value for result in job.results()] == [[2], None]


def test_a_next_run_keeps_its_time(one_slot, queue, monkeypatch):
    while_it_runs(monkeypatch, lambda: queue.enqueue_in(timedelta(hours=1), NOTHING, job_id="same"))
    job = queue.enqueue(NOTHING, job_id="same", result_ttl=5)
    work(one_slot)
    assert (job.get_status(), one_slot.client.ttl(job.key)) == ("scheduled", -1)
    one_slot.advance(3700)
    assert queued(one_slot) == ["same"]


def test_a_job_may_schedule_its_own_object(real, rq_worker):
    job = distq.Queue("p", real).enqueue(jobs.reschedule_itself)
    run_burst(real, partial(rq_worker, "p"))
    assert (job.get_status(), real.ttl(job.key), real.get("runs")) == ("scheduled", -1, b"1")


@pytest.mark.parametrize("interval", [0, 5])
def test_retries_go_before_the_next_run(one_slot, queue, monkeypatch, interval):
    while_it_runs(monkeypatch, lambda: queue.enqueue(NOTHING, "new", job_id="same"), fails=True)
    job = queue.enqueue(NOTHING, "old", job_id="same", retry=Retry(1, interval))
    for _ in range(4):
        work(one_slot)
        one_slot.advance(60)
        rounds(one_slot)
    assert [r.return_value for r in job.results() if r.return_value] == [["new"], ["old"]]


def test_a_next_run_replaces_the_repeats(one_slot, queue, monkeypatch):
    while_it_runs(monkeypatch, lambda: queue.enqueue(NOTHING, "new", job_id="same"))
    job = queue.enqueue(NOTHING, job_id="same", repeat=Repeat(99, 60))
    work(one_slot, count=9)
    assert (job.get_status(), job.return_value()) == ("finished", ["new"])


def test_the_dependents_of_a_failed_run_are_not_freed_by_its_next_run(one_slot, queue, monkeypatch):
    while_it_runs(monkeypatch, lambda: queue.enqueue(NOTHING, job_id="same"), fails=True)
    child = queue.enqueue(NOTHING, depends_on=queue.enqueue(NOTHING, job_id="same"))
    work(one_slot)
    rounds(one_slot, 6)
    assert (queued(one_slot), child.get_status()) == (["same"], "deferred")


def test_a_killed_worker_does_not_lose_the_next_run(one_slot, queue):
    execution = take(one_slot, queue.enqueue(NOTHING, job_id="same"))
    with one_slot.client.pipeline() as pipeline:
        queue.enqueue(NOTHING, 1, job_id="same", pipeline=pipeline)
        pipeline.execute()
    rounds(one_slot)
    assert queued(one_slot) == []
    one_slot.client.delete(execution.key)
    doubt_is_over(one_slot)
    assert (queued(one_slot), queue.fetch_job("same").args) == (["same"], (1,))


@pytest.mark.parametrize("is_registered", [True, False])
def test_a_job_that_a_worker_has_just_popped_is_not_run_beside_itself(
    one_slot, queue, is_registered
):
    job = queue.enqueue(NOTHING, job_id="same")
    with idle_worker(one_slot, "p", "w"):
        if not is_registered:  # As after a loss of Redis's data.
            one_slot.client.delete("rq:workers", "rq:workers:p", "rq:worker:w")
        one_slot.client.lpop(queue.key)
        queue.enqueue(NOTHING, 1, job_id="same")
        rounds(one_slot, 2)
        execution = take(one_slot, job)
        rounds(one_slot, 9)
        assert queued(one_slot) == []
    one_slot.client.delete(execution.key)
    doubt_is_over(one_slot)
    assert queued(one_slot) == ["same"]


WITHDRAWALS = {
    "cancel": lambda scheduler: Job.fetch("same", scheduler.client).cancel(),
    "delete": lambda scheduler: Job.fetch("same", scheduler.client).delete(),
    "distq delete": lambda scheduler: scheduler.remove("Job/default/same"),
}


@pytest.mark.parametrize("how", WITHDRAWALS)
@pytest.mark.parametrize("is_first", [False, True])
def test_withdrawing_a_job_drops_only_the_next_run_that_it_has(
    one_slot, queue, monkeypatch, how, is_first
):
    steps = [lambda: queue.enqueue(NOTHING, job_id="same"), lambda: WITHDRAWALS[how](one_slot)]
    while_it_runs(monkeypatch, lambda: [step() for step in steps[:: -1 if is_first else 1]])
    queue.enqueue(NOTHING, job_id="same")
    work(one_slot)
    rounds(one_slot)
    assert queued(one_slot) == ["same"] * is_first

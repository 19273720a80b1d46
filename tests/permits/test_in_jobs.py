"""True costs, back-offs and permits inside jobs that a stock RQ worker runs."""

from functools import partial

import pytest
import rq

import distq
from tests.bridges.rq import jobs
from tests.permits.driving import leftovers
from tests.support import run_burst

LLM = "Throttle/default/llm"


@pytest.fixture
def queue(real):
    return distq.Queue("q", real)


@pytest.fixture
def work(real, url, spawn):
    return partial(run_burst, real, partial(spawn, "-m", "rq.cli", "worker", "q", "--url", url))


def asking(tokens, **labels):
    return {"meta": {"distq": {"requests": {"tokens": tokens}, "labels": labels}}}


def summary(real):
    return distq.status(real).to_dict()["throttles"][LLM]


def test_a_jobs_refund_starts_the_next_and_an_excess_is_a_debt(real, queue, work):
    distq.apply(real, [distq.throttle("llm", rates={"tokens": "100/h"})])
    enqueued = [queue.enqueue(jobs.spend, cost, **asking(90)) for cost in (5, 145, 1)]
    work()
    assert [job.get_status() for job in enqueued] == ["finished", "finished", "created"]
    assert summary(real)["rates"][0] | {"nextInSeconds": 0} == {
        "resource": "tokens",
        "limit": "100 tokens/h",
        "used": 150,
        "debt": 50,
        "nextInSeconds": 0,
    }


@pytest.mark.parametrize("kind", ["rq.Worker", "rq.SimpleWorker"])
def test_a_job_that_backs_off_keeps_its_place_and_its_retry(real, queue, work, kind):
    limit = distq.throttle("llm", count=1, rate="1000/s")
    distq.apply(real, [limit])
    first = queue.enqueue(
        jobs.spend, 1, (600, "llm"), retry=rq.Retry(1), on_failure=rq.Callback(jobs.nothing)
    )
    dependent = queue.enqueue(jobs.nothing, depends_on=rq.job.Dependency([first], True))
    second = queue.enqueue(jobs.nothing)
    work("-w", kind)
    assert [job.get_status() for job in (first, second, dependent)] == [
        "created",
        "created",
        "deferred",
    ]
    assert (queue.failed_job_registry.count, first.latest_result()) == (0, None)
    assert 500 < summary(real)["backOffSeconds"] <= 600

    distq.delete(real, LLM)
    work("-w", kind)
    for job in (first, second, dependent):
        job.refresh()
    assert (first.return_value(), first.retries_left, dependent.get_status()) == (2, 1, "finished")
    assert first.started_at < second.started_at and leftovers(real) == set()


def test_a_job_under_no_such_throttle_backs_off_by_itself(real, queue, work):
    first, second = queue.enqueue(jobs.spend, 1, (600, "llm")), queue.enqueue(jobs.nothing)
    work()
    assert [job.get_status() for job in (first, second)] == ["scheduled", "finished"]


def test_a_job_lends_its_own_room_to_one_of_its_permits_at_a_time(real, queue, work):
    distq.apply(
        real, [distq.throttle("llm", per="customer", count=1, requests={"tokens": 5}, rate="99/h")]
    )
    job = queue.enqueue(jobs.with_permits, 6, **asking(1, customer="a"))
    greedy = queue.enqueue(jobs.with_permits, 1, requests={"tokens": 2}, **asking(1, customer="b"))
    work()
    assert job.return_value() == 1 and summary(real)["values"]["a"]["rate"]["admitted"] == 7
    assert "could wait for ever" in greedy.latest_result().exc_string
    assert leftovers(real) == set()

from datetime import UTC, datetime, timedelta

import pytest
import rq

import distq
from distq.testing import drain, using
from tests.bridges.rq import jobs


def enqueue(client, *ids, **options):
    for job_id in ids:
        queue = distq.Queue(options.pop("queue", "q"), client, labels={"customer": job_id[0]})
        job = queue.enqueue(jobs.nothing, job_id, job_id=job_id, meta={"distq": options})
    return job


def test_jobs_run_by_priority_and_turn_with_their_dependents_and_shares(client):
    settings = distq.Settings(fair_by="customer")
    distq.apply(client, [distq.share("s", guaranteed={"cpu": 1})], settings=settings)
    parent = enqueue(client, "a1", "a2", "a3", "b1")
    enqueue(client, "urgent", priority=1, queue="other")
    distq.Queue("q", client).enqueue(jobs.nothing, job_id="child", depends_on=parent)
    assert drain(client) == ["urgent", "a1", "b1", "a2", "a3", "child"]
    assert parent.return_value() == ["b1"]
    enqueue(client, "shared", share="s")
    assert (drain(client), distq.status(client).to_dict()["workloads"]) == (["shared"], {})


def test_weights_give_the_order_that_one_real_worker_has(client):
    limits = (
        distq.throttle("each", per="customer", count=1),
        distq.tenant("customer", "e", weight=4),
    )
    distq.apply(client, limits, settings=distq.Settings(fair_by="customer"))
    enqueue(client, *(f"{name}{n}" for name in "fe" for n in range(8)))
    assert "".join(job_id[0] for job_id in drain(client)) == "feeeefeeeeffffff"
    assert rq.Worker.all(client) == []


@pytest.mark.parametrize("year", [2020, 2040])
def test_a_days_windows_and_rates_pass_whenever_the_clock_starts(client, year):
    night = {"from": "22:00", "count": 1}
    distq.apply(client, [distq.throttle("t", count=0, rate="2/h", windows=[night])])
    enqueue(client, *(f"a{n}" for n in range(6)))
    clock = distq.ManualClock(start := datetime(year, 1, 1, tzinfo=UTC))
    assert drain(client, clock=clock, duration=timedelta(hours=21.9)) == []
    assert drain(client, clock=clock, duration=timedelta(hours=1)) == ["a0", "a1"]
    assert drain(client, clock=clock, duration=timedelta(hours=1.1)) == ["a2", "a3"]
    assert clock.now() == start.timestamp() + 86400


def test_inside_using_the_applications_own_calls_go_by_the_clock(client):
    with using(distq.ManualClock(0)):
        enqueue(client, "a", debounce=60)
        assert (drain(client, duration=59), drain(client, duration=1)) == ([], ["a"])
    with pytest.raises(distq.InputError, match="needs a distq"):
        drain(client, duration=1)


def test_a_queue_that_first_gets_a_job_meanwhile_is_served(client):
    distq.apply(client, [distq.pool("one"), distq.pool("other")])
    job = distq.submit(client, jobs.nothing)
    assert drain(client) == [job.id]


def test_jobs_that_never_end_are_an_error(client):
    enqueue(client, "a1", "a2", "a3")
    with pytest.raises(distq.DistqError, match="over 2 jobs"):
        drain(client, max_jobs=2)

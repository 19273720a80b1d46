"""A failover can undo a job's admission, and keep the start that its RQ worker has written."""

from datetime import UTC, datetime, timedelta

import pytest
from rq import Queue, Retry
from rq.executions import Execution

import distq
from tests.bridges.rq.stepping import take, work


def test_it_is_charged_to_its_pool_and_belongs_to_that_queue(scheduler):
    scheduler.apply(distq.pool("p", slots=1), distq.throttle("shut", count=0))
    job = scheduler.submit(job_id="undone")
    with scheduler.client.pipeline() as pipeline:
        job.origin = "p"  # As its worker had read it.
        Execution.create(job, 3600, pipeline)
        job.prepare_for_execution("w", pipeline)
        pipeline.execute()
    scheduler.look_at(job.id)
    assert (scheduler["undone"]["reason"], scheduler["undone"]["clusters"]) == (
        "OutsideQuota",
        ["p"],
    )
    assert scheduler.client.hget(job.key, "origin") == b"p"


@pytest.mark.parametrize("is_seen_to_run", [True, False])
def test_a_job_whose_falling_due_is_undone_does_not_stay_scheduled(scheduler, is_seen_to_run):
    job = scheduler.queue().enqueue_in(timedelta(hours=1), len, "")
    execution = take(scheduler, job)  # It came off the former primary's queue.
    if is_seen_to_run:
        scheduler.look_at(job.id)
    execution.delete(job, scheduler.client)
    scheduler.end_jobs(job)
    assert scheduler.client.zrange("rq:scheduled:p", 0, -1) == []


def test_a_job_that_ends_drops_the_retry_of_a_run_that_a_failover_lost(one_slot):
    job = one_slot.submit(retry=Retry(1, interval=60))
    one_slot.settle()
    registry = Queue("p", one_slot.client).scheduled_job_registry
    registry.schedule(job, datetime.now(UTC) + timedelta(seconds=60))
    work(one_slot)
    assert (job.get_status(), registry.get_job_ids(cleanup=False)) == ("finished", [])

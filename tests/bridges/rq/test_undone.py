"""A failover can undo a job's admission, and keep the start that its RQ worker has written."""

from rq.executions import Execution

import distq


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

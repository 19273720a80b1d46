import pytest
import rq

import distq
from distq.testing import using


class Shop:
    """An application on a manual clock, whose RQ worker is stepped by hand."""

    def __init__(self, scheduler):
        self.scheduler, self.client = scheduler, scheduler.client
        self.queue = distq.Queue("p", self.client)

    def apply(self, *objects, **settings):
        settings = distq.Settings(**settings) if settings else None
        return distq.apply(self.client, objects, settings=settings)

    def enqueue(self, *ids, args=(), retry=None, **options):
        """The first letter of an id is its customer."""
        for job_id in ids:
            own = {"labels": {"customer": job_id[0]}} | options
            job = self.queue.enqueue(
                "builtins.print", *args, job_id=job_id, retry=retry, meta={"distq": own}
            )
        return job

    @property
    def queued(self):
        return rq.Queue("p", self.client).job_ids

    def end(self, job_id, outcome="finished"):
        self.client.lrem("rq:queue:p", 1, job_id)
        self.scheduler.end_jobs(self.queue.fetch_job(job_id), outcome=outcome)

    def run(self, count):
        ran = []
        while len(ran) < count and self.queued:
            ran.append(self.queued[0])
            self.end(ran[-1])
        return ran


@pytest.fixture
def shop(scheduler):
    with using(scheduler.clock):
        yield Shop(scheduler)

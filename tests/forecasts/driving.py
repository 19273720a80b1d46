"""Real admission on a manual clock, for forecasts and replays to be held against."""

import heapq
import math

import distq
from distq.bridges.rq import hooks
from tests.bridges.rq.stepping import idle_worker, take


class Works:
    """Runs each job for as many seconds as its id ends with, as in "a3-2_5" for 2.5."""

    def __init__(self, shop, workers, tick=1):
        self._tick = tick
        self.shop, self.clock, self.client = shop, shop.scheduler.clock, shop.client
        self.started, self._ends = {}, []
        self._idle = [f"w{n}" for n in range(workers)]
        self._listeners = [idle_worker(shop.scheduler, "p", name) for name in self._idle]

    def enqueue(self, customer, *lengths, **options):
        ids = [f"{customer}{next(_numbers)}-{length}".replace(".", "_") for length in lengths]
        self.shop.enqueue(*ids, **options)
        self._start()
        return ids

    def run_for(self, seconds):
        end = self.clock.now() + seconds
        self.run(lambda: self.clock.now() >= end - 1e-6, end)
        self.clock.advance(max(end - self.clock.now(), 0))

    def run(self, until=lambda: False, end=math.inf):
        """A job that waits for time is admitted within a tick."""
        while not until() and self.client.exists(self.shop.scheduler.space.key("tasks")):
            now = self.clock.now()
            step = min(self._ends[0][0] - now if self._ends else 1, self._tick, end - now)
            self.clock.advance(max(step, 0))
            while self._ends and self._ends[0][0] <= self.clock.now() + 1e-6:
                self._end(*heapq.heappop(self._ends)[2:])
                self._start()
            self.shop.scheduler.tick()
            self._start()

    def expected(self, job_id):
        return distq.explain(self.client, f"Job/default/{job_id}").to_dict()["waiting"]

    def _start(self):
        while self._idle and (ids := self.shop.queued):
            job, worker, now = self.shop.queue.fetch_job(ids[0]), self._idle.pop(), self.clock.now()
            execution = take(self.shop.scheduler, job, 3600, worker)
            self.shop.scheduler.look_at(job.id)
            self.started[job.id] = now
            ends_at = now + float(job.id.rpartition("-")[2].replace("_", "."))
            heapq.heappush(self._ends, (ends_at, next(_numbers), job, execution, worker))

    def _end(self, job, execution, worker):
        with self.shop.scheduler.callbacks():
            hooks.on_success(job, self.client, None)
        with self.client.pipeline() as pipeline:
            execution.delete(job, pipeline)
            job.set_status("finished", pipeline)
            pipeline.hset(f"rq:worker:{worker}", mapping={"state": "idle", "current_job": ""})
            pipeline.execute()
        self._idle.append(worker)


_numbers = iter(range(10**9))

"""RQ's side of the tests that step the bridge by hand."""

import fakeredis
import pytest
import rq.exceptions
from rq import Queue, SimpleWorker
from rq.executions import Execution

import distq
from distq.bridges.rq.storing import HAS_GATE

DUPLICATE = getattr(rq.exceptions, "DuplicateJobError", distq.InputError)
needs_rate_limits = pytest.mark.skipif(not HAS_GATE, reason="this RQ has no RateLimit")


def queued(scheduler, name="p"):
    scheduler.settle()
    return Queue(name, scheduler.client).job_ids


def work(scheduler, name="p", count=1, **options):
    scheduler.settle()
    worker = SimpleWorker([name], connection=scheduler.client, **options)
    worker.subscribe = lambda: None  # Stopping its listener this soon can take RQ a minute.
    with scheduler.callbacks():
        worker.work(burst=True, max_jobs=count)
    scheduler.settle()


def rounds(scheduler, count=3):
    """Let the bridge look at RQ so many times."""
    for _ in range(count):
        scheduler.advance(0.5)


def doubt_is_over(scheduler):
    """A server that may evict, as fakeredis may for all it says, has a lost heartbeat wait 5 s."""
    rounds(scheduler, 13 if isinstance(scheduler.client, fakeredis.FakeRedis) else 3)


def take(scheduler, job, ttl=90, worker="w"):
    """As a worker does before it runs the job."""
    job.refresh()
    with scheduler.client.pipeline() as pipeline:
        Queue(job.origin, scheduler.client).remove(job, pipeline)
        execution = Execution.create(job, ttl, pipeline)
        job.prepare_for_execution(worker, pipeline)
        if scheduler.client.exists(record := f"rq:worker:{worker}"):
            pipeline.hset(record, mapping={"state": "busy", "current_job": job.id})
        pipeline.execute()
    return execution


def idle_worker(scheduler, queue, name):
    """One that is registered and connected. Close what it returns to have it die."""
    worker = SimpleWorker([queue], name=name, connection=scheduler.client)
    worker.register_birth()
    listener = scheduler.client.pubsub()
    listener.subscribe(worker.pubsub_channel_name)
    assert listener.get_message(timeout=30)
    return listener


def disconnect(listener):
    listener.unsubscribe()
    while listener.get_message(timeout=30)["type"] != "unsubscribe":
        pass

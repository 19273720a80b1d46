"""What the tests drive distq with."""

import shutil
import time
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from unittest import mock
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener
from uuid import uuid4

import msgspec
import pytest
import redis
from rq.executions import Execution
from rq.job import Job

import distq
from distq.bridges.registry import BRIDGES, open_partition
from distq.bridges.rq import hooks
from distq.bridges.rq.requests import FROM_HOOKS
from distq.bridges.rq.requests import Look as LookAtJobs
from distq.manifests.parsing import parse_objects
from distq.queue.elector import flush
from distq.queue.requests import Look
from distq.redis.executor import Executor
from distq.redis.runtime import complete
from distq.scheduler.requeuer import Requeuer
from distq.scheduler.simulation import settle
from distq.scheduler.worker import Worker
from distq.store.apply import write
from distq.store.backlog import wait_until_settled
from distq.store.informer import Informer
from distq.store.requests import Commit, PartitionTick
from distq.visibility.audit import audit
from distq.visibility.explanation import explain_in
from distq.visibility.status import report_on
from tests.builders import pod, throttle

ROOT = Path(__file__).parent.parent


class SteppedScheduler:
    """The scheduler on a manual clock, stepped by hand. Worker and leader are as if apart."""

    def __init__(self, client, clock, partition="default"):
        self.client, self.clock = client, clock
        self.space = open_partition(client, partition, clock)
        self.worker = self.new_worker()
        self.requeuer = Requeuer(Informer(self.space))

    def new_worker(self, **options):
        return Worker(Informer(self.space), BRIDGES, **options)

    def store(self, *objects, settings=None):
        return write(self.space, parse_objects(objects, settings))

    def remove(self, *keys):
        write(self.space, dict.fromkeys(keys))

    def settle(self):
        settle(self.space, self.worker, self.requeuer)

    def apply(self, *objects, settings=None):
        self.store(*objects, settings=settings)
        self.settle()

    def delete(self, *keys):
        self.remove(*keys)
        self.settle()

    def tick(self, seconds=0):
        self.clock.advance(seconds)
        flush(self.space, PartitionTick)

    def advance(self, seconds):
        self.tick(seconds)
        self.settle()

    def submit(self, func="tests.bridges.rq.jobs.nothing", *args, **options):
        with mock.patch("distq.bridges.rq.submission.open_partition", return_value=self.space):
            return distq.submit(self.client, func, args, **options)

    def submit_many(self, jobs):
        with mock.patch("distq.bridges.rq.submission.open_partition", return_value=self.space):
            return distq.submit_many(self.client, jobs, func="tests.bridges.rq.jobs.nothing")

    def queue(self, name="p", **options):
        queue = distq.Queue(name, self.client, **options)
        queue._space = self.space
        return queue

    def callbacks(self):
        """Meanwhile, jobs' callbacks in this process go by this partition's clock."""

        def send(connection, link, request):
            return self.space.send(msgspec.convert(request, FROM_HOOKS)).data

        return mock.patch.object(hooks, "_send", send)

    def end_jobs(self, *jobs, outcome="finished"):
        with self.callbacks():
            for job in jobs:
                end_job(job, outcome)

    def start_jobs(self, *ids):
        """Have these run, and distq see that."""
        for job_id in ids:
            job = Job.fetch(job_id, self.client)
            with self.client.pipeline() as pipeline:
                pipeline.lrem(f"rq:queue:{job.origin}", 1, job_id)
                Execution.create(job, 3600, pipeline)
                job.prepare_for_execution("w", pipeline)
                pipeline.execute()
        if ids:
            self.look_at(*ids)

    def look_at(self, *ids):
        self.space.send(LookAtJobs("rq", ids))

    def report(self):
        return report_on(Informer(self.space)).to_dict()

    def explain(self, key):
        (informer := Informer(self.space)).sync()
        return explain_in(informer.snapshot, key, informer.now).to_dict()

    def __getitem__(self, name):
        (found,) = (w for key, w in self.report()["workloads"].items() if key.endswith(f"/{name}"))
        return found

    def named(self, state):
        workloads = self.report()["workloads"]
        return {key.rpartition("/")[2] for key, w in workloads.items() if w["state"] == state}

    def used(self, throttle="Throttle/default/t"):
        return self.report()["throttles"][throttle]["used"]

    @property
    def cycles(self):
        return self.worker.cycles

    @property
    def depth(self):
        return {place: n for place, n in self.space.send(Look()).data["depth"].items() if n}

    def violations(self):
        return audit(self.space)


def end_job(job, outcome="finished"):
    """In an RQ worker's order: take the job, call its callback, and only then record its end."""
    job, client = copy(job), job.connection  # A callback may alter the worker's copy.
    origin, status = client.hmget(job.key, "origin", "status")
    if status == b"queued":
        client.lrem(f"rq:queue:{origin.decode()}", 1, job.id)
        job.set_status("started")
    if outcome == "finished":
        hooks.on_success(job, client, None)
    else:
        hooks.on_failure(job, client, ValueError, ValueError("on purpose"), None)
    with client.pipeline() as pipeline:
        job.set_status(outcome, pipeline=pipeline)
        pipeline.execute()


def run_burst(client, start, *options):
    """Wait for an RQ worker's last record. Its process may wait a minute more for its listener."""
    start("--burst", "--name", name := uuid4().hex, *options)
    wait_for(lambda: client.hexists(f"rq:worker:{name}", "death"))


def wait_for(condition, timeout=60):
    give_up = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.005)
    return result


def program(*names):
    """The path of the first of these that is installed. With none, the test is skipped."""
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip(f"{names[0]} is not on PATH")
    return path


def fetch(port, path):
    try:
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}") as response:
            return response.read().decode()
    except HTTPError as error:
        return error.code
    except OSError:
        return None


def calls(client, command):
    return client.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)


def scheduled(client):
    """The names that are scheduled, once the running workers have settled."""
    assert wait_until_settled(open_partition(client, "default"), 90).settled
    workloads = distq.status(client).to_dict()["workloads"]
    return {key.rpartition("/")[2] for key, w in workloads.items() if w["state"] == "scheduled"}


def assert_schedules(client, partition="default"):
    report = distq.simulate(
        [throttle(pods=1), pod("a"), pod("b")], redis=client, partition=partition
    )
    assert [w["state"] for w in report.to_dict()["workloads"].values()] == [
        "scheduled",
        "throttled",
    ]


@contextmanager
def intercepting(client, request, handler):
    """Pass the first request of a type to `handler(send)`, which may send it as it likes."""
    evaluate, calls = Executor._evaluate, []

    async def wrapper(executor, execution):
        if executor._client is not client or execution.script is not request.script or calls:
            return await evaluate(executor, execution)
        calls.append(execution)
        return handler(lambda: complete(evaluate(executor, execution)))

    with mock.patch.object(Executor, "_evaluate", wrapper):
        yield
    assert calls, "the script was never called"


def dropping_reply(client, request):
    def drop(send):
        send()
        raise redis.ConnectionError("the reply was dropped")

    return intercepting(client, request, drop)


def just_before(client, request, action):
    def act_then_send(send):
        action()
        return send()

    return intercepting(client, request, act_then_send)


@contextmanager
def cut_off(client, replies_only=False):
    """An outage that outlasts the retries. With `replies_only`, Redis still runs the scripts."""
    evaluate = Executor._evaluate

    async def wrapper(executor, execution):
        if executor._client is not client:
            return await evaluate(executor, execution)
        if replies_only:
            await evaluate(executor, execution)
        raise redis.ConnectionError("cut off")

    with (
        mock.patch.object(Executor, "_evaluate", wrapper),
        mock.patch.object(Executor, "retry_for", return_value=0),
    ):
        yield


def race(scheduler):
    """Two workers decide from the same snapshot, and the second commits first."""
    first, second = scheduler.new_worker(batch=1), scheduler.new_worker(batch=1)
    with just_before(scheduler.client, Commit, second.step):
        first.step()
    scheduler.settle()

"""Real worker processes, racing on a real Redis."""

import subprocess
from collections import Counter

import pytest
from rq.job import Job
from rq.utils import now, utcformat

import distq
from benchmarks.make_fleet import make_fleet
from distq.bridges.registry import open_partition
from distq.store.backlog import wait_until_settled
from distq.visibility.audit import audit
from tests.builders import binding, gang, karmada_cluster, pod, throttle
from tests.support import end_job, scheduled

# Decides one key, and commits it when told to.
WORKER = """
import sys, redis
from distq.scheduler.worker import Worker
from distq.store.commit import PendingCommit
from distq.store.informer import Informer
from distq.bridges.registry import BRIDGES, open_partition
from distq.bridges.kubernetes.bridge import outbox_of
from distq.store.requests import Commit, PartitionTick, ReadChanges, Recount, Scan

send = PendingCommit.send
def send_when_told(*arguments):
    print("decided", flush=True)
    input()
    return send(*arguments)

PendingCommit.send = send_when_told
Worker(Informer(open_partition(redis.Redis.from_url(sys.argv[1]), "default")), [], batch=1).step()
"""


class Fleet:
    def __init__(self, url, client, spawn):
        self.url, self.client, self.spawn = url, client, spawn
        self.space = open_partition(client, "default")

    def start(self, count):
        command = "-m", "distq", "worker", "--redis", self.url
        for worker in [self.spawn(*command, stderr=subprocess.PIPE) for _ in range(count)]:
            assert "working on" in worker.stderr.readline()

    def lockstep(self):
        """Two processes decide one key each, and only then both commit."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        workers = [self.spawn("-c", WORKER, self.url, **pipes) for _ in range(2)]
        assert [worker.stdout.readline() for worker in workers] == ["decided\n"] * 2
        for worker in workers:
            print(file=worker.stdin, flush=True)
        assert [worker.wait(60) for worker in workers] == [0, 0]

    def apply(self, *objects, **options):
        distq.apply(self.client, objects, **options)

    def delete(self, *names):
        distq.delete(self.client, [f"Pod/default/{name}" for name in names])

    def report(self):
        assert wait_until_settled(self.space, 90).settled
        return distq.status(self.client).to_dict()["workloads"]

    def scheduled(self):
        return scheduled(self.client)


@pytest.fixture
def fleet(url, real, spawn):
    fleet = Fleet(url, real, spawn)
    yield fleet
    assert audit(fleet.space) == []


def test_two_replicas_never_promise_the_same_room(fleet):
    fleet.apply(karmada_cluster("x", 4), binding("a", 4), binding("b", 4))
    fleet.lockstep()
    fleet.start(2)
    assert len(fleet.scheduled()) == 1
    fleet.apply(karmada_cluster("x", 4, used=4))
    assert len(fleet.scheduled()) == 1
    fleet.apply(karmada_cluster("x", 8, used=4))
    assert fleet.scheduled() == {"a", "b"}


def test_two_replicas_admit_one_of_two_gangs_whole(fleet):
    fleet.apply(throttle(pods=8))
    for pair in zip(gang("a", 6), gang("b", 6), strict=True):
        fleet.apply(*pair)
    fleet.lockstep()
    fleet.start(2)
    first = fleet.scheduled()
    assert (len(first), len({name[0] for name in first})) == (6, 1)
    fleet.delete(*first)
    assert len(fleet.scheduled() - first) == 6


def test_each_freed_slot_goes_to_the_urgent_waiter_amid_a_stream_of_newcomers(fleet):
    fleet.start(3)
    fleet.apply(throttle(pods=1), pod("high00", priority=9))
    assert fleet.scheduled() == {"high00"}
    fleet.apply(*(pod(f"high{n:02}", priority=9) for n in range(1, 21)))
    assert fleet.scheduled() == {"high00"}
    for n in range(20):
        fleet.apply(*(pod(f"before{n}-{m}") for m in range(150)))
        fleet.delete(f"high{n:02}")
        fleet.apply(pod(f"after{n}"))
        assert fleet.scheduled() == {f"high{n + 1:02}"}


def test_room_is_kept_for_a_big_pod_by_every_replica(fleet):
    fleet.start(3)
    fleet.apply(
        throttle(cpu=10),
        *(pod(f"s{n}", 1) for n in range(10)),
        settings=distq.Settings(keep_room_after=0),
    )
    assert len(fleet.scheduled()) == 10
    fleet.apply(pod("big", 8))
    assert "big" not in fleet.scheduled()
    for n in range(8):
        fleet.apply(pod(f"more{n}", 1))
        fleet.delete(f"s{n}")
    assert fleet.scheduled() == {"big", "s8", "s9"}


def test_four_workers_balance_nearly_as_well_as_one(fleet):
    def busiest(workloads):
        return max(Counter(name for w in workloads.values() for name in w["clusters"]).values())

    objects = make_fleet(2000, 2000, seed=1)
    alone = distq.simulate(objects, redis=fleet.client, partition="alone").to_dict()["workloads"]
    fleet.start(4)
    fleet.apply(*objects)
    assert busiest(fleet.report()) <= 1.25 * busiest(alone)


def test_a_rate_and_each_customers_limit_hold_while_workers_are_killed(url, real, spawn):
    def start():
        return spawn("-m", "distq", "worker", "--lease=1", "--redis", url)

    limits = distq.throttle("each", per="customer", count=1), distq.throttle("all", rate="25/s")
    distq.apply(real, [*limits, distq.pool("p")], settings=distq.Settings(fair_by="customer"))
    jobs = [{"job_id": f"c{n % 30}-{n}", "labels": {"customer": f"c{n % 30}"}} for n in range(120)]
    distq.submit_many(real, jobs, func="time.time")
    workers, running, ended, times = [start() for _ in range(3)], [], [], []
    while len(ended) < len(jobs):
        if (popped := real.blpop("rq:queue:p", 0.02)) is not None:
            running.append(Job.fetch(popped[1].decode(), real))
            # As RQ does. A job that ends with no date of its start spends no rate.
            real.hset(running[-1].key, "started_at", utcformat(started_at := now()))
            times.append(int(1000 * started_at.timestamp()))
            assert len({job.id.split("-")[0] for job in running}) == len(running)
        elif running:
            ended.append(job := running.pop(0))
            end_job(job)
            if len(ended) % 40 == 20:
                workers.pop(0).kill()
                workers.append(start())
    assert len({job.id for job in ended}) == len(times) == len(jobs)
    assert all(later - earlier >= 1000 for earlier, later in zip(times, times[25:], strict=False))

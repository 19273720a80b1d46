"""Unmodified forking `rq worker` processes, and `distq worker` processes, on a real Redis."""

import json
import os
import random
import signal
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from rq import Callback, Queue, Retry
from rq.command import send_command, send_stop_job_command

import distq
from distq.bridges.registry import open_partition
from tests.bridges.rq import jobs
from tests.support import ROOT, wait_for


def horse(client, job):
    return int(wait_for(lambda: client.lindex(f"started:{job.id}", -1)))


def reaches(job, status):
    wait_for(lambda: job.get_status() == status)


def test_300_jobs_run_once_each_and_within_every_limit(real, distq_worker, rq_worker):
    limits = {"eu": 6, "us": 4, "a": 5, "b": 4}
    distq.apply(
        real,
        [
            *(distq.pool(name, capacity={"cpu": limits[name]}, slots=3) for name in ("eu", "us")),
            *(distq.throttle(t, selector={"team": t}, requests={"cpu": limits[t]}) for t in "ab"),
        ],
    )
    rng = random.Random(1)
    sizes = {f"job-{n}": (rng.choice("ab"), rng.randint(1, 4)) for n in range(300)}
    submitted = distq.submit_many(
        real,
        [
            {"job_id": k, "labels": {"team": team}, "requests": {"cpu": cpu}}
            for k, (team, cpu) in sizes.items()
        ],
        func=jobs.record,
        args=[0.01],
    )
    for queue in ["eu", "us"] * 3:
        rq_worker(queue)
    victim = distq_worker()
    wait_for(lambda: real.llen("records") > 150)
    victim.kill()
    distq_worker()
    wait_for(lambda: real.llen("records") >= 600, timeout=100)
    wait_for(lambda: not distq.status(real).to_dict()["workloads"])

    used, peak, starts = Counter(), Counter(), Counter()
    for job_id, pool, step in map(json.loads, real.lrange("records", 0, -1)):
        team, cpu = sizes[job_id]
        used.update({team: step * cpu, pool: step * cpu})
        starts[job_id] += step == 1
        peak |= used
    assert starts == dict.fromkeys(sizes, 1)
    assert all(4 <= peak[name] <= limit for name, limit in limits.items()), peak
    for job in submitted:
        reaches(job, "finished")


def test_producers_that_race_with_one_id_make_one_job(real, distq_worker):
    distq.apply(real, [distq.pool("p")])
    with ThreadPoolExecutor(8) as pool:
        results = list(
            pool.map(lambda n: distq.submit(real, jobs.nothing, [n], job_id="same"), range(8))
        )
    distq_worker()
    reaches(results[0], "queued")
    (stored,) = Queue("p", real).jobs
    assert [list(job.args) for job in results] == [list(stored.args)] * 8


@pytest.mark.parametrize("retry", [None, Retry(1)])
def test_a_killed_worker_gives_its_slot_back_when_its_heartbeat_lapses(
    real, distq_worker, rq_worker, retry
):
    distq.apply(real, [distq.pool("p"), distq.throttle("one", count=1)])
    first, second = distq.submit(real, jobs.block, retry=retry), distq.submit(real, jobs.nothing)
    distq_worker()
    doomed, survivor = rq_worker(), rq_worker("other")
    child = horse(real, first)
    doomed.kill()
    os.kill(child, signal.SIGKILL)
    survivor.kill()

    # Let the 90 s pass. No RQ worker is left to clean up.
    registry = Queue("p", real).started_job_registry
    heartbeat = b"rq:execution:" + real.zrange(registry.key, 0, -1)[0]
    assert 0 < real.ttl(heartbeat) <= 90
    real.delete(heartbeat)
    reaches(first, "queued" if retry else "failed")
    real.rpush(f"end:{first.id}", "ok")
    rq_worker()
    reaches(second, "finished")
    assert first.get_status() == ("finished" if retry else "failed")


def test_a_killed_horse_a_stop_and_a_delete_each_free_the_slot_when_the_job_is_over(
    real, distq_worker, rq_worker
):
    distq.apply(real, [distq.pool("p"), distq.throttle("one", count=1)])
    killed, stopped, deleted = (
        distq.submit(real, jobs.block, on_stopped=Callback(jobs.note)) for _ in range(3)
    )
    last = distq.submit(real, jobs.nothing)
    distq_worker(), rq_worker()
    os.kill(horse(real, killed), signal.SIGKILL)
    horse(real, stopped)
    send_stop_job_command(real, stopped.id)
    horse(real, deleted)
    assert (killed.get_status(), stopped.get_status()) == ("failed", "stopped")
    assert real.lrange(f"callbacks:{stopped.id}", 0, -1) == [b"0"]

    deleted.delete()
    leases, key = open_partition(real, "default").key("leases"), f"Job/default/{deleted.id}"
    for _ in range(2):
        due = real.zscore(leases, key)
        wait_for(lambda due=due: real.zscore(leases, key) != due)
    assert last.get_status() == "created"
    real.rpush(f"end:{deleted.id}", "ok")
    reaches(last, "finished")


def test_a_gang_really_runs_together_and_stops_together(real, distq_worker, rq_worker):
    distq.apply(real, [distq.pool("p", slots=3)])
    members = distq.submit_many(real, [{}] * 3, func=jobs.block, gang=distq.Gang("g", 3))
    distq_worker(), rq_worker(), rq_worker(), rq_worker()
    assert len({horse(real, member) for member in members}) == 3
    real.rpush(f"end:{members[0].id}", "fail")
    for member in members[1:]:
        reaches(member, "stopped")
    wait_for(lambda: real.hlen(open_partition(real, "default").key("objects")) == 1)


@pytest.mark.parametrize("how", ["cancel", "delete"])
def test_the_id_and_the_room_of_a_job_that_runs_on_are_free_only_at_its_end(
    real, distq_worker, rq_worker, how
):
    distq.apply(real, [distq.pool("p"), distq.throttle("one", count=1)])
    old, waiter = distq.submit(real, jobs.block, job_id="same"), distq.submit(real, jobs.nothing)
    distq_worker(), rq_worker()
    horse(real, old)
    getattr(old, how)()
    distq.submit(real, jobs.nothing, job_id="same")
    assert waiter.get_status() == "created"
    distq.delete(real, "Job/same")  # It stops the run, whatever the record says.
    reaches(waiter, "finished")
    new = distq.submit(real, jobs.nothing, [1], job_id="same")
    reaches(new, "finished")
    assert new.return_value() == [1]


def test_no_device_is_with_two_jobs_through_kills_and_retries(real, distq_worker, rq_worker):
    gpu, rng = "nvidia.com/gpu", random.Random(1)
    distq.apply(real, [distq.pool("p", devices={gpu: list("0123")})])
    submitted = distq.submit_many(
        real,
        [{"requests": {gpu: rng.randint(1, 3)}, "retry": Retry(9, n % 2)} for n in range(40)],
        func=jobs.devices,
        args=[0.03],
    )
    victim = distq_worker()
    rq_worker(), rq_worker(), rq_worker()
    for count in range(3, 30, 4):
        wait_for(lambda count=count: real.llen("horses") >= count)
        if count == 15:
            victim.kill(), distq_worker()
        with suppress(ProcessLookupError):
            os.kill(int(real.lindex("horses", -1)), signal.SIGKILL)
    for job in submitted:
        reaches(job, "finished")
    assert (real.get("shared"), real.llen("horses") > 40) == (None, True)


def test_the_example_runs_with_one_command(url, spawn):
    example = spawn(str(ROOT / "examples/rq/demo.py"), stdout=subprocess.PIPE)
    assert "All 8 jobs finished" in example.communicate(timeout=100)[0]


@pytest.mark.parametrize("end", ["finish", "fail", "fail with a retry left", "stop"])
@pytest.mark.parametrize("room", [0, 1])
def test_a_run_that_redis_has_lost_leaves_a_new_job_with_its_id_alone(real, rq_worker, room, end):
    options = {"retry": Retry(1)} if "retry" in end else {"result_ttl": room * 500}
    lost = distq.Queue("p", real).enqueue(jobs.block, job_id="same", **options)
    rq_worker("p", "--name", "old")
    horse(real, lost)
    real.flushall()
    distq.apply(real, [distq.throttle("t", count=room)])
    queue = distq.Queue("q", real)
    new = queue.enqueue(jobs.nothing, "new", job_id="same", on_success=Callback(jobs.note))
    others = queue.enqueue(jobs.nothing), queue.enqueue(jobs.nothing, depends_on=new)

    if end == "stop":
        real.hset("rq:worker:old", "current_job", "same")  # An older RQ stops no other job.
        send_command(real, "old", "stop-job", job_id="same")
    else:
        real.rpush("end:same", end.split()[0])
    wait_for(lambda: any(real.hmget("rq:worker:old", "successful_job_count", "failed_job_count")))
    statuses = [job.get_status() for job in (new, *others)]
    assert statuses == ["queued" if room else "created", "created", "deferred"]
    assert (new.results(), real.exists("callbacks:same", "rq:queue:p", "rq:failed:p")) == ([], 0)

    distq.apply(real, [distq.throttle("t", count=3)])
    rq_worker("q")
    reaches(new, "finished")
    assert (new.return_value(), real.llen("callbacks:same")) == (["new"], 1)


def test_a_deleted_job_keeps_its_room_under_a_worker_that_redis_has_forgotten(
    real, distq_worker, rq_worker
):
    rq_worker("p")
    reaches(Queue("p", real).enqueue(jobs.nothing), "finished")
    real.flushall()
    distq.apply(real, [distq.throttle("one", count=1)])
    deleted, last = (distq.Queue("p", real).enqueue(work) for work in (jobs.block, jobs.nothing))
    horse(real, deleted)
    distq_worker()
    deleted.delete()
    leases, key = open_partition(real, "default").key("leases"), f"Job/default/{deleted.id}"
    for _ in range(2):
        due = real.zscore(leases, key)
        assert due
        wait_for(lambda due=due: real.zscore(leases, key) != due)
    assert last.get_status() == "created"
    real.rpush(f"end:{deleted.id}", "ok")
    reaches(last, "finished")

"""Jobs that real `rq worker` processes run are preempted."""

import pytest
from rq import Callback, Queue, Retry, SimpleWorker, Worker

import distq
from tests.bridges.rq import jobs
from tests.bridges.rq.test_workers import horse, reaches
from tests.support import wait_for

GPU = "nvidia.com/gpu"


def two_teams(client, each=1):
    shares = [distq.share(name, guaranteed={GPU: each}) for name in "ab"]
    distq.apply(client, [*shares, distq.pool("p", devices={GPU: [*"0123"[: 2 * each]]})])


def finish(client, *running):
    for job in running:
        client.rpush(f"end:{job.id}", "ok")
        reaches(job, "finished")


def test_a_preempted_job_is_held_in_its_place_and_runs_anew_as_if_it_never_had(
    real, distq_worker, rq_worker
):
    two_teams(real)
    team_a = distq.Queue("p", real, share="a", requests={GPU: 1}, preemptible=True)
    callbacks = dict.fromkeys(("on_failure", "on_stopped", "on_success"), Callback(jobs.note))
    stays, victim, later = (
        team_a.enqueue(jobs.block, retry=Retry(1), **callbacks) for _ in range(3)
    )
    dependent = team_a.enqueue(jobs.nothing, depends_on=victim)
    distq_worker(), rq_worker(), rq_worker()
    horse(real, stays), horse(real, victim)

    owner = distq.submit(real, jobs.block, share="b", requests={GPU: 1})
    horse(real, owner)
    assert (victim.get_status(), team_a.job_ids) == ("created", [victim.id, later.id])
    assert (dependent.get_status(), Queue("p", real).failed_job_registry.count) == ("deferred", 0)
    finish(real, owner)
    wait_for(lambda: real.llen(f"started:{victim.id}") == 2)
    assert later.get_status() == "created"
    finish(real, victim, stays, later)
    reaches(dependent, "finished")
    victim.refresh()
    assert (victim.retries_left, len(victim.results())) == (1, 1)
    assert real.lrange(f"callbacks:{victim.id}", 0, -1) == [b"1"]


def test_a_gang_is_stopped_and_started_again_together(real, distq_worker, rq_worker):
    two_teams(real)
    member = {"share": "a", "requests": {GPU: 1}, "preemptible": True}
    members = distq.submit_many(real, [member] * 2, func=jobs.block, gang=distq.Gang("g", 2))
    distq_worker(), rq_worker(), rq_worker()
    horse(real, members[0]), horse(real, members[1])
    owner = distq.submit(real, jobs.block, share="b", requests={GPU: 1})
    horse(real, owner)
    for job in members:
        reaches(job, "created")
    finish(real, owner, *members)
    assert [real.llen(f"started:{job.id}") for job in members] == [2, 2]


@pytest.mark.skipif(issubclass(SimpleWorker, Worker), reason="this RQ's SimpleWorker kills itself")
def test_a_job_that_its_worker_cannot_stop_is_named_and_runs_on(real, distq_worker, rq_worker):
    two_teams(real)
    borrower = distq.submit(real, jobs.block, share="a", requests={GPU: 2}, preemptible=True)
    distq_worker(), rq_worker("p", "--worker-class", "rq.SimpleWorker")
    horse(real, borrower)
    owner = distq.submit(real, jobs.nothing, share="b", requests={GPU: 1})

    def message():
        return distq.status(real).to_dict()["workloads"][f"Job/default/{owner.id}"]["message"]

    wait_for(lambda: "cannot be evicted: its RQ worker does not stop it" in message())
    finish(real, borrower)
    reaches(owner, "finished")
    assert real.llen(f"started:{borrower.id}") == 1

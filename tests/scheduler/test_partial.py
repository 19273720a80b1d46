"""Workers that hold only the configuration, and what they have popped."""

import random

import pytest

import distq
from distq.bridges.registry import BRIDGES
from distq.scheduler.worker import Worker
from distq.store.informer import Informer
from tests.bridges.rq.stepping import queued
from tests.builders import gang, manifest, ocm_hub, placement, pod, throttle
from tests.support import SteppedScheduler, scheduled, wait_for


@pytest.fixture(autouse=True)
def always_large(monkeypatch):
    monkeypatch.setattr("distq.store.informer.PARTIAL_BEYOND", 0)


def partial_worker(scheduler):
    (informer := Informer(scheduler.space, needs_all=False)).sync()
    return Worker(informer, BRIDGES, batch=7)


@pytest.mark.parametrize("seed", range(4))
def test_it_comes_to_what_a_whole_one_does(real, clock, seed):
    """Amid rates, customers, priorities, pools, and room that is kept for long waiters."""
    chance = random.Random(seed)
    whole, split = (SteppedScheduler(real, clock, name) for name in ("whole", "split"))
    each = distq.throttle("each", per="customer", count=4, rate="6/m")
    for scheduler in (whole, split):
        scheduler.apply(throttle(cpu=12), each, distq.pool("p", slots=3))
    worker = partial_worker(split)
    split.worker = split.new_worker(only_control_keys=True)
    for step in range(50):
        labels, cpu = {"customer": chance.choice("abc")}, chance.choice([1, 1, 2, 6])
        new = pod(f"p{step}", cpu, labels=labels, priority=chance.choice([0, 0, 1]))
        if chance.random() < 0.3:
            new = manifest("distq/v1", "Job", f"j{step}", labels=labels, requests={"cpu": cpu})
        running = sorted(
            k for k, w in whole.report()["workloads"].items() if w["state"] == "scheduled"
        )
        ending = chance.sample(running, min(len(running), chance.choice([0, 0, 1, 2])))
        clock.advance(chance.choice([1, 1, 200]))
        whole.delete(*ending), whole.apply(new)
        for change in (lambda: split.remove(*ending), lambda: split.store(new)):  # noqa: B023
            change(), split.tick(), split.requeuer.step()
            while split.worker.step() or worker.step():
                split.tick(), split.requeuer.step()
        assert split.named("scheduled") == whole.named("scheduled"), step
    assert worker._informer.is_partial and len(worker._informer.snapshot.workloads) <= 7
    assert (worker.results["served"], split.violations()) == (0, [])


def test_it_follows_the_configuration(scheduler):
    scheduler.apply(distq.pool("p", slots=1))
    worker = partial_worker(scheduler)
    scheduler.apply(distq.pool("p", slots=2), distq.throttle("t", count=5))
    scheduler.store(*(manifest("distq/v1", "Job", name) for name in "abc"))
    assert worker.step() == 3
    assert worker.results == {"stored": 2, "waiting": 1}
    assert scheduler.named("scheduled") == {"a", "b"}


def test_it_leaves_jobs_with_a_choice_of_pools_to_be_released_in_order(scheduler):
    scheduler.apply(distq.pool("p", slots=1), distq.pool("q", slots=1))
    worker, jobs = partial_worker(scheduler), [scheduler.submit() for _ in range(3)]
    assert (worker.step(), worker._informer.is_partial) == (3, True)
    scheduler.new_worker(only_control_keys=True).step()
    assert {*queued(scheduler), *queued(scheduler, "q")} == {job.id for job in jobs[:2]}


@pytest.mark.parametrize("objects", [gang("g", 2), [*ocm_hub("x"), placement("p", 1)]])
def test_it_loads_everything_for_what_depends_on_other_workloads(scheduler, objects):
    scheduler.apply(pod("first"))
    worker = partial_worker(scheduler)
    scheduler.store(*objects)
    while worker.step():
        pass
    assert not worker._informer.is_partial
    assert {each["state"] for each in scheduler.report()["workloads"].values()} == {"scheduled"}


def test_without_a_leader_it_serves_the_waiters_itself(scheduler):
    scheduler.apply(throttle(pods=1), pod("a"), pod("b"))
    worker = partial_worker(scheduler)
    scheduler.remove("Pod/default/a")
    assert (worker.step(), scheduler.named("scheduled")) == (0, set())
    scheduler.clock.advance(6)
    worker.step(), worker._informer.sync(), worker.step()
    assert scheduler.named("scheduled") == {"b"}


def test_a_leader_alone_serves_for_partial_workers_and_a_standby_takes_over(real, url, spawn):
    start = "import distq.store.informer as i, distq.cli; i.PARTIAL_BEYOND = 0; distq.cli.main()"
    distq.apply(real, [throttle(pods=1), *map(pod, "abc")])
    leader = spawn("-c", start, "leader", "--redis", url)
    wait_for(lambda: real.exists("distq:{partition:default}:leader"))
    spawn("-c", start, "worker", "--redis", url)
    assert scheduled(real) == {"a"}
    distq.delete(real, "Pod/a")
    assert scheduled(real) == {"b"}
    leader.kill()
    distq.delete(real, "Pod/b")
    assert scheduled(real) == {"c"}


def test_its_waiters_are_rechecked_as_seldom_as_their_number_allows(real, clock):
    scheduler = SteppedScheduler(real, clock)
    scheduler.apply(throttle(pods=0), *(pod(f"p{n}") for n in range(400)))
    worker = partial_worker(scheduler)
    scheduler.store(pod("last")), worker.step()
    due = real.zscore(scheduler.space.key("parked"), "Pod/default/last")
    assert due / 1000 - clock.now() == 400

"""Callers that die, freeze and keep time for each other, on a manual clock."""

import pytest

import distq
from distq.queue.admin import Admin
from tests.permits.driving import Process, key_of, leftovers, passing


@pytest.fixture
def processes(scheduler):
    scheduler.store(distq.throttle("t", count=1))
    return [Process(scheduler, name) for name in ("holder", "dead", "alive")]


def test_a_dead_holders_room_comes_back_at_the_end_of_its_lease(scheduler, processes):
    holder, _, alive = processes
    holder.take("held", lease=5), alive.take("next")
    scheduler.clock.advance(2)
    holder.collect("held")
    assert passing(scheduler.clock, 6, alive) == {"next": 5}
    holder.collect("held")
    assert holder.reply["lost"] == [key_of("held")]


def test_a_caller_that_never_waits_finds_a_dead_holders_room_too(scheduler, processes):
    holder, _, alive = processes
    holder.take(lease=5)
    scheduler.clock.advance(4.999)
    assert not alive.has_room()
    scheduler.clock.advance(0.001)
    assert alive.has_room()


@pytest.mark.parametrize(("dead_for", "delay"), [(0, 2), (3, 0)])
def test_a_dead_callers_many_waiters_hold_up_the_line_once(scheduler, processes, dead_for, delay):
    holder, dead, alive = processes
    holder.take("held")
    for _ in range(100):
        dead.take()
    alive.take("next")
    passing(scheduler.clock, dead_for, alive)
    holder.release("held")
    assert passing(scheduler.clock, 3, alive)["next"] == pytest.approx(delay, abs=0.01)
    alive.release("next")
    assert leftovers(scheduler.client) == set()


def test_one_waiting_caller_wakes_for_the_timers_and_hands_that_on(scheduler):
    scheduler.store(distq.throttle("t", rate="2/s"))
    first, second = Process(scheduler, "first"), Process(scheduler, "second")
    first.take(), scheduler.clock.advance(0.3), first.take()
    first.take("a"), second.take("b")
    first.collect(), second.collect()
    assert (first.reply["sleep"], second.reply["sleep"]) == (700, 1000)
    scheduler.clock.advance(0.7)
    assert first.collect() == ["a"]
    assert scheduler.client.llen(scheduler.space.key("bell:second")) == 1
    second.collect()
    assert second.reply["sleep"] == 300


def test_permits_and_jobs_stand_in_one_line_by_priority_and_turn(scheduler):
    scheduler.store(distq.throttle("t", count=1), settings=distq.Settings(fair_by="customer"))
    process, queue, order = Process(scheduler), scheduler.queue(), []
    process.take("held", labels={"customer": "z"})
    for name in ("a1", "a2", "b1", "a3", "b2", "urgent"):
        labels, priority = {"customer": name[0]}, int(name == "urgent")
        if name[-1] == "2":
            queue.enqueue("os.getpid", job_id=name, meta={"distq": {"labels": labels}})
        else:
            process.take(name, labels=labels, priority=priority)
    process.release("held")
    for _ in range(6):
        if started := process.collect():
            process.release(*started)
        else:
            scheduler.start_jobs(*(started := [scheduler.client.lindex("rq:queue:p", 0).decode()]))
            scheduler.end_jobs(queue.fetch_job(*started))
        order += started
    assert order == ["urgent", "a1", "b1", "a2", "b2", "a3"]


def test_a_pause_takes_back_a_grant_and_holds_a_permit_under_no_limit(scheduler):
    process = Process(scheduler)
    Admin(scheduler.space).set_paused(True)
    assert process.take(wait=False)["obstacle"] == {"why": "paused"}
    process.take("a")
    Admin(scheduler.space).set_paused(False)
    Admin(scheduler.space).set_paused(True)
    assert process.collect() == [] and "paused" in scheduler["a"]["message"]
    Admin(scheduler.space).set_paused(False)
    assert process.collect() == ["a"]

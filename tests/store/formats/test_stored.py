"""What each format's release stored opens whole. A fixture is never written again."""

import gzip
import json
import re
import sys
from urllib.parse import unquote

import pytest
from rq import Queue

import distq
from distq.bridges.kubernetes.bridge import outbox_of
from distq.bridges.registry import open_partition
from distq.bridges.rq.hooks import read_link
from distq.queue.admin import Admin
from distq.queue.audit import audit_queue
from distq.queue.consumer import Consumer
from distq.queue.elector import flush
from distq.redis.runtime import complete
from distq.tasks.changing import requeue
from distq.visibility.audit import audit
from tests.bridges.celery import driving as celery
from tests.bridges.rq import jobs
from tests.bridges.rq.stepping import queued, work
from tests.builders import pod
from tests.permits.driving import Process, passing
from tests.store.formats.fixtures import FIXTURES, load
from tests.support import ROOT, SteppedScheduler


@pytest.fixture(params=FIXTURES, ids=lambda path: path.name)
def stored(request, client):
    return load(client, request.param)


def drain(queue):
    assert audit_queue(queue._space) == []
    queue.flush()
    items = queue.pop_many(1000, timeout=0)
    queue.done_many(items)
    return [item.key for item in items]


def test_a_work_queue_carries_on(stored, client, clock):
    queue = distq.WorkQueue(client, "work {é}", clock=clock)
    assert (queue.num_requeues("failing"), drain(queue)) == (1, ["ready", "ключ 🔑"])
    assert Admin(queue._space).inspect(1)["keys"]["dead"][0]["reason"] == "broken"
    clock.advance(60)
    assert [drain(queue) for _ in range(3)] == [["held"], ["failing", "later"], []]


def test_a_scheduling_queue_carries_on(stored, client, clock):
    queue = distq.SchedulingQueue(client, "ranked", clock=clock)
    assert drain(queue) == ["highest", "plain", "lowest"]
    clock.advance(1)
    assert sorted(drain(queue)) == sorted(f"herd-{n}" for n in range(501))
    queue.notify("room")
    item = queue.pop(timeout=0)
    assert (item.key, item.priority, item.attempts) == ("parked", 9, 2)
    assert (item.initial_attempt_timestamp, item.timestamp) == (clock.now() - 1, clock.now())
    queue.done(item)
    clock.advance(30)
    assert drain(queue) == ["planned"]
    assert queue.moves()["parked"] == {"attempt_failed": 502}


def test_a_binder_queue_carries_on(stored, client, clock):
    queue = distq.BinderQueue(client, "binder", clock=clock)
    queue.add("d", "short")
    members = [item.members for item in queue.pop_many(9, timeout=0)]
    assert members == [("a", "b"), ("alone",), ("c", "d")]


def test_a_partition_reports_the_same_and_carries_on(stored, client, clock):
    def facts(workloads):
        return {k: [w[f] for f in ("state", "clusters", "replicas")] for k, w in workloads.items()}

    scheduler = SteppedScheduler(client, clock)
    before = facts(stored["report"]["workloads"])
    for name in ("ended", "stopping"):  # An older release had left these to a worker.
        before.pop(f"Job/default/{name}", None)
    assert facts(scheduler.report()["workloads"]) == before
    assert (scheduler.report()["throttles"], scheduler.violations()) == (
        stored["report"]["throttles"],
        [],
    )

    scheduler.store(pod("waits-too", labels={"app": "pod"}))
    scheduler.advance(1)
    after = facts(scheduler.report()["workloads"])
    changed = {key.rpartition("/")[2]: w[0] for key, w in after.items() if w != before.get(key)}
    changed.pop("held", None)
    assert changed == {"waits": "scheduled", "new": "scheduled", "waits-too": "throttled"}
    assert (before.keys() - after.keys(), scheduler.violations()) == (set(), [])


def test_its_jobs_run_to_the_end_under_their_limits(stored, client, clock, monkeypatch):
    monkeypatch.setitem(sys.modules, "tests.rq.jobs", jobs)  # As the first fixture names it.
    scheduler = SteppedScheduler(client, clock)
    scheduler.advance(1)
    assert queued(scheduler) == ["held"]
    assert client.hget("rq:job:stopping", "status") == b"canceled"
    scheduler.submit(job_id="partner", gang=distq.Gang("pair", 2))
    assert queued(scheduler) == ["held"]
    work(scheduler)
    assert sorted(queued(scheduler)) == ["member", "partner"]
    work(scheduler, count=2)
    assert Queue("p", client).finished_job_registry.count == 3
    assert not [key for key in scheduler.report()["workloads"] if key.startswith("Job/")]
    assert scheduler.violations() == []


def test_a_stored_decision_still_holds_for_a_new_leader(stored, client, clock):
    scheduler = SteppedScheduler(client, clock)
    scheduler.requeuer.step()  # Its cursor is behind, so it looks at every decision.
    assert scheduler.space.client.hget(scheduler.space.key("moves"), "ready resync") is None


@pytest.mark.parametrize("stored", FIXTURES[1:], indirect=True, ids=lambda path: path.name)
def test_a_stored_throttle_takes_a_tenants_limits(stored, client, clock):
    scheduler = SteppedScheduler(client, clock, "tenants")
    scheduler.remove("Throttle/default/t")
    with distq.testing.using(clock):
        distq.apply(client, [distq.tenant("customer", "a", rate="3/m")], partition="tenants")
    scheduler.settle()
    assert scheduler.named("throttled") == {"a3"}


@pytest.mark.parametrize("stored", FIXTURES[1:], indirect=True, ids=lambda path: path.name)
def test_turns_and_rates_carry_on(stored, client, clock):
    scheduler = SteppedScheduler(client, clock, "tenants")
    scheduler.delete("Pod/default/a1")
    assert scheduler.named("scheduled") == {"b0"}
    scheduler.delete("Pod/default/b0")
    scheduler.delete("Pod/default/z0")
    assert scheduler["a2"]["reason"] == "rate-limited"
    scheduler.advance(60)
    assert (scheduler.named("scheduled"), scheduler.violations()) == ({"a2"}, [])


@pytest.mark.parametrize("stored", FIXTURES[3:], indirect=True, ids=lambda path: path.name)
def test_ordered_work_carries_on(stored, client, clock):
    scheduler = SteppedScheduler(client, clock, "plans")
    scheduler.settle()
    assert scheduler["plan-a1"]["reason"] == "Ordered"
    with distq.testing.using(clock):
        distq.delete(client, "Job/plan-a0", partition="plans")
    assert (scheduler.named("scheduled"), scheduler.violations()) == ({"plan-a1", "plan-b0"}, [])


@pytest.mark.parametrize("stored", FIXTURES[3:], indirect=True, ids=lambda path: path.name)
def test_celerys_tasks_carry_on(stored, client, clock):
    scheduler = SteppedScheduler(client, clock, "celery")
    worker, started = celery.Worker(scheduler, celery.app_on(scheduler), slots=2), []
    assert (worker.dropped, requeue(scheduler.space, ["Job/default/failed"])) == (
        [("revoked", "revoked")],
        ["Job/default/failed"],
    )
    for _ in range(10):
        celery.passing(clock, 0.5, worker, is_idle=True)
        for name in worker.start():
            started.append(json.loads(worker.bodies[name])[0][0])
            worker.end(name)
    assert (started, scheduler.violations()) == (["published", "held", "failed", "again"], [])


@pytest.mark.parametrize("stored", FIXTURES[3:], indirect=True, ids=lambda path: path.name)
def test_permits_and_debts_carry_on(stored, client, clock):
    caller = Process(SteppedScheduler(client, clock, "permits"))
    assert passing(clock, 121, caller) == {"waits": 120}


@pytest.mark.parametrize("stored", FIXTURES[2:], indirect=True, ids=lambda path: path.name)
def test_a_queues_jobs_carry_on(stored, client, clock):
    scheduler = SteppedScheduler(client, clock, "later")
    queue = scheduler.queue("box")
    assert queue.job_ids == ["has-gpu", "wants-gpu"]
    scheduler.advance(3600)
    scheduler.advance(1)
    work(scheduler, "box", count=1)
    scheduler.advance(1)
    assert queue.job_ids == ["wants-gpu", "at", "after"]
    assert read_link(queue.fetch_job("wants-gpu"))["devices"] == {"gpu": ["0"]}
    for left in (["at"], ["after"], []):
        work(scheduler, "box")
        assert Queue("box", client).job_ids == left
    assert (scheduler.report()["workloads"], scheduler.violations()) == ({}, [])


@pytest.mark.parametrize("stored", FIXTURES[2:], indirect=True, ids=lambda path: path.name)
def test_a_preemption_carries_on(stored, client, clock):
    scheduler = SteppedScheduler(client, clock, "shared")
    assert (scheduler["a1"]["reason"], scheduler["b0"]["reason"]) == ("Preempted", "Preempting")
    scheduler.delete("Pod/default/a1")
    assert (scheduler.named("scheduled"), scheduler.violations()) == ({"a0", "b0"}, [])


@pytest.mark.parametrize("stored", FIXTURES[3:], indirect=True, ids=lambda path: path.name)
def test_held_tasks_take_their_turns(stored, client, clock):
    scheduler = SteppedScheduler(client, clock, "tasks")
    for name in ("x0", "x1", "y0", "x2"):
        assert queued(scheduler, "turns") == [name]
        work(scheduler, "turns")
    assert (scheduler.report()["workloads"], scheduler.violations()) == ({}, [])


@pytest.mark.parametrize("stored", FIXTURES[3:], indirect=True, ids=lambda path: path.name)
def test_a_running_jobs_next_run_follows_it(stored, client, clock):
    scheduler = SteppedScheduler(client, clock, "again")
    queue = scheduler.queue("polls")
    client.delete("rq:wip:polls", "rq:executions:poll")
    scheduler.end_jobs(queue.fetch_job("poll"))
    scheduler.advance(1)
    assert ([job.func_name for job in queue.jobs], scheduler.violations()) == (["os.getppid"], [])


def test_an_outbox_carries_on(stored, client, clock):
    live = open_partition(client, "live", clock)
    consumer = Consumer(outbox_of(live), 30_000)
    assert [item.key for item in complete(consumer.pop(9, 0))] == ["Throttle/default/unsent"]
    clock.advance(30)
    flush(outbox_of(live))
    assert (complete(consumer.pop(9, 0))[0].key, audit(live)) == ("Throttle/default/sent", [])


def test_a_newer_partition_is_refused_with_one_line_and_left_alone(url, real, cli):
    distq.apply(real, [pod("a")])
    real.hset("distq:{partition:default}:meta", "format", 99)
    before = {key: real.dump(key) for key in real.scan_iter()}
    for command in (["status"], ["worker"], ["delete", "Pod/a"], ["apply", ROOT / "examples"]):
        refusal = cli(*command, "--redis", url, code=1).stderr
        assert refusal.endswith(
            "format 99, which is newer than this distq can read: upgrade distq\n"
        )
    assert {key: real.dump(key) for key in real.scan_iter()} == before


def test_every_key_is_documented_and_all_but_the_fleeting_are_in_the_newest_fixture():
    paths = (path for path in (ROOT / "distq").rglob("*.lua") if "migrations" not in path.parts)
    lua = "".join(path.read_text() for path in paths)
    names = {name.removeprefix("out_") for name in re.findall(r"\bK\.(\w+)", lua)}
    assert names <= set(re.findall(r"`(\w+)`", (ROOT / "docs/internals/storage.md").read_text()))
    keys = json.loads(gzip.decompress(FIXTURES[-1].read_bytes()))["keys"]
    kept = {key.rpartition("}:")[2].partition(":")[0].removeprefix("out_") for key in keys}
    assert names - kept == {
        *("leader", "health", "processes", "reports", "recent", "urgent"),
        *("celery_errands", "celery_worker"),
        *(
            "deleted",
            "turns_used",
            "due",
            "follow_ups",
            "nominations",
            "probes",
            "wait_wakes",
            "warnings",
        ),
    }


@pytest.mark.parametrize("stored", FIXTURES[2:], indirect=True, ids=lambda path: path.name)
def test_groups_delays_and_sources_carry_on(stored, client, clock):
    queue = distq.SchedulingQueue(client, "turns", clock=clock)
    clock.advance(60)
    assert drain(queue) == ["later", "a1", "b1", "a2"]
    assert distq.delete(client, "Deployment/web", partition="derived") == ["Deployment/default/web"]
    assert distq.status(client, partition="derived").to_dict()["workloads"] == {}


def test_the_jobs_that_had_ended_have_records(stored, client):
    partitions = {key.decode().split(":")[2][:-1] for key in client.scan_iter("distq:{partition:*")}
    streams = [raw for name, (kind, raw) in stored["keys"].items() if name.endswith("}:ends")]
    records = [
        each for name in partitions for each in distq.history(client, partition=unquote(name))
    ]
    expected = {fields["end"].split()[0] for entries in streams for _, fields in entries}
    assert expected <= {record["key"] for record in records}
    assert records or not any(name.endswith(("}:ends", "}:history")) for name in stored["keys"])
    assert client.keys("*}:ends") == []
    if "past" in partitions:
        assert distq.usage(client, partition="past")["é"]["count"] == 2

"""Real `celery worker` processes, judged by what their tasks record."""

import json
import os
import sys
import time
from datetime import date

import pytest
from celery import Celery, chain, chord, group
from celery.exceptions import TaskRevokedError

import distq
from tests.bridges.celery.conftest import EVERYWHERE, GREEN, crosswise, everywhere, on
from tests.support import ROOT, wait_for

EACH = distq.throttle("each", per="customer", count=1)
ALL = distq.throttle("all", count=1)


def of(customer, **options):
    return {"labels": {"customer": customer}, **options}


@on(*EVERYWHERE, "redis-eventlet", "redis-gevent")
def test_a_backlog_waits_in_distq_and_each_customer_has_its_own_limit(shop):
    shop.limit(EACH)
    for name in ("a1", "a2", "a3", "b1", "b2"):
        shop.block.apply_async([name], distq=of(name[0]), task_id=name)
    assert shop.on_broker() == 0
    shop.worker()
    assert sorted(shop.starts(2)) == ["a1", "b1"]
    assert shop.run.delay("free").get(30) == "free"
    assert sorted(shop.seen()) == ["a1", "b1", "free"] and shop.on_broker() == 0
    shop.end("a1")
    assert shop.starts(4)[3:] == ["a2"]
    shop.end("a2", "a3", "b1", "b2")
    assert shop.drained() and len(shop.seen("prerun")) == 6


@crosswise
def test_priority_and_turns_bind_at_real_starts_whatever_the_prefetch(shop):
    shop.limit(fair_by="customer")
    shop.worker(1, "--prefetch-multiplier", "64")
    shop.block.apply_async(["first"], distq=of("x"))
    shop.starts(1)
    for name in ("a1", "a2", "a3", "b1", "b2"):
        shop.run.apply_async([name], distq=of(name[0]))
    shop.run.apply_async(["urgent"], distq=of("a", priority=1))
    shop.end("first")
    assert shop.starts(7) == ["first", "urgent", "a1", "b1", "a2", "b2", "a3"]


@everywhere
def test_a_message_is_not_left_in_the_prefetch_of_a_busy_worker(shop):
    shop.limit(distq.throttle("all", count=9))
    shop.worker(1), shop.worker(1)
    shop.block.delay("long")
    shop.starts(1)
    assert group(shop.run.s(str(n)) for n in range(8))().get(30) == list("01234567")
    shop.end("long")
    results = [shop.block.delay(name) for name in "ab"]
    shop.starts(11)
    shop.end("a", "b")
    assert [result.get(30) for result in results] == [None, None] and shop.drained()


@crosswise
def test_a_message_keeps_its_routing_headers_and_serializer(shop):
    shop.limit(ALL)
    options = {"serializer": "pickle", "compression": "gzip", "headers": {"trace": "t"}}
    options |= {"exchange": f"{shop.queue}-topics", "routing_key": "mail.eu.de", "priority": 3}
    result = shop.describe.apply_async([{date(2026, 1, 2)}], exchange_type="topic", **options)
    assert list(shop.states()) == [result.id]
    shop.worker(1, "-Q", f"{shop.queue}-mail")
    assert result.get(30) == ["{datetime.date(2026, 1, 2)}", "mail.eu.de", 3, "t"]


@everywhere
def test_workflows_run_under_one_slot_and_children_inherit_labels(shop):
    shop.limit(EACH)
    shop.worker()
    add, labels = shop.add, shop.labels
    with distq.labels(customer=42):
        results = [
            chain(add.s(1), add.s(2), add.s(3))(),
            chord([add.s(n) for n in range(4)], add.s(10))(),
            (group(add.s(1), add.s(2)) | add.s() | labels.s())(),
            shop.take_a_permit.delay(),
        ]
    assert [result.get(30) for result in results] == [6, 16, {"customer": "42"}, "permitted"]
    shop.fan_out.apply_async(["x", "y"], distq=of(42))
    shop.starts(1)
    wait_for(lambda: sorted(shop.states().values()) == ["scheduled", "throttled"])
    shop.end("x", "y")
    assert shop.drained()


@crosswise
def test_retries_countdowns_expiry_and_revocations(shop):
    shop.limit(ALL)
    shop.worker()
    assert shop.fail.delay("f", 2).get(30) == 2
    assert shop.reject_once.delay().get(30) == "again"
    later = shop.run.apply_async(["later"], countdown=1)
    assert shop.states().get(later.id) == "deferred" and later.get(30) == "later"

    shop.block.delay("long")
    shop.starts(5)
    expiring, revoked = shop.run.apply_async(["no"], expires=0.2), shop.run.delay("no")
    by_flower, deleted = shop.run.delay("no"), shop.run.delay("no")
    revoked.revoke()
    Celery(broker=shop.app.conf.broker_url, set_as_current=False).control.revoke(by_flower.id)
    distq.delete(shop.client, f"Job/default/{deleted.id}")
    for result in (expiring, revoked, by_flower, deleted):
        with pytest.raises(TaskRevokedError):
            result.get(30)
    wait_for(lambda: len(shop.seen("revoked")) == 4)
    assert f"{expiring.id} True" in shop.seen("revoked") and len(shop.states()) == 1
    shop.end("long")
    assert shop.drained() and "no" not in shop.seen()


@crosswise
def test_a_worker_applies_the_limits_that_a_producer_could_not(shop):
    shop.limit(distq.throttle("llm", selector={"api": "llm"}, count=1), EACH)
    shop.worker()
    bare, unaware = (
        Celery(broker=shop.app.conf.broker_url, set_as_current=False) for _ in range(2)
    )
    distq.celery.install(unaware, shop.settings["redis_url"])
    bare.conf.task_protocol = 1
    bare.send_task("call_api", ["a"], queue=shop.queue, task_id="a")
    shop.starts(1)
    unaware.send_task("call_api", ["b"], queue=shop.queue, task_id="b")
    wait_for(lambda: shop.states().get("b") == "throttled")
    unaware.send_task("call_api", ["c"], queue=shop.queue, task_id="c", distq=of(1))
    wait_for(lambda: shop.states().get("c") == "throttled")
    assert shop.seen() == ["a"]
    shop.end("a", "b", "c")
    assert shop.starts(3) == ["a", "b", "c"] and shop.drained()


def test_beat_sends_through_distq(shop, spawn, tmp_path):
    schedule = {"task": "block", "args": ["x"], "schedule": 0.1, "options": {"distq": of(7)}}
    shop.configure(beat_schedule={"often": schedule})
    shop.limit(EACH)
    command = "-m", "celery", "-A", "tests.bridges.celery.app", "-q", "beat", "-s", tmp_path / "s"
    spawn(*command, cwd=ROOT, env=os.environ | {"SHOP": json.dumps(shop.settings)})
    shop.worker()
    shop.starts(1)
    wait_for(lambda: list(shop.states().values()).count("throttled") >= 3)
    assert shop.seen() == ["x"]


def test_a_tasks_own_rate_limit_can_hold_for_all_workers(shop):
    shop.configure(install={"global_rate_limits": True})
    shop.worker(), shop.worker()
    group(shop.limited.s(str(n)) for n in range(6))().get(30)
    times = sorted(shop.time(str(n)) for n in range(6))
    assert all(later - earlier > 0.9 for earlier, later in zip(times, times[2:], strict=False))


@crosswise
def test_settle_back_off_and_devices(shop):
    gpu = "nvidia.com/gpu"
    shop.limit(
        distq.throttle("llm", rates={"tokens": "100/h"}),
        distq.pool(shop.queue, devices={gpu: ["3"]}),
    )
    shop.worker()
    requests = {"requests": {"tokens": 90, gpu: 1}}
    results = [shop.spend.apply_async([name, 5], distq=requests) for name in "ab"]
    assert [result.get(30) for result in results] == [{gpu: ["3"]}] * 2

    assert shop.meet_a_429.delay("m").get(30) == 0
    assert shop.meet_a_429.apply_async(["free"], distq=False).get(30) == 0
    assert shop.time("m2") - shop.time("m1") >= 1 and shop.time("free2") - shop.time("free1") >= 1


def test_a_worker_keeps_windows_going_with_no_distq_worker(shop):
    halves = [
        {"from": "00:00", "to": "12:00", "count": 1},
        {"from": "12:00", "to": "00:00", "count": 2},
    ]
    with distq.testing.using(distq.ManualClock(time.time() - 30 * 86400)):
        shop.limit(distq.throttle("all", count=0, windows=halves))
    shop.worker()
    shop.limited.delay("a").get(30)


def test_rq_jobs_and_permits_share_a_limit_with_tasks(shop):
    shop.limit(ALL)
    shop.worker()
    with distq.permit(shop.client):
        result = shop.block.delay("a")
        assert shop.states()[result.id] == "throttled"
    shop.starts(1)
    job = distq.Queue("p", shop.client).enqueue("time.time")
    assert job.get_status() == "created"
    shop.end("a")
    wait_for(lambda: job.get_status() == "queued")


@on("rabbitmq-prefork")
def test_flower_gets_each_event_once(shop):
    shop.configure(task_send_sent_event=True)
    shop.limit(ALL)
    shop.worker(1, "--task-events")
    events, results = [], []

    def note(event):
        if event.get("uuid") in results:
            events.append((event["uuid"], event["type"]))
        receiver.should_stop = len(events) >= 8

    with shop.app.connection_for_read() as connection:
        receiver = shop.app.events.Receiver(connection, {"*": note})
        receiver.on_consume_ready = lambda *_, **__: results.extend(
            shop.run.delay(name).id for name in "ab"
        )
        receiver.capture()
    kinds = "task-sent", "task-received", "task-started", "task-succeeded"
    assert sorted(events) == sorted((each, kind) for each in results for kind in kinds)


@on("rabbitmq-prefork")
def test_a_countdown_on_a_quorum_queue_waits_in_distq(shop):
    pytest.importorskip("kombu.transport.native_delayed_delivery")
    shop.configure(is_quorum=True)
    shop.limit(ALL)
    shop.worker()
    result = shop.run.apply_async(["a"], countdown=2)
    assert shop.states() == {result.id: "deferred"} and result.get(30) == "a"


@on("redis-prefork", *GREEN)
def test_a_share_preempts_a_borrower_which_runs_again(shop, spawn, url):
    shop.limit(distq.share("owner", guaranteed={"gpu": 1}), distq.share("guest", guaranteed={}))
    spawn("-m", "distq", "worker", env=os.environ | {"DISTQ_REDIS_URL": url}, stderr=sys.stdout)
    shop.worker()
    options = {"requests": {"gpu": 1}, "preemptible": True}
    victim = shop.block.apply_async(["guest"], distq=options | {"share": "guest"})
    shop.starts(1)
    assert shop.run.apply_async(["owner"], distq=options | {"share": "owner"}).get(30) == "owner"
    assert shop.starts(3) == ["guest", "owner", "guest"] and victim.state == "PENDING"
    shop.end("guest")
    assert victim.get(30) is None and shop.drained()

"""Write the fixture of the present format, unless there is one.

PYTHONPATH=scripts .venv/bin/python -m tests.store.formats.writing
"""

import gzip
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import redis
from local_redis import local_redis
from rq import RateLimit

import distq
from distq.bridges.kubernetes.bridge import outbox_of
from distq.bridges.kubernetes.requests import CountInFlight, Register, ReportHealth
from distq.bridges.registry import open_partition
from distq.manifests.parsing import parse_objects
from distq.queue.consumer import Consumer
from distq.queue.requests import Notify
from distq.redis.keyspace import FORMAT
from distq.redis.runtime import complete
from distq.store.apply import write
from tests.bridges.celery.driving import Worker, app_on, send
from tests.builders import FAR_AHEAD, controller, in_share, pod, threshold, throttle
from tests.permits.driving import Process
from tests.support import ROOT, SteppedScheduler

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def fill_queues(client, clock):
    work = distq.WorkQueue(client, "work {é}", clock=clock)
    work.add_many(["held", "dead", "failing", "ready", "ключ 🔑"])
    _, dead, failing = work.pop_many(3, timeout=0)
    work.add("held")
    work.fail(dead, "broken")
    work.retry(failing)
    work.add_after("later", 60)

    ranked = distq.SchedulingQueue(client, "ranked", clock=clock)
    ranked.push_many({"parked": 9, "planned": 8, "lowest": -(2**31), "plain": 0})
    ranked.push_many({f"herd-{n}": 7 for n in range(501)})
    parked, planned, *herd = ranked.pop_many(503, timeout=0)
    ranked.park(parked, wake_on=["room"])
    ranked.push_backoff_if_not_present(planned)
    for item in herd:
        ranked.park(item, wake_on=["thunder"])
    ranked._space.send(Notify(event="thunder"))  # One script does not wake them all.
    ranked.push("highest", 2**31 - 1)

    turns = distq.SchedulingQueue(client, "turns", clock=clock)
    turns.push_many({"a1": 0, "a2": 0}, group="a")
    turns.push("b1", group="b")
    turns.push("later", 3, after=60, group="b")

    binder = distq.BinderQueue(client, "binder", clock=clock)
    binder.set_unit("whole", 2, priority=1)
    binder.add_many(["a", "b"], "whole")
    binder.set_unit("short", 2)
    binder.add("c", "short")
    binder.add("alone")


def fill_partitions(client, clock):
    scheduler = SteppedScheduler(client, clock)
    override = {"begin": FAR_AHEAD, "threshold": threshold(pods=9)}
    pods = throttle(match={"app": "pod"}, pods=1, overrides=[override])
    scheduler.apply(*distq.load(ROOT / "examples"), pods, distq.pool("p", slots=2))
    scheduler.apply(*(pod(name, labels={"app": "pod"}) for name in ("runs", "waits")))
    jobs = {name: scheduler.submit(job_id=name) for name in ("ended", "stopping", "held")}
    scheduler.submit(job_id="member", gang=distq.Gang("pair", 2))
    scheduler.settle()
    scheduler.remove("Pod/default/runs", "Job/default/stopping")
    client.lrem("rq:queue:p", 0, "ended")
    scheduler.end_jobs(jobs["ended"])
    scheduler.store(pod("new"))

    tenants = SteppedScheduler(client, clock, "tenants")
    each = distq.throttle(
        "each", per="customer", rate="2/m", windows=[{"from": "22:00", "count": 1}]
    )
    tenants.apply(each, throttle(pods=1), settings=distq.Settings(fair_by="customer"))
    for name in ("a0", "a1", "a2", "a3", "b0"):
        tenants.apply(pod(name, labels={"customer": name[0]}))
    tenants.delete("Pod/default/a0")
    tenants.store(pod("z0", labels={"customer": "z"}, priority=-1))

    later = SteppedScheduler(client, clock, "later")
    later.apply(distq.pool("box", devices={"gpu": ["0"]}))
    failing = later.queue("other").enqueue("os.getpid", job_id="failed")
    later.settle()
    later.end_jobs(failing, outcome="failed")
    queue = later.queue("box", requests={"gpu": 1})
    first, _ = (queue.enqueue("os.getpid", job_id=name) for name in ("has-gpu", "wants-gpu"))
    queue.enqueue_at(NOW + timedelta(hours=1), "os.getpid", job_id="at")
    queue.enqueue("os.getpid", job_id="after", depends_on=first)
    later.settle()

    tasks = SteppedScheduler(client, clock, "tasks")
    tasks.apply(throttle(pods=1), settings=distq.Settings(fair_by="customer"))
    for name in ("x0", "x1", "x2", "y0"):
        tasks.queue("turns", labels={"customer": name[0]}).enqueue("os.getpid", job_id=name)
    client.zadd(tasks.space.key("censuses"), {"Queue/rq:rq:turns": 0})  # As if it were due.
    tasks.advance(0)

    again = SteppedScheduler(client, clock, "again")
    again.queue("polls").enqueue("os.getpid", job_id="poll", rate_limit=RateLimit("key", 1))
    again.start_jobs("poll")
    again.queue("polls").enqueue("os.getppid", job_id="poll")

    shared = SteppedScheduler(client, clock, "shared")
    shared.apply(*(distq.share(name, guaranteed={"cpu": 1}) for name in "ab"))
    for name in ("a0", "a1", "a2", "b0"):
        shared.apply(pod(name, 1, **in_share(name[0])))

    permits = SteppedScheduler(client, clock, "permits")
    permits.store(distq.throttle("llm", count=1, rates={"tokens": "100/m"}))
    caller = Process(permits)
    caller.take("held", tokens=10), caller.take("waits", tokens=50)
    caller.settle("held", tokens=160)
    caller.back_off("held", 5)

    tasks = SteppedScheduler(client, clock, "celery")
    tasks.store(distq.throttle("two", count=2))
    worker = Worker(tasks, app := app_on(tasks), slots=2)
    for name in ("failed", "runs", "published", "held", "revoked"):
        send(app, name, name)
    worker.start(acks_late=True)
    worker.end("failed", "failed", "ValueError")
    send(app, "runs", "again", retries=1)
    app.control.revoke("revoked")
    client.delete(tasks.space.key(f"celery_worker:{worker.name}"))  # It would expire.

    plans = SteppedScheduler(client, clock, "plans")
    limits = distq.throttle("each", per="customer", ordered=True, on_failure="hold", max_waiting=9)
    weight, share = distq.tenant("customer", "c", weight=2), distq.share("s", guaranteed={"cpu": 1})
    plans.store(
        limits, weight, share, settings=distq.Settings(fair_by="customer", fair_usage="time")
    )
    for name in ("a0", "a1", "b0"):
        options = {"labels": {"customer": name[0]}, "share": "s" if name == "b0" else None}
        plans.queue("plans", **options).enqueue("os.getpid", job_id=f"plan-{name}")
    client.lrem("rq:queue:plans", 0, "plan-a0")
    plans.end_jobs(plans.queue("plans").fetch_job("plan-a0"), outcome="failed")

    past = SteppedScheduler(client, distq.ManualClock(clock.now() - 86400), "past")
    for name in ("yesterday", "today"):
        queue = past.queue("past", labels={"customer": "é"})
        job = queue.enqueue("os.getpid", job_id=name)
        client.lrem("rq:queue:past", 0, name)
        past.end_jobs(job)
        past.clock.advance(86400)

    distq.apply(
        client, [controller("Deployment", "web", replicas=2)], partition="derived", derive=True
    )

    live = open_partition(client, "live", clock)
    live.send(Register("kubernetes", "1"))
    write(live, parse_objects([throttle("sent")]))
    complete(Consumer(outbox_of(live), 30_000).pop(1, 0))
    write(live, parse_objects([throttle("unsent")]))
    live.send(ReportHealth("1", {}, [], ["Throttle"]))
    client.delete(live.key("health"))  # It would expire.
    doubting = SteppedScheduler(client, clock, "doubting")
    doubting.apply(pod("gated"))
    doubting.space.send(CountInFlight(key="Pod/default/gated", change=1))
    return scheduler.report()


def read_key(client, key):
    match kind := client.type(key):
        case "hash":
            return kind, client.hgetall(key)
        case "zset":
            return kind, client.zrange(key, 0, -1, withscores=True)
        case "list":
            return kind, client.lrange(key, 0, -1)
        case "set":
            return kind, sorted(client.smembers(key))
        case "stream":
            return kind, client.xrange(key)
    return kind, client.get(key)


def main():
    with local_redis() as url:
        client, clock = redis.Redis.from_url(url), distq.ManualClock(NOW)
        fill_queues(client, clock)
        report = fill_partitions(client, clock)
        text = redis.Redis.from_url(url, decode_responses=True, encoding="latin-1")
        keys = {
            key: read_key(text, key)
            for key in sorted(text.scan_iter())
            if not key.endswith(":recent")
        }
    with gzip.open(Path(__file__).with_name(f"{FORMAT}.json.gz"), "xt") as file:
        json.dump({"keys": keys, "report": report}, file)


if __name__ == "__main__":
    main()

"""The scripts and the producer's side, on a manual clock. No distq process runs."""

from datetime import UTC, datetime, timedelta

import pytest
import redis
from celery import Celery
from kombu import Exchange, Queue, binding
from kombu.common import Broadcast
from kombu.exceptions import OperationalError
from local_redis import free_port

import distq
import distq.celery
from distq.bridges.celery.messages import MARK, destination
from distq.bridges.celery.options import global_rate
from distq.bridges.celery.requests import BackOff
from distq.bridges.celery.sending import intercept_commits
from distq.bridges.registry import read_health
from distq.tasks.reading import task_manifests
from distq.visibility.history import EndedQuery, ended_jobs
from distq.visibility.overview import missing_processes, read_activity
from tests.bridges.celery.driving import Worker, app_on, on_broker, passing, send, work


@pytest.fixture
def app(scheduler):
    scheduler.apply(distq.throttle("t", count=2))
    return app_on(scheduler)


@pytest.fixture
def worker(scheduler, app):
    return Worker(scheduler, app)


def after(clock, seconds):
    return datetime.fromtimestamp(clock.now(), UTC) + timedelta(seconds=seconds)


def test_a_task_that_no_limit_selects_goes_straight_through_untouched(scheduler):
    scheduler.apply(distq.throttle("each", per="customer", count=1))
    app = app_on(scheduler)
    send(app, "free"), send(app, "held", labels={"customer": 1}), send(app, "ranked", priority=0)
    app.tasks["work"].apply_async(task_id="exempt", distq=False)
    free, exempt = on_broker(app)
    assert not {MARK, "distq"} & free.headers.keys() and exempt.headers["id"] == "exempt"
    assert set(scheduler.report()["workloads"]) == {"Job/default/held", "Job/default/ranked"}
    assert scheduler["held"]["labels"] == {"customer": "1", "distq/task": "work"}


def test_a_chords_poller_takes_no_room_and_passes_its_labels_on(scheduler, app):
    with distq.labels(customer=1):
        app.tasks["celery.chord_unlock"].delay("group", None)
    (message,) = on_broker(app)
    assert '"customer":"1"' in message.headers["distq"] and not scheduler.report()["workloads"]


def test_a_task_that_is_sent_on_commit_has_the_labels_of_its_call(scheduler, monkeypatch):
    django = pytest.importorskip("celery.contrib.django.task")
    task = app_on(scheduler).task(work, name="later", base=django.DjangoTask, shared=False)
    intercept_commits()
    monkeypatch.setattr(django.transaction, "on_commit", (pending := []).append)
    with distq.labels(customer=1):
        task.apply_async_on_commit(task_id="a", distq={"priority": 1})
    pending.pop()()
    assert scheduler["a"]["labels"]["customer"] == "1"


def test_with_celerys_workers_alone_nothing_is_said_to_be_missing(scheduler):
    app = app_on(scheduler, global_rate_limits=True)
    app.task(work, name="rated", rate_limit="5/s", shared=False).delay()
    scheduler.apply(distq.throttle("all", count=9))
    send(app), Worker(scheduler, app)
    assert not list(missing_processes(read_activity(scheduler.space)))
    assert not scheduler.report().get("unlimited")


def test_only_as_many_are_published_as_there_are_slots_and_room(scheduler, app, clock):
    for name in "abcd":
        send(app, name)
    assert on_broker(app) == [] and scheduler["a"]["reason"] == "NoFreeWorker"
    assert "wait for a Celery worker" in read_health(scheduler.space).warnings[0]
    first, second = Worker(scheduler, app), Worker(scheduler, app, slots=8)
    assert read_health(scheduler.space).warnings == []
    assert (first.start(), second.start()) == (["a"], ["b"])
    assert Worker(scheduler, app, prefix="celery.other").take() == []
    first.end("a")
    assert first.start() == ["c"] and second.start() == []


def test_celerys_own_priority_counts_unless_distq_is_given_one(scheduler, app):
    for name, priority in (("low", 1), ("high", 9)):
        app.tasks["work"].apply_async(task_id=name, priority=priority)
    app.tasks["work"].apply_async(task_id="own", priority=0, distq={"priority": 5})
    assert Worker(scheduler, app, slots=2).start() == ["high", "own"]


def test_the_first_copy_of_a_message_runs_and_every_other_is_stale(app, worker):
    send(app, "a")
    (mark,) = worker.take()
    assert worker.start(mark, mark) == ["a"]
    worker.end("a")
    assert worker.start(mark) == [] and "is_unknown" not in worker.reply
    send(app, "a")
    assert worker.start(mark) == [] and worker.start() == ["a"]
    assert worker.start(mark._replace(epoch="lost", uid="x")) == [] and worker.reply["is_unknown"]


def test_a_message_that_is_missed_is_published_again_and_ever_more_seldom(app, worker, clock):
    send(app, "a")
    worker.take()
    passing(clock, 29, worker)
    assert worker.take() == []
    passing(clock, 2, worker)
    assert len(worker.take()) == 1
    passing(clock, 9, worker, is_idle=True, kept=["Job/default/a"])
    assert worker.take() == []
    passing(clock, 8, worker, is_idle=True)
    assert len(worker.published) == 3 and worker.start() == ["a"]


def test_a_pause_or_a_deletion_stops_what_is_on_the_broker_already(scheduler, app, worker):
    send(app, "a")
    (mark,) = worker.take()
    distq.pause(scheduler.client, "distq/task=work")
    assert worker.start(mark) == []
    distq.delete(scheduler.client, "Job/default/a")
    distq.resume(scheduler.client, "distq/task=work")
    worker.beat()
    assert (worker.start(mark), worker.dropped) == ([], [("revoked", "a")])


def test_a_retry_takes_over_when_the_run_ends_and_keeps_its_place_in_order(scheduler, clock):
    scheduler.apply(distq.throttle("t", ordered=True))
    worker = Worker(scheduler, app := app_on(scheduler), slots=4)
    send(app, "a", "first"), send(app, "b")
    assert worker.start() == ["a"]
    send(app, "a", "second", eta=after(clock, 5), retries=1)
    worker.end("a")
    passing(clock, 5, worker)
    assert worker.take() == []
    passing(clock, 0.5, worker)
    assert worker.start() == ["a"] and b"second" in worker.bodies["a"]
    worker.end("a")
    assert worker.start() == ["b"]


def test_two_tasks_with_one_id_both_run_whatever_the_id(scheduler, app):
    for name in ("a", "a", "with space/and\nmore", "x" * 300):
        send(app, name)
    assert len(scheduler.report()["workloads"]) == 4


def test_a_debounced_task_runs_once_with_its_latest_arguments(app, worker, clock):
    for version in range(20):
        send(app, "sync", version, debounce=2, max_delay=6)
        passing(clock, 0.5, worker)
        if version == 11:
            assert worker.start() == ["sync"] and b"[11]" in worker.bodies["sync"]
    worker.end("sync")
    passing(clock, 2, worker)
    assert worker.start() == ["sync"] and b"[19]" in worker.bodies["sync"]


@pytest.mark.parametrize("setback", ["retry", "back-off"])
def test_a_debounced_call_replaces_the_rest_of_a_run(scheduler, app, worker, clock, setback):
    send(app, "a", "old")
    worker.start()
    send(app, "a", "new", debounce=1)
    if setback == "retry":
        send(app, "a", "old", retries=1)
    else:
        scheduler.space.send(BackOff("Job/default/a", worker.runs["a"], 2000))
    worker.end("a")
    passing(clock, 2, worker)
    assert worker.start() == ["a"] and b"new" in worker.bodies["a"]
    worker.end("a")
    passing(clock, 3, worker)
    assert worker.take() == []


def test_expiry_and_revocation_need_no_room_and_outlast_the_workers(scheduler, app, clock):
    send(app, "expires", expires=after(clock, 1)), send(app, "revoked", eta=after(clock, 10**6))
    app.control.revoke("revoked")
    clock.advance(2)
    worker = Worker(scheduler, app)
    assert distq.requeue(scheduler.client, ["Job/default/expires", "Job/default/revoked"]) == []
    assert (worker.take(), sorted(worker.dropped)) == (
        [],
        [("expired", "expires"), ("revoked", "revoked")],
    )


def test_a_task_that_is_revoked_while_it_runs_is_not_retried(app, worker):
    send(app, "a")
    worker.start()
    app.control.revoke("a")
    send(app, "a", retries=1)
    worker.end("a")
    worker.beat()
    assert (worker.take(), worker.stops, worker.dropped) == ([], [], [("revoked", "a")])


def test_a_silent_workers_tasks_keep_their_room_for_the_lease(scheduler, app, clock):
    silent = Worker(scheduler, app, slots=2)
    send(app, "late")
    silent.start(acks_late=True)
    send(app, "early"), send(app, "next")
    silent.start()
    passing(clock, 32, other := Worker(scheduler, app, slots=9))
    assert other.take() == []
    passing(clock, 2, other)
    assert other.start() == ["late", "next"]
    silent.end("late"), silent.beat()
    assert silent.stops == ["lost"] and scheduler.used()["pods"] == "2"
    (failed,) = ended_jobs(scheduler.space, EndedQuery(failed=True)).items
    assert (failed.key, failed.description) == ("Job/default/early", "work ()")
    assert "worker is gone" in failed.error


def test_an_outage_of_redis_costs_no_worker_its_tasks(scheduler, app, clock):
    first, second = Worker(scheduler, app), Worker(scheduler, app)
    send(app, "a")
    second.start(acks_late=True)
    clock.advance(600)
    passing(clock, 2, first)
    passing(clock, 40, first, second)
    assert first.take() + second.take() + second.stops == []


def test_a_failed_task_can_be_listed_reprioritized_and_requeued(scheduler, app, worker):
    client, key = scheduler.client, "Job/default/a"
    send(app, "a", 7, labels={"customer": 1})
    worker.start()
    worker.end("a", "failed", "ValueError")
    with pytest.raises(distq.NotFound, match="has ended in Celery, as failed: ValueError"):
        distq.explain(client, key)
    assert distq.set_priority(client, key, 4) == [key]
    assert distq.requeue(client, selector={"customer": 1}) == [key]
    assert distq.requeue(client, key) == []
    assert task_manifests(scheduler.space, [key])[key]["spec"]["priority"] == 4
    worker.beat()
    assert worker.start() == ["a"] and b"[7]" in worker.bodies["a"]
    worker.end("a")
    assert not client.keys("*celery:Job*") + client.keys("*celery_failed")


def test_a_back_off_holds_the_task_again_in_its_place(scheduler, clock):
    scheduler.apply(distq.throttle("t", rate="100/s"))
    worker = Worker(scheduler, app := app_on(scheduler))
    send(app, "a"), send(app, "b")
    worker.start()
    scheduler.space.send(BackOff("Job/default/a", worker.runs["a"], 5000))
    worker.end("a")
    passing(clock, 4.5, worker)
    assert worker.take() == []
    passing(clock, 1, worker)
    assert worker.start() == ["a"]


@pytest.mark.parametrize("can_stop", [True, False])
def test_a_victim_is_stopped_only_by_a_pool_that_can(scheduler, can_stop):
    scheduler.apply(*(distq.share(n, guaranteed={"cpu": int(n == "b")}) for n in "ab"))
    worker = Worker(scheduler, app := app_on(scheduler), 2, can_stop)
    for name in "ab":
        send(app, name, share=name, requests={"cpu": 1}, preemptible=True)
        scheduler.settle(), worker.beat(), worker.start()
    assert (worker.stops, list(worker.runs)) == (["preempted"] * can_stop, ["a"])
    assert ("cannot stop a task" in scheduler["b"]["message"]) != can_stop


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"distq": {"lables": {}}}, distq.InputError, "Did you mean labels"),
        ({"disq": {}}, distq.InputError, "Did you mean distq"),
        ({"distq": "high"}, distq.InputError, "distq is a dict"),
        ({"distq": {"priority": 1.5}}, distq.InputError, "priority"),
        ({"distq": {"priority": 2**40}}, distq.InputError, "priority"),
        ({"distq": {"labels": {"custmer": 1}}}, distq.InputError, "Did you mean customer"),
        ({"distq": {"requests": {"tokens": 11}}}, distq.InputError, "can never fit"),
        ({"distq": {"labels": {"customer": 1}}}, distq.BacklogFull, "lets 1 wait"),
        ({"headers": {"x": object()}}, distq.InputError, "cannot store a header"),
    ],
)
def test_a_mistake_is_refused_with_nothing_stored_or_sent(scheduler, options, error, message):
    each = distq.throttle("each", per="customer", count=1, max_waiting=1)
    scheduler.apply(each, distq.throttle("llm", rates={"tokens": "10/m"}))
    send(app := app_on(scheduler), "a", labels={"customer": 1})
    with pytest.raises(error, match=message):
        app.tasks["work"].apply_async(**options)
    assert (list(scheduler.report()["workloads"]), on_broker(app)) == (["Job/default/a"], [])


def test_with_redis_away_a_call_says_so_and_eager_tasks_still_run():
    app = Celery(broker="memory://", set_as_current=False)
    distq.celery.install(app, f"redis://:hunter2@127.0.0.1:{free_port()}?retry_for=0")
    task = app.task(work, name="work", shared=False)
    with pytest.raises(distq.celery.RedisAway, match="distq cannot take work") as caught:
        task.delay()
    assert isinstance(caught.value, OperationalError) and "hunter2" not in str(caught.value)
    assert isinstance(caught.value.__cause__, redis.ConnectionError)
    app.conf.task_always_eager = True
    assert task.apply_async(distq={"priority": 1}).get() == ()


def test_install_leaves_the_configuration_unread():
    app = Celery(set_as_current=False)
    app.config_from_object("there.are.no.settings.yet")
    distq.celery.install(app, "redis://nowhere.invalid")
    assert not app.configured


@pytest.mark.parametrize(
    ("limit", "rate"),
    [("10/m", "1/6s"), ("100/m", "5/3s"), ("7/h", "7/3600s"), (0.5, "1/2s"), (None, None)],
)
def test_a_global_rate_is_as_even_as_celerys(limit, rate):
    assert global_rate(limit) == rate


@pytest.mark.parametrize(
    ("exchange", "key", "queue"),
    [
        ("", "any", "any"),
        ("direct", "a", "a"),
        ("direct", "unbound", None),
        ("topic", "mail", "mail"),
        ("topic", "mail.us.west", "mail"),
        ("topic", "mail.eu", None),
        ("topic", "sms.eu", "eu"),
        ("everyone", "", None),
    ],
)
def test_a_message_is_held_only_for_the_one_queue_that_it_goes_to(exchange, key, queue):
    topic = Exchange("topic", "topic")
    queues = [Queue("a", Exchange("direct"), "a"), Queue("mail", topic, "mail.#")]
    queues += [Queue("eu", [binding(topic, "*.eu")]), Broadcast("everyone")]
    assert destination(queues, exchange, key) == queue

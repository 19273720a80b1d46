"""Each task that ends leaves a record, which says what really happened to it."""

from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest
import rq
import yaml

import distq
from distq.text import error_line
from distq.visibility.history import EndedQuery, ended_jobs
from tests.bridges.rq.stepping import idle_worker, rounds, take, work
from tests.support import SteppedScheduler

EACH = distq.throttle("each", per="customer", count=1)


def ends(shop, *selector, **options):
    return {
        r["key"].rpartition("/")[2]: r for r in distq.history(shop.client, *selector, **options)
    }


def waits(shop):
    return {id: (r["waitedSeconds"], r["waitedFor"]) for id, r in ends(shop).items()}


def fail(what):
    raise ValueError(what)


def test_a_record_has_its_wait_its_limit_its_run_and_what_it_used(shop, clock):
    shop.apply(EACH)
    shop.enqueue("a1", "a2", "a3", requests={"cpu": "500m"})
    clock.advance(7)
    shop.end("a1")
    clock.advance(3)
    distq.delete(shop.client, ["Job/default/a3"])
    shop.end("a2", "failed")
    found = ends(shop)
    assert list(found) == ["a2", "a3", "a1"]
    assert found["a2"] == {
        "key": "Job/default/a2",
        "outcome": "failed",
        "at": pytest.approx(clock.now(), abs=0.001),
        "labels": {"customer": "a"},
        "waitedSeconds": 7,
        "waitedFor": "Throttle/default/each/a",
        "ranSeconds": 3,
        "resources": {"cpu": 0.5},
        "queue": "p",
        "function": "builtins.print",
        "errorLine": "ValueError: on purpose",
    }
    assert (found["a1"]["waitedSeconds"], found["a1"]["waitedFor"]) == (0, None)
    assert [found["a3"][f] for f in ("outcome", "ranSeconds", "resources")] == ["canceled", 0, {}]


def test_the_limit_is_the_one_that_held_it_longest_and_not_the_last(shop, clock):
    shop.apply(EACH, distq.throttle("all", count=2), fair_by="customer")
    shop.enqueue("a1", "b1", "c1", "a2")
    clock.advance(60)
    shop.end("a1")
    assert shop.queued == ["b1", "c1"]
    clock.advance(1)
    shop.run(3)
    assert waits(shop)["a2"] == (61, "Throttle/default/each/a")
    assert waits(shop)["c1"] == (60, "Throttle/default/all")


def test_a_wait_for_workers_is_not_blamed_on_a_limit_that_had_room(shop, clock):
    shop.apply(EACH, fair_by="customer")
    listener = idle_worker(shop.scheduler, "p", "w")
    shop.enqueue("a1", "b1", "a2")
    for seconds in (1, 30, 1):
        clock.advance(seconds)
        shop.end(shop.queued[0])
    assert waits(shop)["a2"] == (31, "Workers/p")
    listener.close()


def test_a_pause_and_an_order_are_named(shop, clock):
    shop.apply(distq.throttle("one", per="customer", ordered=True))
    distq.pause(shop.client, "customer=b")
    shop.enqueue("a1", "a2", "b1")
    clock.advance(9)
    distq.resume(shop.client, "customer=b")
    shop.run(3)
    assert waits(shop)["a2"] == (9, "Throttle/default/one/a")
    assert waits(shop)["b1"] == (9, "Pause")


def test_time_on_a_queue_with_no_worker_is_a_wait_and_not_a_run(scheduler, clock):
    scheduler.queue("q").enqueue(len, "")
    clock.advance(3600)
    work(scheduler, "q")
    (record,) = distq.history(scheduler.client)
    assert record["ranSeconds"] < 60
    assert (record["waitedFor"], record["waitedSeconds"] + record["ranSeconds"]) == (
        "Workers/q",
        3600,
    )


def test_a_time_that_it_was_not_due_is_no_wait(shop, clock):
    shop.queue.enqueue_at(datetime.fromtimestamp(clock.now() + 3600, UTC), len, "", job_id="later")
    shop.scheduler.advance(3601)
    shop.run(1)
    assert waits(shop) == {"later": (0, None)}


def test_a_job_records_what_it_settled_in_all_its_attempts(scheduler):
    def spend(tokens):
        distq.settle({"tokens": tokens})

    with mock.patch("builtins.spend", lambda n: (spend(n), fail("again")), create=True):
        options = {"retry": rq.Retry(1), "meta": {"distq": {"requests": {"tokens": 5, "cpu": 1}}}}
        scheduler.queue("q").enqueue("builtins.spend", 70, **options)
        work(scheduler, "q", 2)
    (record,) = distq.history(scheduler.client)
    assert (record["resources"], record["errorLine"]) == (
        {"tokens": 140, "cpu": 1},
        "ValueError: again",
    )


@pytest.mark.parametrize("limit", [{"count": 1}, {"rates": {"tokens": "900/m"}}])
def test_a_permit_has_a_record_and_counts_with_its_true_cost(shop, limit):
    shop.apply(distq.throttle("llm", **limit))
    with distq.permit(shop.client, {"customer": 42}, {"tokens": 100}) as permit:
        permit.settle({"tokens": 30})
    (record,) = distq.history(shop.client, {"customer": 42})
    assert (record["key"], record["outcome"]) == (permit.key, "finished")
    assert record["resources"] == distq.usage(shop.client)["42"]["resources"] == {"tokens": 30}


def test_records_are_found_by_key_label_outcome_and_time(shop, clock):
    odd = {"customer": 'a=b,"\x00 客户', "tier": "pro"}
    shop.enqueue("a1", "b1", "a2", "c1")
    shop.enqueue("odd", labels=odd)
    shop.end("a1", "failed")
    clock.advance(100)
    shop.run(4)
    assert list(ends(shop, "customer=a")) == ["a2", "a1"]
    assert list(ends(shop, "customer in (a, c)", limit=2)) == ["c1", "a2"]
    assert list(ends(shop, "customer!=a,!tier")) == ["c1", "b1"]
    assert list(ends(shop, odd)) == ["odd"]
    assert list(ends(shop, "customer=a", timedelta(seconds=50))) == ["a2"]
    assert list(ends(shop, failed=True)) == ["a1"]
    assert list(ends(shop, key="b1")) == list(ends(shop, key="Job/default/b1")) == ["b1"]
    assert ends(shop, key="Job/other/b1") == ends(shop, limit=0) == {}
    with pytest.raises(distq.InputError, match="is not a time"):
        ends(shop, since="yesterday")


@pytest.mark.parametrize("asked", [{}, {"label": "customer=a"}, {"label_selector": "customer!=b"}])
def test_pages_give_each_record_once(shop, asked):
    shop.enqueue(*(f"a{n}" for n in range(7)))
    shop.run(7)
    query, keys = EndedQuery(limit=3, **asked), []
    assert ended_jobs(shop.scheduler.space, query).total == 7
    while query.after is not None:
        page = ended_jobs(shop.scheduler.space, query)
        keys, query.after = keys + [item.key[-2:] for item in page.items], page.next
    assert keys == [f"a{n}" for n in reversed(range(7))]


def test_only_so_many_are_kept_and_successes_do_not_push_a_failure_out(shop):
    shop.apply(history_size=3)
    shop.enqueue("bad", *(f"a{n}" for n in range(9)))
    shop.end("bad", "failed")
    shop.run(9)
    assert list(ends(shop)) == ["a8", "a7", "a6", "bad"]
    shop.apply(history_size=0)
    shop.scheduler.tick()
    assert list(ends(shop)) == ["bad"]
    assert shop.client.zcard(shop.scheduler.space.key("history_index")) == 3
    assert distq.usage(shop.client)["a"]["count"] == 9


def test_failures_are_bounded_too(real):
    distq.apply(real, [], settings=distq.Settings(history_size=5))
    queue = distq.Queue("p", real)
    jobs = queue.enqueue_many([queue.prepare_data(len, [""]) for _ in range(1010)])
    SteppedScheduler(real, None).end_jobs(*jobs, outcome="failed")
    found = distq.history(real, limit=None)
    assert [r["key"] for r in found] == [f"Job/default/{job.id}" for job in jobs[:9:-1]]


def test_each_failure_of_one_id_has_its_own_error_and_only_the_last_is_current(scheduler):
    queue = scheduler.queue("q")
    for what in ("first", "second"):
        queue.enqueue(fail, what, job_id="twice")
        work(scheduler, "q")

    def rows():
        items = ended_jobs(scheduler.space, EndedQuery(failed=True)).items
        return [(each.error.split()[-1], each.error_line, each.is_latest) for each in items]

    assert rows() == [("second", "ValueError: second", True), ("first", "ValueError: first", False)]
    queue.enqueue(len, "", job_id="twice")
    assert [is_latest for *_, is_latest in rows()] == [False, False]
    work(scheduler, "q")
    assert [is_latest for *_, is_latest in rows()] == [False, False]


def test_a_job_whose_work_horse_was_killed_has_the_error_that_rq_recorded(scheduler):
    queue = scheduler.queue("q")
    execution = take(scheduler, job := queue.enqueue(len, ""))
    worker = rq.SimpleWorker(["q"], connection=scheduler.client)
    worker.handle_job_failure(job, rq.Queue("q", scheduler.client), exc_string="Work-horse died")
    with scheduler.client.pipeline() as pipeline:
        execution.delete(job, pipeline)
        pipeline.execute()
    rounds(scheduler, 6)
    (record,) = distq.history(scheduler.client)
    assert (record["outcome"], record["errorLine"]) == ("failed", "Work-horse died")


@pytest.mark.parametrize("key", [None, 7])
def test_a_key_that_is_no_text_is_refused_and_not_just_missed(real, key):
    with pytest.raises(distq.InputError, match="as text"):
        distq.history(real, key=key)


def test_an_errors_line_names_the_exception_whatever_its_shape():
    with pytest.raises(yaml.YAMLError) as caught:
        yaml.safe_load("a: [")
    assert error_line(caught.value).startswith("ParserError: while parsing a flow node expected")
    group = ExceptionGroup("both", [KeyError("k"), OSError()])
    assert error_line(group) == "ExceptionGroup: both (2 sub-exceptions): KeyError: 'k'"
    assert error_line(TimeoutError()) == "TimeoutError"
    assert "s3cr" not in error_line(ValueError("x" * 270 + " redis://app:s3cr3t-and-more@db"))

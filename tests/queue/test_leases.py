"""What holds for every queue."""

from datetime import timedelta

import pytest
import redis

import distq
from distq.queue.audit import audit_queue
from distq.queue.requests import EndLeases, Look, Pop
from tests.support import dropping_reply


@pytest.fixture
def queue(client, clock):
    queue = distq.SchedulingQueue(client, "q", lease=30, clock=clock, leader=False)
    yield queue
    assert audit_queue(queue._space) == []


@pytest.fixture
def other(client, clock):
    return distq.SchedulingQueue(client, "q", lease=30, clock=clock, leader=False)


def keys(items):
    return [item.key for item in items]


def lapse(queue, clock):
    clock.advance(30)
    queue.flush()


def test_a_lease_lapses_at_its_deadline_and_not_before(queue, clock):
    queue.push("a")
    first = queue.pop(timeout=0)
    clock.advance(29.999)
    queue.flush()
    assert queue.pop(timeout=0) is None
    clock.advance(timedelta(milliseconds=1))
    queue.flush()
    second = queue.pop(timeout=0)
    assert (second.key, second.attempts) == ("a", 2)
    assert second.initial_attempt_timestamp == first.initial_attempt_timestamp == clock.now() - 30


def test_renewing_starts_the_lease_again(queue, clock):
    queue.push("a")
    item = queue.pop(timeout=0)
    clock.advance(20)
    queue.renew(item)
    clock.advance(29)
    queue.flush()
    assert len(queue) == 0


@pytest.mark.parametrize(
    "act",
    [
        lambda q, item: q.renew(item),
        lambda q, item: q.done(item),
        lambda q, item: q.retry(item),
        lambda q, item: q.fail(item, "no"),
        lambda q, item: q.park(item, wake_on=["e"]),
        lambda q, item: q.push_backoff_if_not_present(item),
        lambda q, item: q.push_unschedulable_if_not_present(item),
    ],
)
def test_a_stale_holder_is_refused_and_changes_nothing(queue, other, clock, act):
    queue.push("a")
    stale = queue.pop(timeout=0)
    lapse(other, clock)
    fresh = other.pop(timeout=0)
    with pytest.raises(distq.LeaseLost):
        act(queue, stale)
    assert stale.lost
    other.done(fresh)
    assert not other.has("a")


def test_done_many_ends_the_leases_that_are_still_held(queue, clock):
    queue.push_many({"a": 0, "b": 0})
    a, b = queue.pop_many(2, timeout=0)
    clock.advance(20)
    queue.renew(b)
    clock.advance(10)
    queue.flush()
    with pytest.raises(distq.LeaseLost, match="'a'"):
        queue.done_many([a, b])
    assert (queue.has("a"), queue.has("b"), a.lost, b.lost) == (True, False, True, False)


@pytest.mark.parametrize("holder_dies", [False, True])
def test_a_key_added_while_leased_runs_exactly_once_more(queue, other, clock, holder_dies):
    queue.push("a")
    item = queue.pop(timeout=0)
    for priority in range(50):
        other.push("a", priority)
    assert other.pop(timeout=0) is None
    lapse(other, clock) if holder_dies else queue.done(item)
    again = other.pop(timeout=0)
    assert (again.key, again.priority) == ("a", 49)
    other.done(again)
    assert not other.has("a")


def test_extreme_priorities_keep_arrival_order_within_one_millisecond(queue):
    priorities = [-(2**31), 0, 2000001000, 2**31 - 1]
    for priority in priorities:
        for name in "edcba":
            queue.push(f"{name}{priority}", priority)
    popped = [(item.key, item.priority) for item in queue.pop_many(50, timeout=0)]
    assert popped == [(f"{n}{p}", p) for p in reversed(priorities) for n in "edcba"]


def test_a_key_that_kills_its_worker_is_leased_alone_and_then_dead(queue, clock):
    queue.push_many({"poison": 0, "innocent": 0})
    queue.pop_many(10, timeout=0)
    lapse(queue, clock)
    queue.push("later")
    assert keys(queue.pop_many(10, timeout=0)) == ["poison"]
    for name in ("innocent", "later"):
        batch = queue.pop_many(10, timeout=0)
        assert keys(batch) == [name]
        queue.done_many(batch)
    for _ in range(2):
        lapse(queue, clock)
        assert keys(queue.pop_many(10, timeout=0)) == ["poison"]
    lapse(queue, clock)
    assert (len(queue), queue.has("poison")) == (0, False)
    assert queue._space.send(Look(key="poison")).data["state"] == "dead"
    queue.push("poison")
    assert queue.pop(timeout=0).attempts == 1


def test_a_lost_reply_does_not_repeat_a_pop_or_fail_a_done(queue, client):
    queue.push_many({"a": 0, "b": 0})
    with dropping_reply(client, Pop):
        item = queue.pop(timeout=0)
    assert (item.key, len(queue)) == ("a", 1)
    with dropping_reply(client, EndLeases):
        queue.done(item)
    assert not queue.has("a")


def test_holding_renews_as_time_passes(queue, other, clock):
    queue.push("a")
    with queue.hold(item := queue.pop(timeout=0)):
        for _ in range(5):
            clock.advance(20)
            other.flush()
        assert (item.lost, len(other)) == (False, 0)
    lapse(other, clock)
    assert len(other) == 1


def test_a_holder_that_was_frozen_past_its_lease_learns_of_it(queue, clock):
    queue.push("a")
    with queue.hold(item := queue.pop(timeout=0)):
        clock.advance(31)
        assert item.lost


def test_an_item_is_lost_from_its_deadline_without_a_word_from_redis(queue, clock):
    queue.push_many({"a": 0, "b": 0})
    item, finished = queue.pop_many(2, timeout=0)
    queue.done(finished)
    clock.advance(29.999)
    assert not item.lost
    clock.advance(0.002)
    assert (item.lost, finished.lost) == (True, False)
    queue.renew(item)  # No leader has let it lapse, so it is still ours.
    assert not item.lost


def test_the_loop_finishes_each_item_at_its_next_turn(queue):
    queue.push_many({"a": 2, "b": 1, "c": 0})
    seen = []
    for item in queue:
        seen.append(item.key)
        if item.key == "b":
            queue.retry(item)
        if item.key == "c":
            queue.close()
    assert seen == ["a", "b", "c"]
    assert [queue.has(key) for key in "abc"] == [False, True, False]


@pytest.mark.parametrize("how", ["break", "raise"])
def test_leaving_the_loop_retries_the_item(queue, clock, how):
    def work():
        for _ in queue:
            if how == "break":
                break
            raise KeyError

    queue.push("a")
    with pytest.raises(KeyError):
        work()
        raise KeyError
    assert len(queue) == 0
    clock.advance(1)
    queue.flush()
    assert queue.pop(timeout=0).attempts == 2


def test_closing_ends_one_handle_only(queue, other):
    queue.push_many({"a": 0, "b": 0})
    item = queue.pop(timeout=0)
    assert queue.close_with_drain(timeout=0) is False
    with pytest.raises(distq.QueueClosed):
        queue.pop(timeout=0)
    assert other.pop(timeout=0).key == "b"
    queue.done(item)
    assert queue.close_with_drain() is True


def test_any_text_is_a_key_a_name_or_an_event(client, clock):
    texts = ["", " ", "a b\n", "\0", '"]]--', "{x}", "%s%d", "ключ 🔑", "1:a", "\\u0041"]
    for name in texts[1:]:
        queue = distq.SchedulingQueue(client, name, initial_backoff=0, clock=clock)
        queue.push_many(dict.fromkeys(texts, 0))
        for item in queue.pop_many(99, timeout=0):
            queue.park(item, wake_on=[item.key])
        assert audit_queue(queue._space) == []
        for text in texts:
            queue.notify(text)
            assert keys(queue.pop_many(99, timeout=0)) == [text]
    assert all(key.count(b"{") == key.count(b"}") == 1 for key in client.scan_iter())


@pytest.mark.parametrize(
    "bad", [{"b": 2**31}, {"b": 1.5}, {"b": True}, {b"b": 0}, {"\ud800": 0}, {None: 0}]
)
def test_one_bad_key_or_priority_stores_nothing(queue, bad):
    with pytest.raises((TypeError, ValueError)):
        queue.push_many({str(n): 0 for n in range(1500)} | bad)
    assert len(queue) == 0
    assert queue


def test_a_newer_format_is_refused_untouched(client):
    queue = distq.WorkQueue(client, "q")
    queue.add("a")
    client.hset("distq:{queue:q}:meta", "format", 99)
    with pytest.raises(distq.FormatError, match="format 99"):
        queue.pop(timeout=0)
    assert client.zcard("distq:{queue:q}:ready") == 1


@pytest.mark.parametrize("options", [{"decode_responses": True}, {"protocol": 2}, {"protocol": 3}])
def test_any_synchronous_client_will_do(url, options, closing):
    client = redis.Redis.from_url(url, **options)
    queue = closing(distq.WorkQueue(client, "q"))
    queue.add_after("é", 0.01)
    assert queue.pop(timeout=30).key == "é"
    report = distq.simulate(distq.load("examples"), redis=client).to_dict()
    assert report["workloads"]["Pod/ml/sweep"]["state"] == "throttled"

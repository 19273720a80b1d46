"""Delays, ``raise_only`` and groups."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry

import distq
from distq.queue.admin import Admin
from distq.queue.audit import audit_queue
from distq.redis.keyspace import Keyspace


@pytest.fixture
def queue(api, client, clock):
    yield api.SchedulingQueue(client, "q", clock=clock, max_backoff=1000)
    assert audit_queue(Keyspace(client, "queue", "q")) == []


def drain(queue, batch=1000):
    keys = []
    while items := queue.pop_many(batch, timeout=0):
        queue.done_many(items)
        keys += (item.key for item in items)
    return keys


def after(queue, clock, seconds):
    clock.advance(seconds)
    queue.flush()
    return queue.pop(timeout=0)


def test_a_delayed_push_can_be_postponed_hastened_and_cancelled(queue, clock):
    queue.push("a", 5, after=10, group="g")
    queue.push("a", 1, after=20)
    assert (queue.has("a"), queue.stats()["delayed"], after(queue, clock, 19)) == (True, 1, None)
    item = after(queue, clock, 1)
    assert (item.key, item.priority, item.group) == ("a", 1, "g")

    queue.push("b", 5, after=10)
    queue.push("b", 1, after=20, raise_only=True)
    assert after(queue, clock, 10).priority == 5

    queue.push_many({"now": 0, "never": 0}, after=5)
    queue.push("now")
    assert (queue.remove("never"), queue.remove("never"), drain(queue)) == (True, False, ["now"])
    assert after(queue, clock, 5) is None


def test_a_resync_does_not_demote(queue):
    queue.push_many({"ready": 9, "leased": 10, "backoff": 11})
    failed, leased = queue.pop_many(2, timeout=0)
    queue.retry(failed)
    queue.push_many(dict.fromkeys(["new", "ready", "leased", "backoff"], 1), raise_only=True)
    queue.done(leased)
    queue.push("new", 2, raise_only=True)
    assert [item.priority for item in queue.pop_many(9, timeout=0)] == [11, 10, 9, 2]


def test_healthy_retries_count_as_attempts_but_not_as_failures(queue, clock):
    queue.push("a")
    item = queue.pop(timeout=0)
    for _ in range(12):
        queue.retry(item, after=5)
        item = after(queue, clock, 5)
    for backoff in (1, 2):
        queue.retry(item)
        assert after(queue, clock, backoff - 0.001) is None
        item = after(queue, clock, 0.001)
    assert item.attempts == 15


@pytest.mark.parametrize("batch", [1, 4])
def test_groups_take_turns_within_a_priority(queue, batch):
    queue.push_many(dict.fromkeys(["z1", "z2", "z3", "z4"], 0), group="z")
    queue.push_many(dict.fromkeys(["n1", "n2", "n3"], 0))
    queue.push_many({"a1": 0, "a2": 0, "urgent": 1, "idle": -1}, group="")
    assert len(queue) == 11
    assert " ".join(drain(queue, batch)) == "urgent z1 n1 a1 z2 n2 a2 z3 n3 z4 idle"


def test_a_key_keeps_its_group_through_a_retry_a_lapse_and_death(queue, clock):
    queue.push("a", group="é \n|")
    queue.retry(queue.pop(timeout=0))
    assert after(queue, clock, 1).group == "é \n|"
    queue.push("b", group="é \n|")
    queue.fail(after(queue, clock, 30), "broken")
    assert (queue.dead(), queue.revive(["a", "b"])) == ({"a": "broken"}, ["a"])
    assert [(i.key, i.group) for i in queue.pop_many(9, timeout=0)] == [
        ("b", "é \n|"),
        ("a", "é \n|"),
    ]


pushes = st.tuples(
    st.sampled_from("abcdefgh"), st.integers(0, 1), st.sampled_from([None, "x", "y"])
)


@settings(max_examples=60)
@given(steps=st.lists(pushes | st.integers(1, 3) | st.sampled_from("abc"), max_size=40))
def test_no_key_is_lost_and_no_group_goes_twice_while_another_waits(real, steps):
    real.flushall()
    queue, ready, passed = distq.SchedulingQueue(real, "q"), {}, {}
    for step in [*steps, 99]:
        if isinstance(step, tuple):
            key, priority, group = step
            queue.push(key, priority, group=group)
            new = priority, group or ready.get(key, (0, None))[1]
            passed = passed if ready.setdefault(key, new) == new else {}
            ready[key] = new
        elif isinstance(step, str):
            assert queue.remove(step) == (ready.pop(step, None) is not None)
            passed = {}
        else:
            for item in queue.pop_many(step, timeout=0):
                assert item.priority == max(priority for priority, _ in ready.values())
                line = ready.pop(item.key)
                assert line == (item.priority, item.group)
                passed.pop(line, None)
                for other in {each for each in ready.values() if each[0] == line[0]} - {line}:
                    passed.setdefault(other, Counter())[line] += 1
                    assert passed[other][line] == 1
                queue.done(item)
        assert (len(queue), audit_queue(queue._space)) == (len(ready), [])
    assert not ready
    assert not real.exists(*map(queue._space.key, ["grouped", "turns", "turn_of"]))


def test_an_operator_and_prometheus_see_grouped_keys(queue, client, clock):
    queue.push("a", group="g")
    queue.push("b", 7, after=60)
    clock.advance(5)
    (registry := CollectorRegistry()).register(distq.QueueCollector(queue))
    assert registry.get_sample_value("distq_queue_depth", {"queue": "q", "state": "ready"}) == 1
    assert registry.get_sample_value("distq_queue_oldest_seconds", {"queue": "q"}) == 5
    admin = Admin(Keyspace(client, "queue", "q", clock))
    keys = admin.inspect(5)["keys"]
    assert (keys["ready"][0]["key"], keys["delayed"][0]["priority"]) == ("a", 7)
    assert (admin.act_on_state("remove", "ready"), len(queue)) == (1, 0)


def test_a_binders_units_are_removed_and_revived_by_name(api, client):
    queue = api.BinderQueue(client, "q")
    queue.set_unit("u", 2)
    queue.add_many(["a", "b"], "u")
    queue.fail(queue.pop(timeout=0), "broken")
    assert (queue.dead(), queue.revive()) == ({"u": "broken"}, ["u"])
    assert (queue.remove("u"), queue.pending_members()) == (True, [])

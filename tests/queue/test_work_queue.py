import pytest

import distq
from distq.queue.requests import Delay
from tests.support import dropping_reply


def ready_after(queue, clock, seconds):
    clock.advance(seconds)
    queue.flush()
    return len(queue)


def test_replicas_share_the_default_limiter(client, clock):
    replicas = [distq.WorkQueue(client, "q", clock=clock) for _ in range(2)]
    for n in range(103):
        replicas[n % 2].add_rate_limited(f"key-{n}")
    queue = replicas[0]
    steps = [0.004, 0.001, 0.094, 0.001, 0.1, 0.1]
    assert [ready_after(queue, clock, step) for step in steps] == [0, 100, 100, 101, 102, 103]


def test_a_limiter_of_ones_own_sees_the_shared_count(client, clock):
    class Linear(distq.RateLimiter):
        def delay(self, key, failures):
            return 10 * (failures + 1)

    queue = distq.WorkQueue(client, "q", rate_limiter=Linear(), clock=clock)
    queue.add("a")
    for wait in (10, 20, 30):
        queue.retry(queue.pop(timeout=0))
        assert [ready_after(queue, clock, step) for step in (wait - 0.001, 0.001)] == [0, 1]
    assert distq.WorkQueue(client, "q").num_requeues("a") == 3


def test_the_loop_resets_the_backoff_only_after_a_success(client, clock):
    queue = distq.WorkQueue(client, "q", clock=clock, leader=False)
    queue.add("a")
    counts = []
    for item in queue:
        counts.append(queue.num_requeues("a"))
        if len(counts) < 3:
            queue.add_rate_limited(item.key)
            ready_after(queue, clock, 1)
        else:
            queue.close()
    assert (counts, queue.num_requeues("a")) == ([0, 1, 2], 0)


def test_a_lost_reply_counts_one_failure(client, clock):
    queue = distq.WorkQueue(client, "q", clock=clock)
    with dropping_reply(client, Delay):
        queue.add_rate_limited("a")
    assert queue.num_requeues("a") == 1


def test_one_string_is_not_taken_for_a_list_of_keys(client):
    with pytest.raises(TypeError, match="list"):
        distq.WorkQueue(client, "q").add_many("abc")

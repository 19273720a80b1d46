import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest import mock

import pytest
import rq

import distq
from distq.bridges.rq import storing
from tests.permits.driving import Process
from tests.tasks.driving import seeds


def batch(count, customer="a"):
    meta = {"distq": {"labels": {"customer": customer}}}
    return [rq.Queue.prepare_data("os.getpid", meta=meta) for _ in range(count)]


def test_one_more_is_refused_for_that_tenant_alone(shop):
    shop.apply(distq.throttle("each", per="customer", count=1, max_waiting=2))
    shop.enqueue("a1", "a2", "a3", "b1", "a3")
    with pytest.raises(distq.BacklogFull, match="Throttle/default/each for a lets 2 wait"):
        shop.enqueue("a4")
    assert Process(shop.scheduler).take(labels={"customer": "a"})["refused"] == "backlog_full"
    assert not shop.client.exists("rq:job:a4")
    shop.end("a1")
    shop.enqueue("a4")
    shop.apply(distq.tenant("customer", "a", max_waiting=3))
    shop.enqueue("a5")


def test_with_no_count_what_sits_on_rqs_queue_counts(shop):
    shop.apply(distq.throttle("all", max_waiting=2))
    shop.enqueue("a1", "b1")
    with pytest.raises(distq.BacklogFull):
        shop.enqueue("c1")


def test_jobs_that_need_a_cycle_count_from_before_the_cap(shop):
    shop.apply(distq.share("s", guaranteed={"cpu": 1}))
    shop.enqueue("a1", "a2", share="s")
    shop.apply(distq.throttle("all", count=9, max_waiting=2))
    with pytest.raises(distq.BacklogFull):
        shop.enqueue("a3")
    shop.scheduler.settle()
    shop.enqueue("a3")
    assert not shop.client.exists(shop.scheduler.space.key("backlogs"))


@pytest.mark.parametrize("size", [5, 150])
@pytest.mark.parametrize("piped", [False, True])
def test_a_batch_that_would_pass_it_stores_nothing(shop, size, piped):
    shop.apply(distq.throttle("each", per="customer", count=0, max_waiting=size))

    def enqueue(count):
        with shop.client.pipeline() as pipeline:
            shop.queue.enqueue_many(batch(count), pipeline if piped else None)
            pipeline.execute()

    with pytest.raises(distq.BacklogFull):
        enqueue(size + 1)
    assert (len(shop.queue), shop.client.keys("rq:job:*")) == (0, [])
    enqueue(size)
    assert len(shop.queue) == size and not shop.client.exists(shop.scheduler.space.key("backlogs"))


def test_the_places_of_a_producer_that_is_killed_come_back(shop):
    shop.apply(distq.throttle("each", per="customer", count=0, max_waiting=1))
    with mock.patch.object(storing, "_send_in", side_effect=SystemExit), suppress(SystemExit):
        shop.queue.enqueue_many(batch(1), shop.client.pipeline())
    with pytest.raises(distq.BacklogFull):
        shop.enqueue("a1")
    shop.scheduler.clock.advance(61)
    shop.enqueue("a1")


@pytest.mark.parametrize("seed", seeds(2))
def test_racing_producers_fill_it_exactly(real, seed):
    distq.apply(real, [distq.throttle("each", per="customer", count=0, max_waiting=300)])
    queue = distq.Queue("p", real)

    def produce(number):
        chance, stored = random.Random(f"{seed}-{number}"), 0
        for size in [chance.choice([1, 7, 70]) for _ in range(6)] + [1] * 45:
            with suppress(distq.BacklogFull), real.pipeline() as pipeline:
                queue.enqueue_many(batch(size), chance.choice([None, pipeline]))
                pipeline.execute()
                stored += size
        return stored

    with ThreadPoolExecutor(8) as pool:
        stored = sum(pool.map(produce, range(8)))
    assert stored == len(queue) == len(real.keys("rq:job:*")) <= 300
    queue.enqueue_many(batch(300 - stored))
    with pytest.raises(distq.BacklogFull):
        queue.enqueue_many(batch(1))

import random
from collections import defaultdict

import pytest
import rq

import distq
from distq.testing import drain
from tests.bridges.rq import jobs
from tests.permits.driving import Process
from tests.tasks.driving import seeds


def ordered(**options):
    return distq.throttle("each", per="customer", ordered=True, **options)


def fails(shop, job_id, times, **options):
    meta = {"distq": {"labels": {"customer": job_id[0]}}}
    return shop.queue.enqueue(jobs.fail, times, job_id=job_id, meta=meta, **options)


def test_neither_priority_nor_size_nor_a_cycle_nor_a_permit_passes(shop):
    shop.apply(ordered(), distq.share("s", guaranteed={"cpu": 9}))
    shop.enqueue("a1", "a2", requests={"cpu": 2}), shop.enqueue("a3", share="s")
    (process := Process(shop.scheduler)).take("a4", labels={"customer": "a"}, priority=9)
    shop.enqueue("a5", "b1", priority=9)
    shop.scheduler.settle()
    explained = distq.explain(shop.client, "Job/a3").to_dict()
    assert shop.scheduler["a3"]["reason"] == explained["reason"] == "Ordered"
    assert shop.run(9) == ["a1", "b1", "a2"]
    shop.scheduler.settle()
    assert (shop.run(9), process.collect()) == (["a3"], ["a4"])
    process.release("a4")
    assert shop.run(9) == ["a5"]


def test_a_retry_keeps_the_others_waiting_and_a_repeat_does_not(shop):
    shop.apply(ordered())
    fails(shop, "a1", 1, retry=rq.Retry(1, 10**9)), fails(shop, "b1", 0, repeat=rq.Repeat(5, 10**9))
    shop.enqueue("a2", "b2")
    assert drain(shop.client) == ["a1", "b1", "b2"]
    distq.delete(shop.client, "Job/a1")
    assert shop.queued == ["a2"]


@pytest.mark.parametrize("cure", [distq.requeue, distq.delete])
def test_after_a_failure_for_good_the_rest_go_on_or_wait_for_an_operator(shop, cure):
    shop.apply(ordered())
    fails(shop, "a1", 1), shop.enqueue("a2")
    assert drain(shop.client) == ["a1", "a2"]
    shop.apply(ordered(on_failure="hold"))
    fails(shop, "b1", 1), shop.enqueue("b2")
    assert drain(shop.client) == ["b1"]
    assert "Job/default/b1 failed for good" in shop.scheduler.report()["warnings"][0]
    assert cure(shop.client, "Job/b1") == ["Job/default/b1"]
    assert drain(shop.client) == ["b1", "b2"][cure is distq.delete :]
    assert not shop.client.exists(*map(shop.scheduler.space.key, ("sequences", "stuck")))


def test_a_backlog_is_put_in_order_and_set_free_again(shop):
    shop.apply(distq.throttle("each", per="customer", count=0))
    for n in range(6):
        shop.enqueue(f"a{n}", priority=n)
    shop.apply(ordered())
    assert shop.run(2) == ["a0", "a1"]
    shop.apply(distq.throttle("each", per="customer", count=9))
    assert shop.queued == ["a2", "a5", "a4", "a3"]


@pytest.mark.parametrize("seed", seeds(4))
def test_only_each_tenants_first_is_ever_on_the_queue(shop, seed):
    chance, lines, is_paused = random.Random(seed), defaultdict(list), False
    shop.apply(ordered(on_failure="hold"), fair_by="customer")
    failed = set()
    for step in range(100):
        action = chance.choice(["new", "new", "end", "fail", "again", "delete", "rank", "pause"])
        line = lines[customer := chance.choice("ab")]
        if action == "new":
            line.append(f"{customer}{step}")
            shop.enqueue(line[-1], priority=chance.randint(0, 2))
        elif action == "pause":
            (distq.resume if is_paused else distq.pause)(shop.client, "customer=a")
            is_paused = not is_paused
        elif not line:
            continue
        elif action in ("end", "fail") and line[0] in shop.queued:
            shop.end(line[0], "failed" if action == "fail" else "finished")
            failed.add(line[0]) if action == "fail" else line.pop(0)
        elif action == "again":
            shop.enqueue(job_id := line[0] if line[0] in failed else chance.choice(line))
            failed.discard(job_id)
        elif action == "delete":
            distq.delete(shop.client, f"Job/{line.pop(chance.randrange(len(line)))}")
        elif action == "rank":
            distq.set_priority(shop.client, f"Job/{chance.choice(line)}", 9)
        firsts = {line[0] for line in lines.values() if line} - failed
        assert set(shop.queued) == {i for i in firsts if not (is_paused and i[0] == "a")}


@pytest.mark.parametrize(
    "options", [{"ordered": True, "count": 2}, {"on_failure": "hold"}, {"ordered": "yes"}]
)
def test_a_mistake_is_refused(options):
    with pytest.raises(distq.InputError, match="ordered"):
        distq.throttle("t", **options)

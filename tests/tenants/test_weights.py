import random
from collections import Counter

import pytest

import distq
from tests.builders import pod
from tests.tasks.driving import seeds


@pytest.mark.parametrize("seed", seeds(4))
def test_turns_are_those_of_a_plain_round_robin(shop, seed):
    chance = random.Random(seed)
    weights = {name: chance.randint(1, 4) for name in "abcd"}
    tenants = (distq.tenant("customer", name, weight=n) for name, n in weights.items())
    shop.apply(distq.throttle("all", count=0), *tenants, fair_by="customer")
    lines = {name: [f"{name}{n}" for n in range(chance.randint(1, 15))] for name in weights}
    for line in lines.values():
        shop.enqueue(*line)
    for line in lines.values():
        distq.delete(shop.client, f"Job/{line.pop()}")
    expected = []
    while any(lines.values()):
        for name, line in lines.items():
            expected += line[: weights[name]]
            del line[: weights[name]]
    shop.apply(distq.throttle("all", count=1))
    assert shop.run(99) == expected
    assert not shop.client.exists(shop.scheduler.space.key("turns_used"))


def test_a_weight_with_no_turns_gets_a_warning(shop, caplog):
    shop.apply(distq.tenant("customer", "a", weight=2), fair_by="customer")
    shop.apply(distq.tenant("customer", "b", weight=2))
    assert caplog.text == ""
    shop.apply(distq.tenant("team", "a", weight=2))
    assert "set fair_by to 'team'" in caplog.text


def test_pods_take_weighted_turns_too(scheduler):
    limit, weight = distq.throttle("all", count=1), distq.tenant("customer", "a", weight=3)
    scheduler.apply(limit, weight, pod("first"), settings=distq.Settings(fair_by="customer"))
    for name in "ab":
        scheduler.apply(*(pod(f"{name}{n}", labels={"customer": name}) for n in range(8)))
    order = ""
    for _ in range(9):
        (running,) = scheduler.named("scheduled")
        order += running[0]
        scheduler.delete(f"Pod/default/{running}")
    assert order == "faaabaaab"


@pytest.mark.parametrize(
    ("usage", "weight", "expected"), [("time", 1, 10), ("time", 2, 5), ("cpu", 1, 5), (None, 1, 1)]
)
def test_turns_go_by_usage_so_long_jobs_get_fewer(shop, usage, weight, expected):
    """A job of a's takes 10 s and one CPU, and one of b's takes 1 s and two."""
    tenant = distq.tenant("customer", "a", weight=weight)
    shop.apply(distq.throttle("all", count=1), tenant, fair_by="customer")
    shop.enqueue(*(f"a{n}" for n in range(25)), requests={"cpu": 1})
    shop.enqueue(*(f"b{n}" for n in range(45)), requests={"cpu": 2})
    shop.apply(fair_by="customer", fair_usage=usage)
    shop.run(1)
    shop.scheduler.settle()
    served = Counter()
    while served["b"] < 20 * min(expected, 2):
        served[(job_id := shop.queued[0])[0]] += 1
        shop.scheduler.clock.advance(10 if job_id[0] == "a" else 1)
        shop.end(job_id)
    assert served["b"] / served["a"] == pytest.approx(expected, rel=0.21)


def test_what_still_runs_counts_and_old_usage_fades(shop):
    shop.apply(distq.throttle("all", count=2), fair_by="customer", fair_usage="time")
    shop.enqueue("a0", "b0", "a1", "b1", "b2", "a2")
    shop.scheduler.start_jobs("a0")
    shop.end("b0")
    shop.scheduler.advance(20)
    distq.delete(shop.client, f"Job/{shop.queued[0]}")
    assert shop.queued[0][0] == "b"
    shop.end("a0")
    distq.delete(shop.client, selector="customer")
    shop.scheduler.advance(36000)
    shop.enqueue("b3", "z0", "b4", "a3")
    shop.scheduler.clock.advance(1)
    shop.end("b3")
    assert shop.queued == ["z0", "a3"]

"""Rates in units: their meters, true costs, back-offs and shares. No distq process runs."""

import random

import pytest

import distq
from distq.visibility.status import explain_stored
from tests.builders import pod
from tests.permits.driving import Process, key_of, leftovers, passing
from tests.support import SteppedScheduler

LLM = "Throttle/default/llm"


@pytest.fixture
def process(scheduler):
    return Process(scheduler)


def summary(scheduler):
    return scheduler.report()["throttles"][LLM]


def test_every_rate_of_a_throttle_binds_and_says_when_it_has_room(scheduler, process):
    scheduler.store(distq.throttle("llm", rate="3/10s", rates={"tokens": ["100/s", "250/m"]}))
    assert process.has_room(tokens=100)
    assert process.take(wait=False, tokens=1)["obstacle"]["retry_in"] == 1000
    scheduler.clock.advance(1)
    assert process.has_room(tokens=100)
    scheduler.clock.advance(1)
    assert process.take(wait=False, tokens=51)["obstacle"]["retry_in"] == 58_000
    assert process.has_room(tokens=50)
    assert process.take(wait=False)["obstacle"]["retry_in"] == 8000
    assert leftovers(scheduler.client) == set()


def test_each_customer_has_its_own_and_a_window_replaces_only_its_unit(scheduler, process):
    window = {"from": "00:01", "to": "00:02", "rates": {"tokens": "50/m"}}
    rates = {"tokens": "10/m", "images": "1/h"}
    scheduler.store(distq.throttle("llm", per="customer", rates=rates, windows=[window]))
    a, b = {"customer": "a"}, {"customer": "b"}
    assert process.has_room(labels=a, tokens=10, images=1) and process.has_room(labels=b, tokens=10)
    assert "obstacle" in process.take(labels=a, wait=False, tokens=50)  # It will fit later.
    assert process.take(labels=a, tokens=51)["refused"] == "too_large"
    scheduler.clock.advance(60)
    assert process.has_room(labels=a, tokens=50) and not process.has_room(labels=a, images=1)


def test_a_meter_stays_small_and_never_counts_too_little(real, clock):
    scheduler, chance, spent, most = SteppedScheduler(real, clock), random.Random(1), [], 10**12
    scheduler.store(distq.throttle("llm", rates={"tokens": f"{most}/10s"}))
    process, now, longest = Process(scheduler), 0, 0
    for _ in range(2500):
        now += (step := chance.choice([0, 1, 7, 40]))
        clock.advance(step / 1000)
        amount = chance.randint(1, most // 200)
        exact = sum(n for at, n in spent if at > now - 10_000)
        if process.has_room(tokens=amount):
            assert exact + amount <= most
            spent.append((now, amount))
        else:  # A charge lasts up to a hundredth of the interval longer.
            assert sum(n for at, n in spent if at > now - 10_100) + amount > most
        longest = max(longest, real.hstrlen(scheduler.space.key("meters"), LLM))
    assert len(spent) > 1000 and longest < 5000
    assert summary(scheduler)["rates"][0]["used"] >= exact


def test_a_large_request_is_not_passed_by_small_ones(scheduler, process):
    scheduler.store(distq.throttle("llm", rates={"tokens": "100/10s"}))
    for _ in range(10):
        assert process.has_room(tokens=10)
        scheduler.clock.advance(1)
    process.take("large", tokens=90)
    assert not process.has_room(tokens=10)
    process.take("small", tokens=10)
    assert passing(scheduler.clock, 10, process) == {"large": 8, "small": 9}


def test_a_refund_wakes_a_waiter_and_work_that_dies_keeps_its_estimate(scheduler, process):
    scheduler.store(distq.throttle("llm", count=5, rates={"tokens": "100/m"}))
    process.take("a", tokens=50), process.take("dies", tokens=50, lease=1)
    process.take("b", tokens=40), process.take("c", tokens=40)
    process.settle("a", tokens=10)
    assert passing(scheduler.clock, 61, process) == {"b": 0, "c": 60}


@pytest.mark.parametrize(
    ("cost", "starts"), [(100, (10, 10)), (110, (10, 20)), (250, (20, 30)), (300, (30, 30))]
)
def test_an_excess_is_made_up_for_however_many_intervals_that_takes(
    scheduler, process, cost, starts
):
    scheduler.store(distq.throttle("llm", rates={"tokens": "100/10s"}))
    process.take("a", tokens=10)
    process.settle("a", tokens=cost)
    assert summary(scheduler)["rates"][0]["debt"] == cost - 100
    process.take("b", tokens=50), process.take("c", tokens=50)
    assert tuple(passing(scheduler.clock, 31, process).values()) == starts


def test_a_refund_after_the_interval_takes_nothing_from_others(scheduler, process):
    scheduler.store(distq.throttle("llm", rates={"tokens": "100/s"}))
    process.take("old", tokens=100)
    scheduler.clock.advance(1)
    assert process.has_room(tokens=100)
    process.settle("old", tokens=0)
    assert not process.has_room(tokens=1)


def test_after_a_back_off_work_resumes_at_an_even_pace(scheduler, process):
    scheduler.store(distq.throttle("llm", rate=["60/m", "1000/d"]))
    process.take("first")
    assert process.back_off("first", 20) and process.back_off("first", 5)
    for n in range(5):
        process.take(f"w{n}")
    waiting = explain_stored(scheduler.space, key_of("w0")).to_dict()["waiting"]
    assert waiting["throttles"][0]["closed"] == "backing-off" and "back-off" in waiting["wakesOn"]
    assert (scheduler["w0"]["reason"], summary(scheduler)["backOffSeconds"]) == ("backing-off", 20)
    assert list(passing(scheduler.clock, 30, process).values()) == [20, 21, 22, 23, 24]
    passing(scheduler.clock, 50, process)
    assert all(process.has_room() for _ in range(50))


def test_a_back_off_closes_one_customers_account_or_the_throttle_that_it_names(scheduler, process):
    scheduler.store(distq.throttle("llm", per="customer", rate="9/s"), distq.throttle("n", count=9))
    process.take("a", labels={"customer": "a"})
    assert process.back_off("a", 5) and not process.back_off("a", 5, "other")
    assert [process.has_room(labels={"customer": name}) for name in "ab"] == [False, True]
    assert process.back_off("a", 9, "n")
    assert process.take(wait=False)["obstacle"]["retry_in"] == 9000
    scheduler.remove("Throttle/default/n")
    scheduler.store(distq.throttle("n", count=9))
    assert process.has_room()


def test_pods_and_jobs_wait_out_a_back_off_and_one_on_its_queue_is_taken_back(scheduler, process):
    scheduler.apply(distq.throttle("n", count=9))
    job = scheduler.queue().enqueue("os.getpid")
    process.take("a")
    process.back_off("a", 10, "n")
    scheduler.apply(pod("p"))
    scheduler.advance(9.999)
    assert (job.get_status(), scheduler["p"]["reason"]) == ("created", "backing-off")
    scheduler.advance(0.001)
    assert (job.get_status(), scheduler["p"]["state"]) == ("queued", "scheduled")


def test_pods_spend_their_requests(scheduler):
    scheduler.apply(
        distq.throttle("llm", rates={"cpu": "5/m"}), *(pod(f"p{n}", 2) for n in range(3))
    )
    scheduler.apply(pod("huge", 6))
    assert "has admitted 4 of its 5 cpu/m" in scheduler["p2"]["message"]
    assert "allows a rate of 5 cpu/m, so it can never fit" in scheduler["huge"]["message"]
    scheduler.advance(60)
    assert scheduler.named("scheduled") == {"p0", "p1", "p2"}


def test_a_pool_need_not_list_what_only_a_rate_counts(scheduler):
    pools = [distq.pool(name, capacity={"cpu": 1}) for name in "pq"]
    scheduler.apply(*pools, distq.throttle("llm", rates={"tokens": "10/m"}))
    direct = scheduler.queue().enqueue("os.getpid", meta={"distq": {"requests": {"tokens": 4}}})
    chosen, held = (scheduler.submit(requests={"tokens": 4}) for _ in range(2))
    scheduler.settle()
    assert [job.get_status() for job in (direct, chosen, held)] == ["queued", "queued", "created"]
    with pytest.raises(distq.InputError, match="can never fit"):
        scheduler.submit(requests={"tokens": 11})


SHARED = distq.throttle(
    "llm", rates={"tokens": "100/10s"}, share_by="team", shares={"a": 0.7, "b": 0.3}
)


def spend(scheduler, process, seconds, callers):
    """Each team's callers ask again as soon as they are served. Returns what each team got."""
    got, waiting = dict.fromkeys(callers, 0), dict.fromkeys(callers, 0)
    for tick in range(round(seconds * 10)):
        for team, count in callers.items():
            while waiting[team] < count:
                reply = process.take(
                    f"{team}-{len(process.grants)}-{tick}-{waiting[team]}",
                    labels={"team": team},
                    tokens=2,
                )
                got[team] += 2 * ("grant" in reply)
                waiting[team] += "grant" not in reply
        for name in passing(scheduler.clock, 0.1, process):
            got[name[0]] += 2
            waiting[name[0]] -= 1
    return got


@pytest.mark.slow_on_fakeredis
def test_a_team_borrows_what_is_idle_and_another_gets_its_share_back(scheduler, process):
    scheduler.store(SHARED)
    assert spend(scheduler, process, 20, {"b": 30})["b"] >= 190
    for name in scheduler.report()["workloads"]:
        process.give_up(name.rpartition("/")[2])
    spend(scheduler, process, 0.1, {"b": 0})
    got = spend(scheduler, process, 30, {"b": 30, "c": 30, "a": 1})
    assert got["a"] >= 0.65 * 300 and got["b"] >= 0.25 * 300 and sum(got.values()) >= 285
    shares = summary(scheduler)["shares"]
    assert {team: each["share"] for team, each in shares.items()} == {"a": 0.7, "b": 0.3, "*": 0}


def test_pods_borrow_at_the_same_pace(scheduler):
    limit = distq.throttle("llm", rate="10/10s", share_by="team", shares={"a": 0.5, "b": 0.2})
    scheduler.apply(limit, *(pod(f"p{n}", labels={"team": "b"}) for n in range(6)))
    assert len(scheduler.named("scheduled")) == 2
    assert "team=b has used its share of the rate" in scheduler["p5"]["message"]
    for seconds, started in ((1.899, 2), (0.001, 3), (1, 4)):
        scheduler.advance(seconds)
        assert len(scheduler.named("scheduled")) == started


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rates": "100/m"}, "rates must be a dict"),
        ({"rates": {"tokens": 100}}, "is not a rate"),
        ({"rates": {"tokens": "200,000/m"}}, "'200' is not a rate"),
        ({"rates": {"tokens": "2T/m"}}, "allows over 1,000,000,000,000"),
        ({"rates": {"to kens": "1/m"}}, "is not a resource name"),
        ({"rates": {"pods": "1/m"}}, "starts go in the rate"),
        ({"rate": ["1/m", "2/60s"]}, "the same resource and interval"),
        ({"rate": "1/m", "shares": {"a": 1}}, "go together"),
        ({"count": 1, "share_by": "team", "shares": {"a": 1}}, "needs one"),
        ({"rate": "1/m", "share_by": "team", "shares": {"a": 70, "b": 30}}, "add up to 1"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(options, cause):
    with pytest.raises(distq.InputError, match=cause):
        distq.throttle("t", **options)

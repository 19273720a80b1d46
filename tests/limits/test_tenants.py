"""A limit for each value of a label, and rates."""

import json

import pytest

import distq
from distq.store.requests import Commit, ReadChanges
from distq.visibility.status import explain_stored
from tests.builders import (
    binding,
    crp,
    gang,
    karmada_cluster,
    member,
    ocm_hub,
    placement,
    pod,
)
from tests.support import dropping_reply, just_before, wait_for

EACH = "Throttle/default/each"


def of(customer):
    return {"labels": {"customer": customer}}


def pods(customer, count, cpu=None):
    return [pod(f"{customer}{n}", cpu, **of(customer)) for n in range(count)]


def mentions(client, text):
    """The stored keys that have it anywhere, apart from the change log and the last replies."""
    readers = {b"hash": client.hgetall, b"zset": lambda key: client.zrange(key, 0, -1)}
    return {
        name
        for key in client.scan_iter()
        if (name := key.decode().rpartition(":")[2]) != "calls"
        if text in repr(readers.get(client.type(key), len)(key))
    }


def test_each_value_has_its_own_limit_and_no_label_means_no_limit(scheduler):
    scheduler.apply(distq.throttle("each", count=2, per="customer"))
    scheduler.apply(*pods("a", 3), *pods("b", 3), *(pod(f"none{n}") for n in range(3)))
    assert scheduler.named("throttled") == {"a2", "b2"}
    assert f"{EACH} for customer=a has 2 of 2 pods in use" in scheduler["a2"]["message"]
    scheduler.delete("Pod/default/b0")
    assert scheduler.named("throttled") == {"a2"}
    scheduler.apply(distq.throttle("each", count=3, per="customer"))
    assert scheduler.named("throttled") == set()


def test_values_stay_apart_whatever_their_text(scheduler):
    values = ["", "a/b", "a%2Fb", "a b", "a", "A", "ключ 🔑", '"]}--\n', "a/"]
    scheduler.apply(distq.throttle("each", count=1, per="customer", rate="9/m", namespace=None))
    scheduler.apply(*(pod(f"{x}{n}", **of(v)) for x in "ab" for n, v in enumerate(values)))
    assert scheduler.named("throttled") == {f"b{n}" for n in range(len(values))}
    assert set(scheduler.report()["throttles"]["ClusterThrottle/each"]["values"]) == set(values)
    scheduler.delete(*(f"Pod/default/a{n}" for n in range(len(values))))
    assert scheduler.named("throttled") == set()


def test_a_customer_that_is_idle_leaves_nothing_behind(scheduler):
    throttle = distq.throttle("each", count=1, per="customer", rate="5/m")
    scheduler.apply(throttle, settings=distq.Settings(fair_by="customer"))
    scheduler.apply(*(pod(f"p{n}", **of("acme")) for n in range(3)))
    for n in range(3):
        scheduler.delete(f"Pod/default/p{n}")
    assert mentions(scheduler.client, "acme") == {"meters", "expiries"}
    scheduler.advance(60)
    assert mentions(scheduler.client, "acme") == set()
    (informer := scheduler.worker._informer).sync()
    assert not informer.snapshot.ledger.meters.accounts


def test_adding_and_removing_per_recounts_what_runs(scheduler):
    scheduler.apply(distq.throttle("each", count=2), *pods("a", 3), *pods("b", 3))
    scheduler.apply(distq.throttle("each", count=2, per="customer"))
    assert scheduler.named("throttled") == {"a2", "b2"}
    scheduler.apply(distq.throttle("each", count=5))
    assert (scheduler.named("throttled"), scheduler.used(EACH)) == ({"b2"}, {"pods": "5"})


KINDS = {
    "pod": lambda name: pod(name, **of("a")),
    "placement": lambda name: placement(name, 1, **of("a")),
    "crp": lambda name: crp(name, 1, **of("a")),
    "binding": lambda name: binding(name, 1, **of("a")),
}


@pytest.mark.parametrize("kind", [*KINDS, "job"])
def test_every_kind_of_workload_is_held_to_them(scheduler, kind):
    throttle = distq.throttle("each", count=1, per="customer", rate="2/m", namespace=None)
    scheduler.apply(throttle, *ocm_hub("x"), member("m"), karmada_cluster("k"), distq.pool("p"))
    jobs = {}
    for name in "xyz":
        if kind == "job":
            jobs[name] = scheduler.submit(job_id=name, **of("a"))
        else:
            scheduler.store(KINDS[kind](name))
    for admitted in ("x", "y"):
        scheduler.advance(1)
        assert scheduler.named("scheduled") == {admitted}
        if kind == "job":
            scheduler.end_jobs(jobs[admitted])  # One that is deleted unstarted spends no rate.
        else:
            scheduler.delete(next(k for k in scheduler.report()["workloads"] if k[-1] == admitted))
    scheduler.advance(1)
    assert scheduler["z"]["reason"] == "rate-limited"
    scheduler.advance(59)
    assert scheduler.named("scheduled") == {"z"}


def test_a_rate_holds_in_any_interval_and_is_never_refunded(scheduler):
    scheduler.apply(distq.throttle("t", rate="3/10s"), *pods("a", 2))
    scheduler.advance(6)
    scheduler.apply(*pods("b", 5))
    scheduler.delete("Pod/default/a0", "Pod/default/a1")
    for seconds, admitted in ((3.999, 1), (0.001, 3), (5.999, 3), (0.001, 4), (4, 5)):
        scheduler.advance(seconds)
        assert scheduler.named("scheduled") == {f"b{n}" for n in range(admitted)}


def test_waiting_for_a_rate_takes_no_cycle_and_no_slot(scheduler):
    limit = distq.throttle("t", rate="1/h", per="customer")
    scheduler.apply(limit, distq.pool("p", slots=1), settings=distq.Settings(keep_room_after=1))
    first, second = (scheduler.submit(**of("a")) for _ in range(2))
    scheduler.settle()
    scheduler.end_jobs(first)
    scheduler.advance(100)
    other = scheduler.submit(**of("b"))
    scheduler.settle()
    assert (second.get_status(), other.get_status()) == ("created", "queued")
    cycles = scheduler.cycles
    scheduler.advance(100)
    assert scheduler.cycles == cycles


def test_a_gang_counts_as_its_members_and_a_placement_once(scheduler):
    scheduler.apply(distq.throttle("t", rate="4/m"), *ocm_hub("x", "y", "z"), placement("p", 3))
    scheduler.apply(*gang("g", 2), *gang("h", 2), *gang("huge", 5))
    assert scheduler.named("scheduled") == {"p", "g0", "g1"}
    assert "allows a rate of 4/m, so it can never fit" in scheduler["huge0"]["message"]
    scheduler.advance(60)
    assert scheduler.named("scheduled") == {"p", "g0", "g1", "h0", "h1"}


def test_admissions_are_kept_for_a_gang_that_has_waited_long(scheduler):
    settings = distq.Settings(keep_room_after=10)
    scheduler.apply(distq.throttle("t", rate="3/9s"), pod("first"), settings=settings)
    scheduler.apply(*gang("g", 3))
    for n in range(7):
        scheduler.advance(3)
        scheduler.apply(pod(f"trickle{n}"))
    assert "g0" in scheduler.named("scheduled")


@pytest.mark.parametrize("foreseen", [True, False])
def test_the_waiter_gets_the_next_admission_though_the_leader_is_late(scheduler, foreseen):
    scheduler.apply(distq.throttle("t", rate="1/m", per="customer"), *pods("a", 2))
    scheduler.store(pod("newcomer", **of("a")))
    scheduler.clock.advance(59 + foreseen)
    with just_before(scheduler.client, ReadChanges, lambda: scheduler.clock.advance(1)):
        scheduler.worker.step()
    scheduler.worker.step()
    assert scheduler.named("scheduled") == {"a0", "a1"}


def test_rivals_and_lost_replies_spend_each_admission_once(scheduler):
    scheduler.apply(distq.throttle("t", rate="3/m"))
    scheduler.store(*pods("a", 6))
    with just_before(scheduler.client, Commit, scheduler.new_worker(batch=2).step):
        scheduler.new_worker(batch=2).step()
    scheduler.advance(60)
    assert len(scheduler.named("scheduled")) == 6
    scheduler.clock.advance(60)
    scheduler.store(*pods("b", 2))
    with dropping_reply(scheduler.client, Commit):
        scheduler.settle()
    assert scheduler.report()["throttles"]["Throttle/default/t"]["rate"]["admitted"] == 2


def test_an_edited_rate_applies_at_once(scheduler):
    scheduler.apply(distq.throttle("t", rate="1/h", per="customer"), *pods("a", 5))
    scheduler.apply(distq.throttle("t", rate="2/m", per="customer"))
    assert len(scheduler.named("scheduled")) == 2
    scheduler.advance(60)
    assert len(scheduler.named("scheduled")) == 4
    scheduler.apply(distq.throttle("t", count=9, per="customer"))
    assert len(scheduler.named("scheduled")) == 5


def test_explain_names_the_customer_the_time_and_the_turn(scheduler):
    limits = distq.throttle("each", rate="1/m", per="customer"), distq.throttle("all", count=2)
    scheduler.apply(*limits, settings=distq.Settings(fair_by="customer"))
    scheduler.apply(*pods("a", 2), *pods("b", 1), *pods("c", 3), *pods("d", 1))
    scheduler.advance(20)
    waiting = explain_stored(scheduler.space, "Pod/a1").to_dict()["waiting"]
    wanted = {"throttle": EACH, "per": "customer", "value": "a", "rate": "1/m", "nextInSeconds": 40}
    assert wanted.items() <= waiting["throttles"][1].items()
    assert "next has room at 2026-01-01T00:01:00Z" in scheduler["a1"]["message"]
    assert explain_stored(scheduler.space, "Pod/d0").to_dict()["waiting"]["line"] == {
        "name": "Throttle/default/all",
        "place": 2,
        "length": 5,
        "tenant": "d",
        "turns": ["c", "d"],
    }


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rate": "100"}, "'100' is not a rate"),
        ({"rate": "1.5/s"}, "is not a rate"),
        ({"rate": "-1/s"}, "is not a rate"),
        ({"rate": "5/fortnight"}, "is not a rate"),
        ({"rate": ""}, "is not a rate"),
        ({"rate": 100}, "distq/rate"),
        ({"rate": "5/0s"}, "from 1 second"),
        ({"rate": "2000000000000/d"}, "use a shorter interval"),
        ({"per": "no spaces"}, "is not the key of a label"),
        ({"per": ["a", "b"]}, "distq/per"),
        ({"windows": [{"count": 1, "days": "Mon-Fry"}]}, "'Fry' is not a weekday"),
        ({"windows": [{"count": 1, "from": "25:00"}]}, "'25:00' is not a time of day"),
        ({"windows": [{"count": 1, "to": "6pm"}]}, "is not a time of day"),
        ({"windows": [{"count": 1, "to": 1320}]}, r"\[0\].to"),
        ({"windows": [{"count": 1, "timeZone": "Europe/Atlantis"}]}, "is not a time zone"),
        ({"windows": [{"count": 1, "timeZone": "../etc"}]}, "is not a time zone"),
        ({"windows": [{"count": 1, "timezone": "UTC"}]}, "unknown field timezone"),
        ({"windows": [{"from": "22:00"}]}, "needs requests, a count or a rate"),
        ({"windows": [{"requests": {"cpu": "lots"}}]}, "is not a quantity"),
        ({"windows": {"count": 1}}, "Expected array"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(options, cause):
    with pytest.raises(distq.InputError, match=cause):
        distq.throttle("t", **options)


def test_the_commands_show_customers_rates_windows_and_turns(cli, url, real, spawn):
    window = {"timeZone": "Asia/Tokyo", "count": 1}
    each = distq.throttle("each", count=5, per="customer", rate="1/h", windows=[window])
    objects = [each, distq.throttle("all", count=1), *pods("a", 2), *pods("c", 1)]
    cli("apply", "-", "--fair-by", "customer", "--redis", url, input=json.dumps(objects))
    spawn("-m", "distq", "worker", "--redis", url)
    cli("wait", "--redis", url)
    status, why = (cli(*c, "--redis", url).stdout for c in (["status"], ["explain", "Pod/a1"]))
    assert (
        "pods 1, rate 1/h for each customer; in the window Mon-Sun 00:00-24:00 Asia/Tokyo" in status
    )
    assert "pods 1/1, rate 1 of 1/h (next in " in status
    assert "Next in turn: c (2 waiting)" in status
    assert f"Blocked by {EACH} for customer=a on pods" in why
    top = wait_for(
        lambda: (
            "Next in turn: c" in (text := cli("top", "--interval=0.1", "--redis", url).stdout)
            and text
        )
    )
    assert f"{EACH} for customer=a" in top and "rate 1 of 1/h" in top

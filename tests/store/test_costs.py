"""A write, a policy or a quiet hour costs in proportion to what it affects."""

import random
import time
from unittest import mock

import pytest
from rq.job import Job

import distq
from distq.cache.snapshot import Snapshot
from distq.scheduler import requeuer
from distq.store import codec
from distq.store.requests import Commit, Recount
from tests.builders import namespace, pod, priority_class, throttle
from tests.support import SteppedScheduler, calls, just_before

P = "distq:{partition:default}:"


def spy(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


SELECTORS = {
    "a label": lambda n: throttle(f"t{n}", match={"app": "x", "customer": f"c{n}"}, pods=1),
    "a list": lambda n: distq.throttle(f"t{n}", selector=f"customer in (c{n}, d{n})", count=1),
    "a key": lambda n: throttle(f"t{n}", match={f"c{n}": "y"}, pods=1),
    "a namespace's label": lambda n: throttle(f"t{n}", namespaces={"team": f"c{n}"}, pods=1),
}


@pytest.mark.parametrize("by", SELECTORS)
def test_a_write_reads_only_the_throttles_that_may_select_it(scheduler, by):
    scheduler.apply(namespace("default", team="c7"), *map(SELECTORS[by], range(40)))
    running = pod("p", labels={"app": "x", "customer": "c7", "c7": "y"}, nodeName="n")
    with spy(codec, "decode_resource") as decoded:
        scheduler.store(running)
    assert decoded.call_count <= 3  # The first throttle may be filed under the label that all need.
    assert [key[-2:] for key, t in scheduler.report()["throttles"].items() if t["used"]] == ["t7"]


def random_selector(chance):
    def requirement(key):
        operator = chance.choice(
            ["In", "In", "NotIn", "Exists", "DoesNotExist", "Bad"][: chance.choice([5] * 9 + [6])]
        )
        values = chance.sample("xyz", chance.randint(1, 2)) if "In" in operator else []
        return {"key": key, "operator": operator, "values": values}

    labels = {key: chance.choice("xyz") for key in chance.sample("abc", chance.randint(0, 1))}
    return {
        "matchLabels": labels,
        "matchExpressions": [*map(requirement, chance.sample("abc", chance.randint(0, 2)))],
    }


@pytest.mark.parametrize("seed", range(4))
def test_the_indexes_miss_nothing_that_a_plain_comparison_finds(real, clock, seed):
    scheduler, chance = SteppedScheduler(real, clock), random.Random(seed)

    def labels():
        return {key: chance.choice("xyz") for key in chance.sample("abc", chance.randint(0, 3))}

    def selects(policy, workload, snapshot):
        spaces = snapshot.resources.get(f"Namespace/{workload.namespace}")
        return any(
            (
                policy.namespace == workload.namespace
                if policy.namespaced
                else not term.namespace_selector.problem()
                and term.namespace_selector.matches(spaces.labels if spaces else {})
            )
            and not term.pod_selector.problem()
            and term.pod_selector.matches(workload.labels)
            for term in policy.spec.selector.selector_terms
        )

    for n in range(60):
        space, policy = (
            chance.choice(["default", "other"]),
            throttle(f"t{n % 9}", namespaces=chance.choice([None, {}])),
        )
        terms = [
            {"podSelector": random_selector(chance), "namespaceSelector": random_selector(chance)}
            for _ in range(2)
        ]
        policy["spec"]["selector"]["selectorTerms"] = terms
        running = pod(f"p{n % 20}", namespace=space, labels=labels(), nodeName="n")
        for _ in range(chance.randint(1, 3)):
            scheduler.store(*chance.sample([policy, running, namespace(space, **labels())], 2))
        scheduler.settle()
        (informer := scheduler.worker._informer).sync()
        snapshot = informer.snapshot
        for key, workload in snapshot.workloads.items():
            wanted = {
                k for k, t in snapshot.throttles.by_key.items() if selects(t, workload, snapshot)
            }
            assert snapshot.ledger.held(key).keys() == wanted
    assert scheduler.violations() == []


@pytest.mark.parametrize(
    ("policy", "affected"),
    [
        (throttle("new", match={"nobody": "y"}, pods=1), 0),
        (distq.throttle("new", per="nobody", count=1, namespace=None), 0),
        (namespace("empty", a="y"), 0),
        (priority_class("unused", 1), 0),
        (throttle("new", match={"n": "3"}, pods=1), 1),
    ],
)
def test_a_policy_costs_only_what_it_selects(scheduler, policy, affected):
    scheduler.apply(throttle(pods=2), *(pod(f"p{n}", labels={"n": str(n)}) for n in range(20)))
    scheduler.worker._informer.sync()
    scheduler.store(policy)
    with spy(Snapshot, "charges") as counted, spy(requeuer, "watched") as watched:
        scheduler.settle()
    recounted = [key for (_, key), _ in counted.call_args_list if key.startswith("Pod/")]
    assert (len(recounted), watched.call_count) == (affected, affected)


def test_a_recount_that_is_cut_short_again_and_again_still_ends(scheduler):
    scheduler.apply(*(pod(f"p{n}") for n in range(600)))
    scheduler.store(throttle(pods=600), pod("late"))
    with just_before(scheduler.client, Recount, lambda: scheduler.store(namespace("n", a="b"))):
        scheduler.settle()
    assert (scheduler.used(), scheduler.named("throttled")) == ({"pods": "600"}, {"late"})


def test_a_large_backlog_is_looked_at_slowly(real, clock):
    scheduler = SteppedScheduler(real, clock)
    scheduler.apply(
        distq.pool("p", slots=0), distq.throttle("t", count=0), distq.pool("q", slots=1)
    )
    scheduler.submit_many([{}] * 2000)
    scheduler.settle()
    before = calls(real, "hmget")
    for _ in range(20):
        scheduler.advance(0.5)
    assert 0 < calls(real, "hmget") - before <= 20 * 25  # A page has about 20, read one by one.
    scheduler.advance(291)
    assert scheduler.worker.results["waiting"] <= 2000 + 400


def test_a_held_job_that_rq_cancels_is_noticed_at_once_however_many_there_are(real, monkeypatch):
    scheduler = SteppedScheduler(real, distq.ManualClock(time.time()))
    scheduler.apply(distq.throttle("t", count=0), distq.pool("p"))
    jobs = scheduler.submit_many([{}] * 1500)
    scheduler.settle()
    monkeypatch.setattr("rq.registry.current_timestamp", lambda: int(scheduler.clock.now()))
    for job in jobs[-600:]:  # More than are read at once.
        Job.fetch(job.id, real).cancel()
    for _ in range(8):
        scheduler.advance(0.5)
    assert len(scheduler.report()["workloads"]) == 900


def dying_while_serving(scheduler):
    def die():
        raise KeyboardInterrupt

    scheduler.apply(*(throttle(name, match={name: "y"}, pods=1) for name in "ab"))
    scheduler.apply(*(pod(f"{name}{n}", labels={name: "y"}) for name in "ab" for n in range(3)))
    scheduler.remove("Pod/default/a0")
    with just_before(scheduler.client, Commit, die), pytest.raises(KeyboardInterrupt):
        scheduler.new_worker(lease=600).step()


def test_other_wait_queues_are_served_while_the_holder_of_one_is_dead(scheduler):
    dying_while_serving(scheduler)
    scheduler.advance(0.1)
    for n in range(2):
        scheduler.delete(f"Pod/default/b{n}")
        assert scheduler.named("scheduled") == {f"b{n + 1}"}


def test_and_that_one_is_served_within_seconds_whatever_the_lease(scheduler):
    dying_while_serving(scheduler)
    scheduler.advance(3)
    assert scheduler.named("scheduled") == {"a1", "b0"}

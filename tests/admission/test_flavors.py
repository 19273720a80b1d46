"""Which flavor work gets, as room comes and goes."""

import os
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import distq
from benchmarks.measure import empty
from distq.admission import serving
from distq.store.informer import Informer
from tests.builders import KUEUE, flavored_queue, in_share, kueue, pod
from tests.support import SteppedScheduler

FLAVORS = [kueue("ResourceFlavor", name, nodeLabels={"kind": name}) for name in "xyz"]


def queue(name="a", **spec):
    sizes = {flavor: spec.pop(flavor) for flavor in "xyz" if flavor in spec}
    return flavored_queue(name, {flavor: {"cpu": n} for flavor, n in sizes.items()}, **spec)


def asking(name, cpu=1, only=None, **spec):
    return pod(name, cpu, nodeSelector=only and {"kind": only}, **in_share(name[0]), **spec)


def flavors(scheduler):
    """What each admitted workload is charged, by its name."""
    scheduler.settle()
    (informer := Informer(scheduler.space)).sync()
    allocations = informer.snapshot.ledger.allocations
    return {
        key.rpartition("/")[2]: name.partition("@")[2]
        for key, each in allocations.items()
        for amounts in each.held.values()
        for name in amounts
        if name.startswith(("cpu@", "gpu@")) and not name.endswith("!")
    }


def test_a_waiter_takes_whichever_flavor_is_freed(scheduler):
    scheduler.apply(*FLAVORS, *queue(x=1, y=1), *map(asking, ["a0", "a1", "a2", "a3"]))
    assert flavors(scheduler) == {"a0": "x", "a1": "y"}
    assert "of the flavor x" in scheduler["a2"]["message"]
    scheduler.delete("Pod/default/a1")
    assert flavors(scheduler) == {"a0": "x", "a2": "y"}
    scheduler.delete("Pod/default/a0")
    assert flavors(scheduler) == {"a3": "x", "a2": "y"}
    shown = scheduler.report()["shares"]["ClusterQueue/a"]
    assert (shown["used"], shown["flavors"]["y"]["used"]) == ({"cpu": "2"}, {"cpu": "1"})


def test_a_hand_over_tries_no_waiter_that_the_freed_flavor_does_not_suit(scheduler, monkeypatch):
    picky = [asking(f"a{n}", only="x") for n in range(30)]
    scheduler.apply(*FLAVORS, *queue(x=1, y=1), *picky, asking("any1"), asking("any2"))
    tried, original = [], serving._try
    monkeypatch.setattr(serving, "_try", lambda *args: tried.append(args[1]) or original(*args))
    scheduler.delete("Pod/default/any1")
    assert (flavors(scheduler), tried) == ({"a0": "x", "any2": "y"}, ["Pod/default/any2"])


def test_an_edited_flavor_reaches_those_that_wait(scheduler):
    tainted = kueue("ResourceFlavor", "y", nodeTaints=[{"key": "spot", "effect": "NoSchedule"}])
    scheduler.apply(FLAVORS[0], tainted, *queue(x=1, y=1), asking("a0"), asking("a1"))
    assert flavors(scheduler) == {"a0": "x"}
    scheduler.apply(FLAVORS[1])
    scheduler.advance(10)
    assert flavors(scheduler) == {"a0": "x", "a1": "y"}


def test_work_that_no_flavor_suits_is_told_so(scheduler):
    scheduler.apply(*FLAVORS, *queue(x=1, y=1), asking("a0", only="z"))
    assert (scheduler["a0"]["state"], scheduler["a0"]["reason"]) == ("misconfigured", "NoFlavor")


def test_what_runs_keeps_its_flavor(scheduler):
    plain = [kueue("ResourceFlavor", name) for name in "xyz"]
    scheduler.apply(*plain, *queue(y=1), asking("a0"))
    scheduler.apply(*queue(x=1, y=1, z=1), asking("a1"), asking("a2"))
    scheduler.apply(*(asking(f"a{n}", nodeName="n") for n in range(3)))
    scheduler.advance(10)
    assert flavors(scheduler) == {"a0": "y", "a1": "x", "a2": "z"}


def test_a_pod_groups_like_members_get_the_same_flavor(scheduler):
    group = in_share("a", **{f"{KUEUE}/pod-group-name": "g"})
    size = {f"{KUEUE}/pod-group-total-count": "2"}
    members = [pod(f"m{n}", 1, **group, annotations=size) for n in range(2)]
    scheduler.apply(*FLAVORS, *queue(x=1, y=2), asking("a0", only="y"))
    scheduler.apply(*members)
    assert flavors(scheduler) == {"a0": "y"}
    scheduler.delete("Pod/default/a0")
    assert flavors(scheduler) == {"m0": "y", "m1": "y"}


@pytest.mark.parametrize(("rule", "flavor"), [("TryNextFlavor", "y"), ("MayStopSearch", "x")])
def test_a_queue_may_prefer_to_preempt_in_its_first_flavor(scheduler, rule, flavor):
    own = queue(x=1, y=1, within="LowerPriority", flavorFungibility={"whenCanPreempt": rule})
    scheduler.apply(*FLAVORS, *own, asking("a0"))
    scheduler.apply(asking("a1", priority=5))
    assert (scheduler["a0"]["reason"] == "Preempted") == (flavor == "x")
    scheduler.delete("Pod/default/a0")
    assert flavors(scheduler) == {"a1": flavor}


def test_a_preemptor_leaves_what_is_kept_for_another_in_an_earlier_flavor(scheduler):
    own = queue(x=2, y=1, within="LowerPriority")
    scheduler.apply(*FLAVORS, *own, *map(asking, ["a0", "a1", "a2"]))
    assert flavors(scheduler) == {"a0": "x", "a1": "x", "a2": "y"}
    scheduler.apply(asking("a-large", 2, priority=5))
    scheduler.apply(asking("a-small", priority=5))
    scheduler.delete("Pod/default/a0")
    scheduler.delete("Pod/default/a2")
    assert flavors(scheduler) == {"a1": "x", "a-small": "y"}
    scheduler.delete("Pod/default/a1")
    assert flavors(scheduler) == {"a-large": "x", "a-small": "y"}


def test_room_that_is_kept_in_one_flavor_leaves_the_other_open(scheduler):
    scheduler.apply(*FLAVORS, *queue(x=2, y=1), asking("a0"))
    scheduler.apply(asking("a-large", 2))
    scheduler.advance(distq.Settings().keep_room_after + 1)
    scheduler.apply(asking("a1"), asking("a2"))
    assert flavors(scheduler) == {"a0": "x", "a1": "y"}


def test_a_queue_that_lacks_a_flavor_lends_none_of_its_others(scheduler):
    scheduler.apply(FLAVORS[0], *queue(x=0), *queue("b", x=2, y=1), asking("a0"))
    assert flavors(scheduler) == {}
    scheduler.apply(FLAVORS[1])
    assert flavors(scheduler) == {"a0": "x"}
    scheduler.delete("ResourceFlavor/y")
    scheduler.apply(asking("a1"))
    assert flavors(scheduler) == {"a0": "x"}


def test_one_groups_flavor_does_not_weigh_on_the_trials_of_the_next():
    def two_groups(name, cpu, memory, **spec):
        sizes = {flavor: {"memory": n} for flavor, n in zip("xy", memory, strict=True)}
        own, local = flavored_queue(name, sizes, **spec)
        first = flavored_queue(name, {"z": {"cpu": cpu}})[0]["spec"]["resourceGroups"]
        own["spec"]["resourceGroups"][:0] = first
        return own, local

    def running(name, flavor):
        return asking(name, only=flavor, requests={"memory": 1}, nodeName="n")

    # In x its share would be below b's, but for the cpu that it borrows.
    objects = [
        *FLAVORS,
        *two_groups("a", 0, (0, 0), reclaim="Any", within="LowerPriority"),
        *two_groups("b", 1, (0, 0)),
        *two_groups("c", 0, (4, 1)),
        *(running(f"b{n}", "x") for n in range(4)),
        running("a0", "y"),
        asking("a1", requests={"cpu": 1, "memory": 1}, priority=5),
    ]
    explained = distq.explain(objects, "Pod/default/a1", settings=distq.Settings(fair_sharing=True))
    assert explained.to_dict()["sharing"]["flavors"] == {"cpu": "z", "memory": "x"}


def gpus(*pools):
    return [
        *(distq.pool(name, labels={"gpu": name}, capacity={"gpu": 8}) for name in pools),
        *(distq.flavor(name, pools={"gpu": name}) for name in ("a100", "h100")),
        distq.share("a", flavors={"a100": {"gpu": 2}, "h100": {"gpu": 2}}),
    ]


def pools_of(scheduler, *names):
    scheduler.settle()
    return [scheduler[name]["clusters"] for name in names]


def test_jobs_go_to_the_pools_of_their_flavors_in_order(scheduler):
    scheduler.apply(*gpus("h100", "a100"))
    for name in "pqr":
        scheduler.submit(job_id=name, share="a", requests={"gpu": 2})
    assert pools_of(scheduler, *"pqr") == [["a100"], ["h100"], []]
    scheduler.delete("Job/default/q")
    assert pools_of(scheduler, "r") == [["h100"]]


def test_a_gang_of_jobs_goes_to_one_flavor(scheduler):
    scheduler.apply(*gpus("h100", "a100"))
    scheduler.submit(job_id="p", share="a", requests={"gpu": 1})
    for name in "qr":
        scheduler.submit(job_id=name, share="a", requests={"gpu": 1}, gang=distq.Gang("g", 2))
    assert pools_of(scheduler, *"pqr") == [["a100"], ["h100"], ["h100"]]


def test_a_flavor_with_no_pool_is_passed_over(scheduler):
    scheduler.apply(*gpus("h100"))
    scheduler.submit(job_id="p", share="a", requests={"gpu": 1})
    assert pools_of(scheduler, "p") == [["h100"]]


def test_a_resource_that_has_flavors_is_not_free_to_a_share_that_names_none(scheduler):
    scheduler.apply(*gpus("a100"), distq.share("b", guaranteed={"cpu": 1}))
    scheduler.submit(job_id="p", share="b", requests={"gpu": 1})
    assert (pools_of(scheduler, "p"), scheduler["p"]["reason"]) == ([[]], "ExceedsQuota")


def test_a_resource_cannot_be_both_plain_and_flavored():
    with pytest.raises(distq.InputError, match="gpu has flavors"):
        distq.share("a", guaranteed={"gpu": 1}, flavors={"a100": {"gpu": 1}})


quotas = st.fixed_dictionaries({"cpu": st.integers(0, 4), "memory": st.integers(0, 4)})
asks = st.tuples(
    st.sampled_from("ab"), st.integers(1, 3), st.integers(0, 3), st.sampled_from([None, *"xy"])
)


@settings(max_examples=int(os.environ.get("DISTQ_EXAMPLES", 20)))
@given(
    st.lists(quotas, min_size=4, max_size=4),
    st.lists(st.tuples(st.lists(asks, max_size=4), st.integers(0, 99)), min_size=3, max_size=8),
)
def test_no_flavor_is_overfull_and_nobody_waits_that_one_could_take(real, clock, sizes, steps):
    empty(real)
    scheduler, asked = SteppedScheduler(real, clock), {}
    of_a, of_b = (dict(zip("xy", half, strict=True)) for half in (sizes[:2], sizes[2:]))
    queues = [*flavored_queue("a", of_a), *flavored_queue("b", of_b)]
    scheduler.apply(*FLAVORS, *queues, settings=distq.Settings(keep_room_after=10**6))
    for step, (arriving, ending) in enumerate(steps):
        for n, (share, cpu, memory, only) in enumerate(arriving):
            asked[name := f"{share}{step}-{n}"] = {"cpu": cpu, "memory": memory}, only
            scheduler.store(asking(name, only=only, requests=asked[name][0]))
        if asked:
            del asked[name := sorted(asked)[ending % len(asked)]]
            scheduler.remove(f"Pod/default/{name}")
        got, free = flavors(scheduler), {f: Counter(of_a[f]) + Counter(of_b[f]) for f in "xy"}
        for name, flavor in got.items():
            free[flavor].subtract(asked[name][0])
            assert asked[name][1] in (None, flavor)
        assert all(left >= 0 for each in free.values() for left in each.values())
        for name in asked.keys() - got.keys():
            requests, only = asked[name]
            assert not any(Counter(requests) <= free[flavor] for flavor in only or "xy"), name
    assert scheduler.violations() == []

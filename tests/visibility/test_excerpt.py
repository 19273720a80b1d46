"""What is read for one key gives the answers that the whole partition gives."""

import pytest

import distq
from distq.store import excerpt
from distq.store.excerpt import Excerpt
from distq.visibility.listing import list_objects
from distq.visibility.status import explain_stored
from tests import builders as b
from tests.support import ROOT, SteppedScheduler

APART = {"workloadAffinityGroups": {"antiAffinityGroup": "app=db"}}


def examples(scheduler):
    scheduler.apply(*distq.load(ROOT / "examples"))


def balanced_placements(scheduler):
    hub = [*b.ocm_hub("x", "y", "z"), b.placement_decision("gone", "x", "y")]
    scheduler.apply(*hub, *(b.placement(f"p{n}", 1) for n in range(4)))


def bindings_that_keep_apart(scheduler):
    bindings = (b.binding(name, 1, **APART) for name in "abc")
    settings = distq.Settings(karmada_features=["WorkloadAffinity"])
    scheduler.apply(*map(b.karmada_cluster, "xy"), *bindings, settings=settings)


def room_that_is_kept(scheduler):
    scheduler.apply(
        b.throttle(cpu=4), b.pod("holder", 3), b.pod("large", 4), *b.gang("g", 2, cpu=2)
    )
    scheduler.advance(301)
    scheduler.apply(b.pod("small", 1))


def jobs_that_take_turns(scheduler):
    limits = distq.pool("p", slots=2), distq.throttle("each", per="customer", count=1, rate="9/m")
    scheduler.apply(*limits, settings=distq.Settings(fair_by="customer"))
    for name in ("a1", "a2", "a3", "b1", "b2", "c1"):
        scheduler.submit(job_id=name, labels={"customer": name[0]})
    scheduler.submit(job_id="member", gang=distq.Gang("pair", 2))
    scheduler.settle()


def a_preemption(scheduler):
    scheduler.apply(*(distq.share(name, guaranteed={"cpu": 1}) for name in "ab"))
    for name in ("a0", "a1", "a2", "b0", "b1"):
        scheduler.apply(b.pod(name, 1, **b.in_share(name[0])))


@pytest.mark.parametrize(
    "arrange",
    [
        examples,
        balanced_placements,
        bindings_that_keep_apart,
        room_that_is_kept,
        jobs_that_take_turns,
        a_preemption,
    ],
)
def test_it_explains_and_gets_as_the_whole_partition_does(scheduler, arrange):
    arrange(scheduler)
    for key, reported in scheduler.report()["workloads"].items():
        assert explain_stored(scheduler.space, key).to_dict() == scheduler.explain(key)
        kind, *namespace, name = key.split("/")
        for where in ("".join(namespace), None):
            (listed,) = list_objects(scheduler.space, kind, name, where, None)
            assert listed.fields == reported


def test_it_reads_only_the_front_of_a_long_line(real, clock, monkeypatch):
    monkeypatch.setattr(excerpt, "FRONT_OF_LINE", 5)
    scheduler = SteppedScheduler(real, clock)
    scheduler.apply(b.throttle(pods=30), *(b.pod(f"p{n}") for n in range(100)))
    key = "Pod/default/p90"
    (some := Excerpt(scheduler.space)).add_workload(key, for_cycle=True)
    assert len(some.snapshot.workloads) == 6
    assert explain_stored(scheduler.space, key).to_dict() == scheduler.explain(key)
    assert scheduler.explain(key)["waiting"]["line"]["place"] == 61

    scheduler.apply(settings=distq.Settings(fair_by="customer"))
    assert explain_stored(scheduler.space, key).to_dict()["waiting"]["line"]["ignoresTurns"]


def test_usage_that_no_worker_has_counted_yet_is_counted(scheduler):
    scheduler.store(b.pod("runs", nodeName="n"), b.pod("new"))
    scheduler.store(b.throttle(pods=1))
    assert explain_stored(scheduler.space, "Pod/new").to_dict()["state"] == "throttled"
    scheduler.settle()


def test_a_name_is_no_pattern(scheduler):
    scheduler.apply(b.pod("a"))
    with pytest.raises(distq.NotFound):
        list_objects(scheduler.space, "pod", "*", None, None)

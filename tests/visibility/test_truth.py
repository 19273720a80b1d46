"""What the dashboard and `distq explain` state is so."""

from datetime import timedelta

import pytest

import distq
from distq.cli.output import explanation_text
from distq.cli.top import _view as top_view
from distq.queue.admin import Admin
from distq.store import excerpt
from distq.visibility.overview import read_activity
from distq.visibility.query import Query
from distq.visibility.status import explain_stored
from distq.visibility.view import NameQuery, View
from tests import builders as b
from tests.support import SteppedScheduler
from tests.web import scenes


def line_of(scheduler, key):
    return explain_stored(scheduler.space, key).to_dict()["waiting"]["line"]


def said(scheduler, key):
    return "\n".join(explanation_text(explain_stored(scheduler.space, key).to_dict()))


def problems(view, *queues):
    return {each.id: each for each in view.overview(queues).problems}


def test_a_line_has_only_those_that_could_use_the_same_pool(scheduler, monkeypatch):
    scenes.two_pools(scheduler, waiting=3)
    assert line_of(scheduler, "b1") == {"name": "Pool/b", "place": 1, "length": 1}
    scheduler.submit(job_id="either")
    scheduler.submit(job_id="member", pool_selector="is=a", gang=distq.Gang("g", 1))
    scheduler.settle()
    assert line_of(scheduler, "b1") == {"name": "Pool/b", "place": 1, "length": 2}
    assert line_of(scheduler, "member") == {"name": "Pool/a", "place": 5, "length": 5}
    assert line_of(scheduler, "either")["name"] == "any of Pool/a, Pool/b"
    rows = View(scheduler.space).clusters(NameQuery()).items
    assert {row.name: row.waiting for row in rows} == {"a": 5, "b": 2}

    monkeypatch.setattr(excerpt, "FRONT_OF_LINE", 2)
    assert "counts all who wait for any Pool" in said(scheduler, "b1")


def test_a_line_leaves_out_those_that_the_pool_is_too_small_for_or_a_limit_holds(scheduler):
    pools = distq.pool("c", slots=1, capacity={"cpu": 1}), distq.pool("g", capacity={"gpu": 1})
    each = distq.throttle("each", per="customer", count=1)
    scheduler.apply(*pools, each, settings=distq.Settings(fair_by="customer"))
    for name, resource in {"g0": "gpu", "h0": "gpu", "a0": "cpu", "a1": "cpu", "z0": "cpu"}.items():
        scheduler.submit(job_id=name, requests={resource: 1}, labels={"customer": name[0]})
    expected = {"name": "Pool/c", "place": 1, "length": 1, "tenant": "z", "turns": ["z"]}
    assert line_of(scheduler, "z0") == expected


def test_a_placement_stands_in_line_for_its_own_clusters(scheduler):
    clusters = (b.managed_cluster(name, cpu=1, labels={"is": name}) for name in "xy")
    scheduler.apply(*b.ocm_hub(*clusters))
    for name in ("x0", "x1", "x2", "y0", "y1"):
        asks = {"distq/requests": "cpu=1"}
        scheduler.apply(b.placement(name, 1, match={"is": name[0]}, annotations=asks))
    expected = {"name": "ManagedCluster/y", "place": 1, "length": 1}
    assert line_of(scheduler, "Placement/y1") == expected


def test_the_causes_add_up_and_follow_a_change_of_limit_and_a_pause(scheduler):
    view = View(scheduler.space)
    scheduler.apply(b.throttle(cpu=2), b.pod("a", 2), b.pod("b", 2), *b.gang("g", 1, 2))
    scheduler.apply(b.pod("odd", priorityClassName="missing"), distq.pool("p", slots=1))
    for options in ({}, {}, {"pool_selector": "no=pool"}, {"at": timedelta(days=1)}):
        scheduler.submit(**options)
    scheduler.settle()
    others = {"gang": 1, "unmatched": 1, "misconfigured": 1}
    assert view.overview().causes == {"limit": 1, "room": 1} | others
    assert view.workloads(Query(cause="any")).total == 5
    scheduler.apply(b.throttle(cpu=1))
    assert view.overview().causes == {"never": 1, "room": 1} | others
    assert [
        row.name for row in view.workloads(Query(cause=problems(view)["never"].cause)).items
    ] == ["b"]
    scheduler.store(b.pod("new", namespace="other"))
    assert view.overview().causes["scheduler"] == 1
    Admin(scheduler.space).set_paused(True)
    assert not view.overview().causes.keys() & {"room", "scheduler"}


def test_a_pause_is_the_cause_even_if_the_pool_is_full_too(scheduler):
    scenes.two_pools(scheduler, waiting=0)
    scheduler.start_jobs("b0")
    Admin(scheduler.space).set_paused(True)
    scheduler.store(b.pod("fits"))
    for text in (said(scheduler, "b1"), said(scheduler, "fits")):
        assert "the partition is paused" in text and "when the partition is resumed" in text


def test_top_counts_each_pools_own_waiters(scheduler):
    scenes.two_pools(scheduler, waiting=3)
    seen = read_activity(scheduler.space)
    rows = [line.split() for line in top_view(scheduler.space, seen, seen, 1, 50).splitlines()]
    waiting = {row[0]: row[-1] for row in rows if row and row[0].startswith("Pool/")}
    assert waiting == {"Pool/a": "3", "Pool/b": "1"}


def test_only_a_queue_with_jobs_needs_a_worker(real):
    scheduler = SteppedScheduler(real, None)
    scheduler.apply(distq.pool("p", capacity={"gpu": 1}))
    view = View(scheduler.space)
    with distq.permit(real, requests={"gpu": 1}, pool="p"):
        assert view.clusters(NameQuery()).items[0].workloads == 1
        assert "no-rq-worker" not in problems(view)
    scheduler.queue("my queue").enqueue(len, "")
    found = problems(View(scheduler.space))["no-rq-worker"]
    assert "`rq worker 'my queue'`" in found.advice
    assert view.workloads(Query(account=found.account)).total == 1


def test_a_failure_is_a_problem_for_a_day_and_so_are_a_programs_dead_keys(scheduler):
    scenes.end_jobs(scheduler), scenes.fill_queue(scheduler.client)
    view = View(scheduler.space)
    found = problems(view, scenes.ODD, "gone")
    assert found["failed"].text.startswith("1 job failed in the last 24 hours")
    assert found["dead"].queue == scenes.ODD
    scheduler.clock.advance(86_401)
    assert "failed" not in problems(view)


def test_a_failure_is_no_problem_once_it_is_requeued(real):
    scenes.end_jobs(scheduler := SteppedScheduler(real, None))
    assert "failed" in problems(view := View(scheduler.space))
    distq.requeue(real, "Job/default/bad")
    assert "failed" not in problems(view)


def test_explain_says_how_many_more_hold_the_room(scheduler):
    scheduler.apply(b.throttle(pods=10), *(b.pod(f"p{n:02}") for n in range(11)))
    assert "Pod/default/p02 (1) and 7 more." in said(scheduler, "Pod/p10")


@pytest.mark.parametrize(
    ("system", "opening"),
    [("fleet", "It has 1 of the 2 clusters"), ("karmada", "No cluster can take it. Of 3")],
)
def test_the_label_and_the_taint_are_named(scheduler, system, opening):
    scheduler.apply(*scenes.short_of_clusters(system))
    sentence = View(scheduler.space).details("w").sentence
    assert sentence.startswith(opening)
    for text in (sentence, said(scheduler, "w")):
        assert "2 do not match env=prod" in text
        assert "1 has the untolerated taint repair=disk:NoSchedule" in text


def test_a_bare_name_stands_for_the_one_workload_that_has_it(scheduler):
    scenes.end_jobs(scheduler)
    scheduler.submit(job_id="later", namespace="ml", at=timedelta(days=1))
    scheduler.apply(b.pod("twin"), b.pod("twin", namespace="ml"))
    assert said(scheduler, "later").startswith("Job/ml/later: deferred")
    with pytest.raises(distq.NotFound, match="Job/default/bad has ended"):
        said(scheduler, "bad")
    with pytest.raises(distq.InputError, match="any of Pod/default/twin, Pod/ml/twin"):
        said(scheduler, "twin")
    with pytest.raises(distq.NotFound, match="no job that id"):
        said(scheduler, "tw*")


def test_room_that_no_worker_has_offered_yet_is_not_said_to_be_lacking(scheduler):
    scheduler.apply(distq.pool("a", slots=1), distq.pool("b", slots=1))
    jobs = [scheduler.submit(job_id=f"j{n}") for n in range(3)]
    scheduler.settle()
    scheduler.end_jobs(jobs[0])
    details = View(scheduler.space).details("j2")
    assert "has room for it, but no distq worker" in details.sentence
    assert details.full_clusters == []

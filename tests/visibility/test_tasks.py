"""Jobs that no worker loads are shown and counted like any other work."""

import pytest

import distq
from distq.queue.admin import Admin
from distq.scheduler.limit_metrics import tenant_waits
from distq.scheduler.metrics import Metrics
from distq.scheduler.replica import Config, Replica
from distq.store.repair import repair
from distq.tasks.reading import oldest_held
from distq.visibility.status import explain_stored
from distq.visibility.view import View
from tests.builders import pod
from tests.support import SteppedScheduler

EACH = "Throttle/default/each"


@pytest.fixture
def jobs(scheduler):
    """Two jobs fill the pool. "a" is at its own limit, and "d" has two priorities waiting."""
    each = distq.throttle("each", per="customer", count=1)
    scheduler.apply(distq.pool("p", slots=2), each, settings=distq.Settings(fair_by="customer"))
    jobs = {}
    for name in "a0", "z0", "a1", "a2", "b1", "c:1", "d1", "d2":
        labels, priority = {"customer": name[:-1]}, 5 * (name == "d2")
        jobs[name] = scheduler.submit(
            job_id=name.replace(":", ""), labels=labels, priority=priority
        )
        scheduler.advance(1)
    return jobs


def scrape(scheduler):
    config = Config(
        works=True, leads=False, stall_timeout=20, metrics_address="", metrics_port=None
    )
    metrics = Metrics(names_partitions=False)
    metrics.add(Replica(scheduler.space, config, lambda: None))
    return {(s.name, *s.labels.values()): s.value for f in metrics.collect() for s in f.samples}


def labelled(samples, name):
    return {key[-1]: value for key, value in samples.items() if key[0] == name}


def test_the_metrics_count_held_jobs_beside_other_waiters(scheduler, jobs):
    scheduler.apply(pod("late", labels={"customer": "a"}))
    seen = scrape(scheduler)
    assert (seen["distq_waiters",], seen["distq_longest_wait_seconds",]) == (7, 6)
    waiters = {"a": 3, "b": 1, "c:": 1, "d": 2, "z": 0}
    assert labelled(seen, "distq_throttle_value_waiters") == waiters
    assert (seen["distq_throttle_values", EACH], seen["distq_tenants_waiting",]) == (5, 4)
    assert labelled(seen, "distq_tenant_turn") == {"d": 1, "b": 2, "c:": 3}


def tenant_waits_of(scheduler):
    (informer := scheduler.worker._informer).sync()
    waits = tenant_waits(informer.snapshot, informer.now, oldest_held(scheduler.space))
    return {sample.labels["tenant"]: sample.value for sample in waits.samples}


def test_the_metrics_have_each_tenants_longest_wait_on_either_path(scheduler, jobs):
    scheduler.apply(*(pod(name, labels={"customer": name[0]}) for name in ("a3", "z1")))
    scheduler.advance(10)
    assert tenant_waits_of(scheduler) == {"a": 16, "b": 14, "c:": 13, "d": 12, "z": 10}


def test_a_large_old_backlog_hides_no_other_tenants_wait_and_ten_are_named(real, clock):
    scheduler = SteppedScheduler(real, clock)
    scheduler.apply(distq.pool("p", slots=1), distq.throttle("each", per="customer", count=0))
    for names in ["big"] * 300, ["small"], [f"c{number}" for number in range(200)]:
        scheduler.submit_many([{"labels": {"customer": name}} for name in names])
        scheduler.advance(1)
    waits = tenant_waits_of(scheduler)
    assert (waits.pop("big"), waits.pop("small"), [*waits.values()]) == (3, 2, [1] * 8)


def test_the_metrics_count_admissions_and_their_waits(scheduler, jobs):
    scheduler.end_jobs(jobs["z0"])
    scheduler.tick()
    seen = scrape(scheduler)
    assert (seen["distq_job_wait_seconds_count",], seen["distq_job_wait_seconds_sum",]) == (3, 1)


def test_the_report_and_the_overview_agree_on_the_turns(scheduler, jobs):
    assert scheduler.report()["turns"] == {"next": ["d", "b", "c:"], "tenants": 4}
    assert View(scheduler.space).overview().activity.turns == ["d", "b", "c:"]


def test_top_shows_the_turns_of_held_jobs_with_no_worker(cli, url, real):
    objects = [distq.throttle("each", per="customer", count=1), distq.pool("p", slots=1)]
    distq.apply(real, objects, settings=distq.Settings(fair_by="customer"))
    for customer in "aabc":
        distq.submit(real, "os.getpid", labels={"customer": customer})
    assert "Next in turn: b, c\n" in cli("top", "--interval=0.1", "--redis", url).stdout


@pytest.mark.parametrize("pools", [[], [distq.pool("p", slots=1)]])
def test_a_job_that_only_a_pause_holds_says_so(scheduler, pools):
    view, key = View(scheduler.space), "Job/default/next"
    scheduler.apply(distq.throttle("t", count=1), *pools)
    first, _ = (scheduler.queue().enqueue(len, "", job_id=name) for name in ("first", "next"))
    scheduler.end_jobs(first)
    assert view.overview().states == {"scheduled": 1}
    Admin(scheduler.space).set_paused(True)
    assert view.overview().states == {"pending": 1}
    assert scheduler["next"]["message"] == "the partition is paused"
    explanation = explain_stored(scheduler.space, key).to_dict()
    assert explanation["message"] == "p has room for it, but the partition is paused"
    assert explanation["waiting"]["wakesOn"] == "the partition is resumed"


def test_a_job_that_has_room_but_no_device_says_so(scheduler):
    scheduler.apply(distq.pool("p", devices={"gpu": [0]}))
    scheduler.client.hset(scheduler.space.key("devices"), "p gpu 0", "Job/default/other")
    scheduler.submit(job_id="j", requests={"gpu": 1})
    assert scheduler["j"]["reason"] == "DeliveryFailed"
    scheduler.client.delete(scheduler.space.key("devices"))
    scheduler.advance(1)
    assert scheduler["j"]["reason"] == "Released"


def test_the_audit_passes_while_jobs_are_recounted_for_a_new_throttle(real, clock):
    scheduler = SteppedScheduler(real, clock)
    scheduler.apply(distq.pool("p"))
    scheduler.submit_many([{}] * 300)
    scheduler.store(distq.throttle("t", count=1))
    assert real.hexists(scheduler.space.key("meta"), "recounting")
    assert scheduler.violations() == []
    scheduler.advance(1)
    assert (scheduler.used(), scheduler.violations()) == ({"pods": "300"}, [])


def test_a_repair_leaves_sound_jobs_alone(scheduler, jobs):
    before = scheduler.report()
    assert (repair(scheduler.space), scheduler.report()) == ([], before)


@pytest.mark.parametrize("lost", [["claims"], ["usage"], ["claims", "usage"]])
def test_a_repair_restores_what_jobs_hold_exactly_once(scheduler, jobs, lost):
    before = scheduler.report()
    scheduler.client.delete(*map(scheduler.space.key, lost))
    assert scheduler.violations() and repair(scheduler.space)
    assert scheduler.report() == before
    scheduler.end_jobs(jobs["a0"], jobs["z0"])
    assert scheduler.named("scheduled") == {"d2", "a1"}


def test_a_repair_admits_the_jobs_that_a_drift_held_back(scheduler, jobs):
    scheduler.client.hset(scheduler.space.key("usage"), "Pool/p", '{"used":{"pods":"3000"}}')
    scheduler.end_jobs(jobs["z0"])
    assert scheduler.named("scheduled") == {"a0"}
    assert len(repair(scheduler.space)) == 1
    assert scheduler.named("scheduled") == {"a0", "d2"}


@pytest.mark.parametrize("name", ["runs", "held"])
def test_what_get_prints_of_a_job_can_be_applied_as_it_is_or_edited(cli, url, real, name):
    def run(*arguments, **options):
        return cli(*arguments, "--redis", url, **options).stdout

    distq.apply(real, [distq.pool("p", slots=1)])
    for each in "runs", "held":
        distq.submit(real, "os.getpid", job_id=each, requests={"cpu": 1})
    text = run("get", "job", name, "-o", "yaml")
    for each in text, text.replace("priority: 0", "priority: 3"):
        run("apply", "-", input=each)
        assert (run("get", "job", name, "-o", "yaml"), run("check")) == (each, "No breaches.\n")
    run("delete", f"Job/default/{name}")
    assert run("check") == "No breaches.\n"


@pytest.mark.parametrize("record", ["{", "5", '{"spec":{"priority":"high"},"state":"held"}'])
def test_a_jobs_record_that_does_not_decode_hides_no_other_job(client, clock, record):
    scheduler = SteppedScheduler(client, clock)
    scheduler.apply(distq.pool("p", slots=1))
    scheduler.submit(job_id="runs"), scheduler.submit(job_id="odd")
    client.hset(scheduler.space.key("tasks"), "Job/default/odd", record)
    assert (scheduler.named("scheduled"), scheduler.named("misconfigured")) == ({"runs"}, {"odd"})
    assert {line.partition(":")[0] for line in scheduler.violations()} == {"Job/default/odd"}

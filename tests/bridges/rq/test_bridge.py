"""The bridge, stepped by hand, with RQ's SimpleWorker in this process."""

from unittest import mock

import pytest
from rq import Callback, Queue, Repeat, Retry
from rq.job import Job
from rq.serializers import JSONSerializer

import distq
from distq.bridges.rq.requests import Submit
from distq.manifests.shorthand import encode_selector
from distq.store.backlog import read_backlog
from distq.store.requests import Commit
from distq.visibility.status import explain_stored
from tests.bridges.rq import jobs
from tests.bridges.rq.stepping import DUPLICATE, doubt_is_over, queued, take, work
from tests.support import dropping_reply, intercepting, just_before

GPU = "nvidia.com/gpu"


def test_a_job_is_held_released_run_and_forgotten(one_slot):
    scheduler = one_slot
    before = set(scheduler.client.scan_iter("distq:*"))
    first, second = (
        scheduler.submit(jobs.nothing, 1, meta={"mine": 1}),
        scheduler.submit(gang=distq.Gang("g", 1)),
    )
    assert (isinstance(first, Job), first.get_status()) == (True, "queued")
    assert (queued(scheduler), second.get_status()) == ([first.id], "created")
    assert scheduler[second.id]["message"].endswith("no Pool has room for it")
    work(scheduler)
    assert (first.return_value(), first.get_meta(), queued(scheduler)) == (
        [1],
        {"mine": 1},
        [second.id],
    )
    work(scheduler)
    scheduler.advance(1)
    stays = {
        scheduler.space.key(name)
        for name in (
            "moves",
            "origins",
            "history",
            "history_index",
            "totals",
            "recent",
            "throughput",
            "task_totals",
            "startable",
        )
    }
    assert set(scheduler.client.scan_iter("distq:*")) - stays == before - stays
    assert scheduler.client.hkeys(scheduler.space.key("objects")) == [b"Pool/p"]


def test_a_released_job_is_stored_as_rq_would_store_it(one_slot):
    options = {
        "job_timeout": "1h",
        "result_ttl": 5,
        "retry": Retry(2),
        "description": "d",
        "ttl": 99,
    }
    ours = one_slot.submit(jobs.nothing, 1, **options)
    one_slot.settle()
    assert Queue.all(one_slot.client) == [Queue("p", one_slot.client)]
    theirs = Queue("p", one_slot.client).enqueue(jobs.nothing, 1, **options)
    hashes = [one_slot.client.hgetall(job.key) for job in (ours, theirs)]
    differing = {name.decode() for name, value in hashes[0].items() ^ hashes[1].items() if value}
    assert {name for name in differing if "callback" not in name} == {
        "distq",
        "created_at",
        "enqueued_at",
    }
    assert 0 < one_slot.client.ttl(ours.key) <= 99
    assert Job.fetch(ours.id, one_slot.client).enqueued_at <= theirs.enqueued_at


def test_a_job_goes_to_the_matching_pool_with_the_most_free_room(scheduler):
    scheduler.apply(
        distq.pool("small", labels={"region": "eu"}, capacity={GPU: 4}),
        distq.pool("big", labels={"region": "eu"}, capacity={GPU: 7}, queue="elsewhere"),
        distq.pool("us", labels={"region": "us"}, capacity={GPU: 99}),
        distq.pool("spot", labels={"region": "eu"}, capacity={GPU: 99}, taints=["spot"]),
    )
    for name in "abcdef":
        scheduler.submit(job_id=name, requests={GPU: 2}, pool_selector="region in (eu, uk)")
    scheduler.submit(
        job_id="g", requests={GPU: 2}, pool_selector={"region": "eu"}, tolerations=["spot"]
    )
    assert [queued(scheduler, name) for name in ("elsewhere", "small", "spot")] == [
        list("abd"),
        list("ce"),
        ["g"],
    ]


def test_pools_without_limits_share_the_jobs(scheduler):
    scheduler.apply(distq.pool("a"), distq.pool("b"))
    for _ in range(4):
        scheduler.submit(requests={"anything": 1})
    assert [len(queued(scheduler, name)) for name in "ab"] == [2, 2]


def test_throttles_and_priorities_order_the_releases(scheduler):
    scheduler.apply(distq.pool("p"), distq.throttle("t", selector="team=a", requests={GPU: 2}))
    team = {"labels": {"team": "a"}, "requests": {GPU: 2}}
    scheduler.submit(job_id="first", **team)
    scheduler.settle()
    scheduler.submit(job_id="low", **team)
    scheduler.submit(job_id="high", priority=1, at_front=True, **team)
    scheduler.submit(job_id="free")
    work(scheduler)
    assert (queued(scheduler), scheduler.named("throttled")) == (["high", "free"], {"low"})


def test_a_job_that_can_never_fit_says_so_until_it_can(scheduler):
    scheduler.apply(distq.pool("p", capacity={GPU: 4}), distq.throttle("t", selector="a", count=0))
    scheduler.submit(job_id="big", requests={GPU: 5})
    scheduler.submit(job_id="unlisted", requests={"amd.com/gpu": 1})
    scheduler.submit(job_id="barred", labels={"a": ""})
    scheduler.settle()
    for name in ("big", "unlisted", "barred"):
        assert "can never fit" in scheduler[name]["message"]
        assert (
            "can never fit" in explain_stored(scheduler.space, f"Job/{name}").to_dict()["message"]
        )
    scheduler.apply(distq.pool("p", capacity={GPU: 5}))
    scheduler.advance(1)
    assert queued(scheduler) == ["big"]


@pytest.mark.parametrize("fault", ["reply", "crash"])
def test_a_decided_job_is_released_once_whatever_fails(one_slot, fault):
    def crash(send):
        send()
        raise SystemExit

    scheduler, job = one_slot, one_slot.submit(gang=distq.Gang("g", 1))
    if fault == "reply":
        with dropping_reply(scheduler.client, Commit):
            scheduler.worker.step()
    else:
        with intercepting(scheduler.client, Commit, crash), pytest.raises(SystemExit):
            scheduler.new_worker().step()
    scheduler.advance(30)
    assert (queued(scheduler), read_backlog(scheduler.space).settled) == ([job.id], True)


def test_no_job_is_released_to_a_pool_that_was_deleted_in_mid_cycle(one_slot):
    one_slot.apply(distq.pool("q"))
    one_slot.submit()
    with just_before(one_slot.client, Commit, lambda: one_slot.remove("Pool/p", "Pool/q")):
        one_slot.worker.step()
    assert queued(one_slot) == queued(one_slot, "q") == []


def test_a_filter_that_only_the_worker_has_is_asked_about_the_only_pool(one_slot):
    with mock.patch("distq.bridges.rq.storing.has_plugins", return_value=False):
        distq.cluster_filter("Bar", kinds=["Job"])(lambda job, pools: [job.name != "barred"])
        one_slot.submit(job_id="first", gang=distq.Gang("g", 1))
        work(one_slot)
        one_slot.submit(job_id="barred")
    assert queued(one_slot) == []


def test_room_is_kept_for_a_gang_that_has_waited_long_though_plain_jobs_need_no_worker(scheduler):
    scheduler.apply(distq.pool("p", slots=2))
    running = [scheduler.submit() for _ in range(2)]
    for name in "xy":
        scheduler.submit(job_id=name, gang=distq.Gang("g", 2))
    scheduler.settle()
    scheduler.submit(job_id="held")
    scheduler.advance(301)
    work(scheduler)
    scheduler.submit(job_id="new")
    assert queued(scheduler) == [running[1].id]
    work(scheduler)
    assert queued(scheduler) == ["x", "y"]


def test_a_retry_keeps_its_reservation_and_the_users_callbacks_run(one_slot):
    callbacks = dict.fromkeys(["on_success", "on_failure"], Callback(jobs.note))
    job, waiter = one_slot.submit(jobs.fail, 1, retry=Retry(1), **callbacks), one_slot.submit()
    work(one_slot)
    one_slot.advance(1)
    assert queued(one_slot) == [job.id]
    work(one_slot)
    assert queued(one_slot) == [waiter.id]
    assert one_slot.client.lrange(f"callbacks:{job.id}", 0, -1) == [b"3", b"1"]


@pytest.mark.parametrize(
    "options",
    [
        {"func": jobs.fail},
        {"func": "tests.bridges.rq.no_such.function"},
        {"on_success": Callback(jobs.object_to_result)},
        {"func": jobs.fail, "on_failure": Callback("tests.bridges.rq.no_such.function")},
    ],
)
def test_a_failure_frees_the_slot_with_no_time_passing(one_slot, options):
    job, waiter = one_slot.submit(**options), one_slot.submit()
    work(one_slot)
    assert (job.get_status(), queued(one_slot)) == ("failed", [waiter.id])


ENDINGS = {
    "cancel": lambda scheduler, job: job.cancel(),
    "cancel a copy": lambda scheduler, job: Job.fetch(job.id, scheduler.client).cancel(),
    "delete": lambda scheduler, job: job.delete(),
    "expire": lambda scheduler, job: scheduler.client.delete(job.key),
    "distq delete": lambda scheduler, job: scheduler.remove(f"Job/default/{job.id}"),
}


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("ending", ENDINGS)
def test_an_end_without_a_callback_frees_the_slot_and_the_job_never_runs(
    one_slot, ending, released
):
    job, waiter = one_slot.submit(jobs.fail), one_slot.submit()
    if released:
        one_slot.settle()
    ENDINGS[ending](one_slot, job)
    one_slot.advance(1)
    assert list(one_slot.report()["workloads"]) == [f"Job/default/{waiter.id}"]
    work(one_slot, count=2)
    assert (one_slot.client.get(f"tries:{job.id}"), waiter.get_status()) == (None, "finished")


def test_a_job_that_is_cancelled_while_it_runs_keeps_its_slot_to_its_end(one_slot):
    job, waiter = one_slot.submit(), one_slot.submit()
    one_slot.settle()
    execution = take(one_slot, job)
    job.cancel()
    one_slot.advance(5)
    assert queued(one_slot) == []
    execution.delete(job, one_slot.client)
    one_slot.advance(1)
    assert queued(one_slot) == [waiter.id]


@pytest.mark.parametrize("retry", [None, Retry(1)])
def test_the_job_of_a_silent_worker_is_failed_or_retried(one_slot, retry):
    job, waiter = (
        one_slot.submit(retry=retry, meta={"a": 1}, serializer=JSONSerializer),
        one_slot.submit(),
    )
    one_slot.settle()
    take(one_slot, job, ttl=0)
    doubt_is_over(one_slot)
    assert (job.get_status(), queued(one_slot)) == (
        ("queued", [job.id]) if retry else ("failed", [waiter.id])
    )
    assert job.get_meta() == {"a": 1}


def test_a_job_that_fell_off_its_queue_is_failed_after_ninety_seconds(one_slot):
    job, waiter = one_slot.submit(), one_slot.submit()
    one_slot.settle()
    one_slot.client.lmove("rq:queue:p", "rq:queue:p:intermediate")
    for seconds, status in ((1, "queued"), (89, "queued"), (1, "failed")):
        one_slot.advance(seconds)
        assert job.get_status() == status
    assert not one_slot.client.exists("rq:queue:p:intermediate")
    assert (queued(one_slot), job in Queue("p", one_slot.client).failed_job_registry) == (
        [waiter.id],
        True,
    )


def test_the_first_of_two_submissions_of_an_id_wins_until_it_ends(one_slot):
    scheduler = one_slot
    scheduler.submit(job_id="blocker")
    first, second = (scheduler.submit(jobs.nothing, n, job_id="same") for n in (1, 2))
    assert first.args == second.args == (1,)
    with pytest.raises(DUPLICATE):
        scheduler.submit(job_id="same", unique=True)
    with pytest.raises(distq.InputError, match="another namespace"):
        scheduler.submit(job_id="same", namespace="other")
    work(scheduler)
    assert queued(scheduler) == ["same"]
    work(scheduler)
    again = scheduler.submit(jobs.nothing, 3, job_id="same")
    assert again.return_value() is None
    work(scheduler)
    assert again.return_value() == [3]


def test_a_gang_shares_one_pool_and_goes_only_when_each_has_a_slot(scheduler):
    scheduler.apply(distq.pool("a", slots=2), distq.pool("b", slots=3), distq.pool("c", slots=2))
    scheduler.submit(job_id="first")
    for name in "xy":
        scheduler.submit(job_id=name, gang=distq.Gang("g", 3))
    scheduler.settle()
    assert scheduler["x"]["message"] == "Gang/default/g has 2 of its 3 members"
    scheduler.submit(job_id="z", gang=distq.Gang("g", 3))
    assert [queued(scheduler, name) for name in "abc"] == [[], ["first"], []]
    work(scheduler, "b")
    assert queued(scheduler, "b") == list("xyz")


def test_a_gangs_name_serves_wave_after_wave_and_nobody_goes_alone(scheduler):
    scheduler.apply(distq.pool("p", slots=9))
    for name in "abcde":
        scheduler.submit(job_id=name, gang=distq.Gang("g", 2))
    assert (queued(scheduler), scheduler.named("waiting")) == (list("abcd"), {"e"})


@pytest.mark.parametrize("when", ["held", "released"])
def test_a_gang_ends_with_its_first_failure(scheduler, when):
    scheduler.apply(distq.pool("p", slots=3))
    members = [scheduler.submit(jobs.fail, job_id=name, gang=distq.Gang("g", 3)) for name in "xyz"]
    work(scheduler) if when == "released" else Job.fetch("x", scheduler.client).cancel()
    scheduler.advance(1)
    assert [member.get_status() for member in members[1:]] == ["canceled"] * 2
    assert (queued(scheduler), scheduler.client.hkeys(scheduler.space.key("objects"))) == (
        [],
        [b"Pool/p"],
    )


def test_msgpack_works_end_to_end(one_slot):
    job = one_slot.submit(jobs.nothing, {1: b"x"}, serializer=distq.MsgpackSerializer)
    work(one_slot, serializer="distq.MsgpackSerializer")
    assert job.return_value() == [{1: b"x"}]


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        ({"requests": {"cpu": "two"}}, "not a quantity"),
        ({"requests": {"cpu": -1}}, "negative"),
        ({"func": lambda: 1}, "lambda"),
        ({"func": "nodots"}, "dotted"),
        ({"func": 7}, "callable"),
        ({"on_success": Callback(lambda *_: 1)}, "on_success"),
        ({"job_id": "a/b"}, "Job ID|not a name"),
        ({"args": "text"}, "args"),
        ({"args": [(n for n in "")]}, "pickle"),
        ({"labels": {"a": 1.5}}, "labels: a must be"),
        ({"priority": 2**31}, "priority"),
        ({"namespace": "a b"}, "namespace"),
        ({"pool_selector": "a in b"}, "not a selector"),
        ({"gang": distq.Gang("g", 0)}, "size"),
        ({"depends_on": 7}, "depends_on"),
        ({"depends_on": "me", "job_id": "me"}, "depends on itself"),
        ({"repeat": 3}, "repeat"),
        ({"repeat": Repeat(1), "gang": distq.Gang("g", 2)}, "cannot repeat"),
        ({"at": "noon"}, "datetime"),
        ({"retry": 3}, "Retry"),
        ({"timeout": 3}, "timeout"),
    ],
)
def test_bad_input_raises_and_stores_nothing(client, bad, words):
    with pytest.raises(distq.InputError, match=words):
        distq.submit_many(client, [{}] * 3 + [bad], func=jobs.nothing)
    assert client.keys() == []


def test_a_partition_can_refuse_jobs_that_no_throttle_selects(scheduler):
    scheduler.apply(
        distq.pool("p"),
        distq.throttle("t", selector="team"),
        settings=distq.Settings(require_throttle=True),
    )
    with pytest.raises(distq.InputError, match="no throttle selects"):
        distq.submit_many(scheduler.client, [{"labels": {"team": "a"}}, {}], func=jobs.nothing)
    assert scheduler.client.keys("rq:*") == []
    scheduler.submit(job_id="a", labels={"team": "a"})
    assert queued(scheduler) == ["a"]


def test_a_lost_reply_to_a_submission_is_no_duplicate(one_slot):
    with dropping_reply(one_slot.client, Submit):
        one_slot.submit(job_id="a", unique=True)
    assert queued(one_slot) == ["a"]


def test_selectors_are_read_as_kubectl_reads_them():
    encoded = encode_selector("a=1, b == 2,c!=3, d in (x, y),e notin (z), f, !g, h=")
    assert [tuple(r.values()) for r in encoded["matchExpressions"]] == [
        ("a", "In", ["1"]),
        ("b", "In", ["2"]),
        ("c", "NotIn", ["3"]),
        ("d", "In", ["x", "y"]),
        ("e", "NotIn", ["z"]),
        ("f", "Exists"),
        ("g", "DoesNotExist"),
        ("h", "In", [""]),
    ]

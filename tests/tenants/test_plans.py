"""A tenant's own limits."""

import pytest

import distq
from tests.builders import pod
from tests.permits.driving import Process
from tests.support import calls

EACH = "Throttle/default/each"


def test_a_change_applies_at_once_to_what_waits_and_what_runs_stays_counted(shop):
    shop.apply(distq.throttle("each", per="customer", count=2))
    shop.enqueue("a1", "a2", "a3", "a4", "a5", "b1", "b2", "b3")
    assert shop.apply(distq.tenant("customer", "a", count=3)) == {"Tenant/customer/a": "created"}
    assert shop.queued == ["a1", "a2", "b1", "b2", "a3"]
    shop.apply(distq.tenant("customer", "a", count=1))
    assert "has 3 of 1 jobs in use" in distq.explain(shop.client, "Job/a4").to_dict()["message"]
    values = shop.scheduler.report()["throttles"][EACH]["values"]
    assert (values["a"]["threshold"], "threshold" in values["b"]) == ({"pods": "1"}, False)
    shop.end("a1"), shop.end("a2")
    assert shop.queued == ["b1", "b2", "a3"]
    distq.delete(shop.client, "Tenant/customer/a")
    assert shop.queued == ["b1", "b2", "a3", "a4"]


def test_it_holds_for_pods_and_for_those_that_could_never_fit_before(shop):
    scheduler = shop.scheduler
    pods = (pod(f"p{n}", 4, labels={"customer": "ann@example.com/ü"}) for n in range(3))
    scheduler.apply(distq.throttle("each", per="customer", requests={"cpu": 2}), *pods)
    for cpu, count in ((4, 1), (8, 2)):
        scheduler.apply(distq.tenant("customer", "ann@example.com/ü", requests={"cpu": cpu}))
        assert len(scheduler.named("scheduled")) == count


@pytest.mark.parametrize("own", [{}, {"rate": "100/s", "rates": {"tokens": "5/m"}}])
def test_its_rate_replaces_only_that_rate_for_jobs_and_pods(shop, own):
    shop.apply(
        distq.throttle("each", per="customer", **own), distq.tenant("customer", "a", rate="2/m")
    )
    shop.enqueue("a1", "b1", "b2", "b3")
    shop.scheduler.apply(*(pod(f"p{n}", labels={"customer": "a"}) for n in range(2)))
    assert shop.scheduler.named("throttled") == {"p1"}
    shop.scheduler.advance(60)
    assert shop.scheduler.named("throttled") == set()
    refusal = Process(shop.scheduler).take(labels={"customer": "a"}, wait=False, tokens=6)
    assert ("refused" in refusal) == bool(own)


def test_it_outranks_windows_and_is_for_later_throttles_too_or_only_for_the_one_named(shop):
    shop.apply(distq.throttle("each", per="customer", windows=[{"count": 1}]))
    shop.apply(
        distq.tenant("customer", "a", count=3),
        distq.tenant("customer", "b", count=3, throttle="each"),
    )
    shop.apply(distq.throttle("later", per="customer", count=2, namespace=None))
    shop.enqueue("a1", "a2", "a3", "a4", "b1", "b2", "b3", "c1", "c2")
    assert shop.queued == ["a1", "a2", "a3", "b1", "b2", "c1"]


def test_a_change_and_a_question_take_as_many_commands_with_many_tenants(real):
    distq.apply(real, [distq.throttle("each", per="customer", count=0)])
    distq.Queue("p", real, labels={"customer": 0}).enqueue("os.getpid", job_id="j")
    costs = []
    for count in (10, 1000):
        distq.apply(real, [distq.tenant("customer", n, rate="1/s") for n in range(count)])
        before = sum(calls(real, name) for name in ("fcall", "hget", "hmget", "hset"))
        distq.apply(real, [distq.tenant("customer", 0, rate="2/s")])
        distq.explain(real, "Job/j")
        costs.append(sum(calls(real, name) for name in ("fcall", "hget", "hmget", "hset")) - before)
    assert costs[0] == costs[1]


@pytest.mark.parametrize(
    ("label", "options", "cause"),
    [
        ("custmer", {"count": 1}, "another limit names 'customer'"),
        ("team", {"count": 1}, "no throttle has per='team'"),
        ("customer", {"count": 1, "throttle": "other"}, "no throttle called 'other'"),
        ("customer", {"count": -1}, "count"),
        ("customer", {"rate": "fast"}, "is not a rate"),
        ("customer", {"weight": 0.5}, "weight"),
        ("customer", {"max_waiting": 0}, "maxWaiting"),
        ("customer", {"requests": {"cpus": 1}}, "another limit names 'cpu'"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(shop, label, options, cause):
    shop.apply(distq.throttle("each", per="customer", requests={"cpu": 1}))
    with pytest.raises(distq.InputError, match=cause):
        shop.apply(distq.tenant(label, 42, **options))
    assert not shop.client.exists(shop.scheduler.space.key("tenants"))


def test_the_commands(cli, url):
    def run(*arguments, **options):
        return cli(*arguments, "--redis", url, **options).output

    distq.apply(client := distq.connect(url), [distq.throttle("each", per="customer", count=1)])
    assert "Tenant/customer/42 created" in run("tenant", "customer", "42", "--count", "2")
    for _ in range(3):
        distq.Queue("p", client, labels={"customer": 42}).enqueue("os.getpid")
    assert "jobs 2/2, 1 waiting" in run("status")
    assert "2/2" in run("top")
    assert "42" in run("get", "tenants", "-n", "customer")
    assert "paused" in run("pause", "customer=42")
    assert "work with customer=42 has been paused since" in run("status")
    assert "no pause has the selector" in run("resume", "customer=43", code=1)
    assert "resumed" in run("resume", "customer in (42)")

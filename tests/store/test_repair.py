"""`distq check --repair` brings each usage back to the sum of its claims."""

import pytest

import distq
from distq.queue.admin import read_reasons
from distq.store.repair import repair
from distq.store.requests import Commit, ReadChanges
from tests.builders import binding, karmada_cluster, pod, throttle
from tests.support import intercepting, just_before

P = "distq:{partition:default}:"
T = "Throttle/default/t"


def set_usage(scheduler, text, account=T):
    scheduler.client.hset(P + "usage", account, text)


def after_the_repair_has_read(scheduler, action):
    return intercepting(scheduler.client, ReadChanges, lambda send: (send(), action())[0])


@pytest.mark.parametrize(
    "usage",
    [
        '{"used":{"pods":"2000"}}',
        '{"used":{"cpu":"5"}}',
        "{}",
        "{not json",
        '{"used":{"pods":1000}}',
    ],
)
def test_any_drift_is_mended_and_the_limit_holds_again(scheduler, usage):
    scheduler.apply(throttle(pods=2), pod("a"))
    set_usage(scheduler, usage)
    violations = scheduler.violations()
    assert (repair(scheduler.space), len(violations)) == (violations, 1)
    scheduler.apply(pod("b"), pod("c"))
    assert (scheduler.named("scheduled"), repair(scheduler.space)) == ({"a", "b"}, [])


def test_waiters_behind_a_drift_do_not_spin_and_are_served_after_the_repair(scheduler):
    scheduler.apply(throttle(pods=1), pod("a"), pod("b"))
    set_usage(scheduler, '{"used":{"pods":"2000"}}')
    scheduler.delete("Pod/default/a")
    assert "distq check --repair" in read_reasons(scheduler.space, "backoff")["Line"]
    repair(scheduler.space)
    scheduler.settle()
    assert scheduler.named("scheduled") == {"b"}


def test_reservations_are_mended_too(scheduler):
    scheduler.apply(karmada_cluster("x", cpu=4), binding("a", 3))
    set_usage(scheduler, "{}", "Cluster/x")
    assert repair(scheduler.space) == [
        "Cluster/x: reserved is nothing, but claims sum to pods=3,cpu=3"
    ]


@pytest.mark.parametrize("usage", ['{"used":{"pods":"9000"}}', "{}"])
def test_work_may_come_and_go_during_a_repair(scheduler, usage):
    def come_and_go():
        scheduler.delete("Pod/default/a", "Pod/default/b")
        scheduler.apply(pod("d"))

    scheduler.apply(throttle(pods=99), *map(pod, "abc"))
    set_usage(scheduler, usage)
    with after_the_repair_has_read(scheduler, come_and_go):
        repair(scheduler.space)
    assert scheduler.client.hget(P + "usage", T).replace(b" ", b"") == b'{"used":{"pods":"2000"}}'


def test_two_repairs_at_once_correct_a_drift_once(scheduler):
    def second_repair():
        assert len(repair(scheduler.space)) == 1

    scheduler.apply(throttle(pods=9), *map(pod, "abc"))
    set_usage(scheduler, '{"used":{"pods":"5000"}}')
    with after_the_repair_has_read(scheduler, second_repair):
        assert repair(scheduler.space) == []


def test_nothing_is_lowered_while_a_claim_cannot_be_read(scheduler):
    scheduler.apply(throttle(pods=1), pod("a"))
    scheduler.client.hset(P + "claims", "Pod/default/a", "{")
    with pytest.raises(distq.DistqError, match="Pod/default/a has a claim that does not decode"):
        repair(scheduler.space)
    scheduler.delete("Pod/default/a")
    assert len(repair(scheduler.space)) == 1


def test_the_command_says_what_it_has_repaired(cli, url, real):
    distq.simulate([throttle(pods=1), pod("a")], redis=real)
    real.delete(P + "usage")
    cli("check", "--redis", url, code=1)
    assert cli("check", "--repair", "--redis", url).stdout.splitlines() == [
        f"Repaired {T}: used is nothing, but claims sum to pods=1",
        "No breaches.",
    ]


def test_a_lost_claim_is_restored_and_its_usage_is_kept(scheduler):
    scheduler.apply(throttle(pods=1), pod("a"), pod("b"))
    scheduler.client.hdel(P + "claims", "Pod/default/a")
    assert "Pod/default/a: its claim did not match its decision" in repair(scheduler.space)
    scheduler.settle()
    assert scheduler.named("scheduled") == {"a"}


def test_a_conflict_late_in_a_batch_is_no_drift(scheduler):
    def rival_takes_the_last_slot():
        scheduler.submit(job_id="rival")
        scheduler.new_worker().step()

    scheduler.apply(distq.pool("p", slots=1), distq.pool("q", slots=1))
    scheduler.store(*(pod(f"p{n}") for n in range(50)))
    scheduler.submit(job_id="last")
    with just_before(scheduler.client, Commit, rival_takes_the_last_slot):
        scheduler.worker.step()
    scheduler.settle()
    assert {"rival", "last"} <= scheduler.named("scheduled")

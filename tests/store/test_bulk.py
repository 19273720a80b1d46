"""Runs of simple decisions, and what other processes read of them."""

import pytest

from distq.store.informer import Informer
from distq.store.requests import Commit
from tests.builders import binding, karmada_cluster, ocm_hub, placement, pod, throttle
from tests.conftest import state_of
from tests.support import calls, just_before


def hub(count):
    kinds = (lambda n: pod(n, 1)), (lambda n: placement(n, 1)), (lambda n: binding(n, 2))
    workloads = [make(f"w{n}") for n in range(count) for make in kinds]
    return [throttle(cpu=999), *ocm_hub("x", "y"), karmada_cluster("k", 999), *workloads]


@pytest.mark.parametrize("client", ["real"], indirect=True)
def test_redis_runs_no_more_commands_for_a_longer_run(scheduler):
    def commands(objects):
        scheduler.store(*objects), scheduler.requeuer.step()
        scheduler.client.config_resetstat()
        scheduler.worker.step()
        return sum(
            calls(scheduler.client, name) for name in ("hget", "hset", "zadd", "zrem", "hdel")
        )

    commands(hub(1))
    assert commands(hub(3)) == commands(hub(40))


@pytest.mark.parametrize("is_cached", [True, False])
def test_another_process_comes_to_the_same_rows_though_some_have_changed_since(
    scheduler, is_cached
):
    scheduler.store(*hub(3))
    (other := Informer(scheduler.space)).sync()
    scheduler.settle()
    (
        scheduler.delete("Pod/default/w0"),
        scheduler.apply(pod("w1", 2), placement("w1", 2), pod("new")),
    )
    if not is_cached:
        scheduler.client.delete(scheduler.space.key("recent"))
    other.sync(), (fresh := Informer(scheduler.space)).sync()
    assert state_of(other) == state_of(fresh)
    assert other.snapshot.ledger.allocations == fresh.snapshot.ledger.allocations


def test_each_of_a_run_that_no_longer_fits_is_judged_by_itself(scheduler):
    scheduler.store(throttle(cpu=5), pod("a", 2), pod("b", 2), pod("c", 1), pod("edited"))

    def meddle():
        scheduler.store(pod("runs", 2, nodeName="n"), pod("edited", labels={"new": "label"}))

    with just_before(scheduler.client, Commit, meddle):
        scheduler.worker.step()
    assert scheduler.worker.results == {"stored": 2, "waiting": 1, "refused": 1}
    scheduler.settle()
    assert scheduler.named("throttled") == {"b"}

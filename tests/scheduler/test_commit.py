"""The commit is the only judge, whatever happens between a pop and it."""

from unittest import mock

import pytest
import redis

import distq
from distq.queue.admin import Admin
from distq.runtime import worker
from distq.scripting.link import terms_of
from distq.store import scripts
from distq.store.mirror import Mirror
from tests.builders import gang, managed_cluster, ocm_hub, placement, pod, throttle
from tests.support import Hub, dropping_reply, intercepting, just_before


def before_commit(hub, action):
    return just_before(hub.client, scripts.COMMIT, action)


def test_two_workers_that_both_see_room_for_one_admit_one(hub):
    first, second = hub.new_worker(batch=1), hub.new_worker(batch=1)
    hub.store(throttle(pods=1), pod("a"), pod("b"))
    with before_commit(hub, second.step):
        first.step()
    assert (hub.named("scheduled"), hub.named("throttled")) == ({"b"}, {"a"})


def test_the_commit_looks_at_the_room_again_before_it_parks(hub):
    hub.apply(throttle(pods=1), pod("a"))
    hub.store(pod("b"))
    with before_commit(hub, lambda: hub.remove("Pod/default/a")):
        hub.worker.step()
    assert hub.named("scheduled") == {"b"}


def test_a_frozen_workers_commit_leaves_its_successors_alone(hub):
    def take_over():
        hub.tick(31)
        hub.new_worker().step()

    hub.store(throttle(pods=5), pod("a"))
    with before_commit(hub, take_over):
        hub.worker.step()
    assert (hub.worker.results, hub.used()) == ({"lost": 1}, {"pods": "1"})


def test_outages_in_mid_batch_do_not_kill_a_workload(hub):
    hub.store(throttle(pods=5), pod("a"))
    terms_of(hub.client).retry_for = 0
    for _ in range(6):
        outage = mock.Mock(side_effect=redis.ConnectionError)
        with before_commit(hub, outage), pytest.raises(redis.ConnectionError):
            hub.worker.step()
        hub.tick(31)
    hub.settle()
    assert hub.named("scheduled") == {"a"}


def test_nor_do_commits_that_wait_an_outage_out(hub):
    hub.store(throttle(pods=5), pod("a"))
    for _ in range(6):
        with before_commit(hub, lambda: hub.tick(31)):
            hub.worker.step()
    hub.settle()
    assert (hub.worker.results["lost"], hub.named("scheduled")) == (6, {"a"})


@pytest.mark.parametrize(
    ("change", "used"),
    [
        (lambda hub: hub.store(pod("a", 3)), {"pods": "1", "cpu": "3"}),
        (lambda hub: hub.remove("Pod/default/a"), {}),
        (lambda hub: hub.store(pod("a", 1, phase="Failed")), {}),
        (lambda hub: hub.store(throttle(match={"x": "y"})), {}),
    ],
)
def test_a_change_in_mid_cycle_refuses_the_commit_and_costs_no_backoff(hub, change, used):
    hub.store(throttle(cpu=5), pod("a", 1))
    with before_commit(hub, lambda: change(hub)):
        hub.worker.step()
    assert hub.worker.results == {"refused": 1}
    hub.settle()
    assert (hub.used(), hub.depth) == (used, {})


def test_a_refused_commit_undoes_its_assumptions(hub):
    hub.store(*ocm_hub("x", "y"), placement("a", 1))
    with before_commit(hub, lambda: hub.store(placement("a", 0))):
        hub.worker.step()
    hub.apply(placement("b", 1, annotations={"distq/priority": "9"}))
    assert hub["b"]["clusters"] == ["x"]


def test_a_throttled_placement_does_not_sway_the_rest_of_its_batch(hub):
    held = {"held": "y"}
    hub.apply(
        *ocm_hub("x", "y"),
        throttle(match=held, pods=0),
        placement("a", 1, labels=held),
        placement("b", 1),
    )
    assert hub["b"]["clusters"] == ["x"]


def test_lost_replies_charge_and_free_once(hub):
    hub.apply(throttle(pods=5), pod("stays"))
    with dropping_reply(hub.client, scripts.WRITE):
        assert hub.store(pod("a")) == {"Pod/default/a": "created"}
    with dropping_reply(hub.client, scripts.COMMIT):
        hub.worker.step()
    assert (hub.worker.results, hub.used()) == ({"stored": 2}, {"pods": "2"})
    with dropping_reply(hub.client, scripts.REMOVE):
        hub.remove("Pod/default/a")
    assert hub.used() == {"pods": "1"}


def test_a_failed_read_is_no_verdict(hub):
    def fail(send):
        raise redis.ResponseError("BUSY")

    hub.store(*ocm_hub("x"), placement("a"))
    with intercepting(hub.client, scripts.CHANGES, fail):
        hub.worker.step()
    assert (hub.depth, hub["a"]["reason"]) == ({"backoff": 1}, "Error")
    hub.advance(1)
    assert hub["a"]["state"] == "scheduled"


def test_a_stopped_worker_commits_what_it_decided_and_hands_back_the_rest(hub):
    @distq.cluster_filter("Signal")
    def stop_at_b(workload, clusters):
        if workload.name == "b":
            hub.worker.stop()
        return True

    hub.store(*ocm_hub("x"), *map(placement, "abcd"))
    hub.worker.run()
    assert (hub.named("scheduled"), hub.depth) == ({"a", "b"}, {"ready": 2})


def test_an_apply_that_races_with_a_throttle_charges_by_the_new_one(hub):
    def add_throttle():
        hub.apply(throttle(pods=5))

    with just_before(hub.client, scripts.WRITE, add_throttle):
        hub.store(pod("running", nodeName="n"))
    assert hub.used() == {"pods": "1"}


def test_an_apply_that_races_with_a_commit_keeps_its_charge(hub):
    hub.store(throttle(pods=5), pod("a"))
    with just_before(hub.client, scripts.WRITE, hub.worker.step):
        assert hub.store(pod("a", labels={"x": "y"})) == {"Pod/default/a": "configured"}
    assert hub.used() == {"pods": "1"}


def test_a_worker_behind_the_trimmed_log_reloads(real, clock, caplog):
    hub = Hub(real, clock)
    hub.apply(*ocm_hub("x"))
    hub.store(managed_cluster("y"))
    for turn in range(45):
        hub.store(*(pod(str(n), labels={"turn": str(turn)}, nodeName="n") for n in range(250)))
    assert real.xlen("distq:{partition:default}:log") < 45
    with caplog.at_level("INFO", "distq"):
        hub.apply(placement("a"))
    assert (hub["a"]["clusters"], "reloading" in caplog.text) == (["x", "y"], True)


def test_a_worker_ahead_of_the_store_reloads(hub):
    hub.apply(*ocm_hub("x"))
    hub.client.flushall()
    hub.apply(*ocm_hub("y"), placement("a"))
    assert hub["a"]["clusters"] == ["y"]


def test_partitions_are_apart(client):
    distq.apply(client, [pod("a")], partition="one")
    assert distq.status(client).to_dict()["workloads"] == {}
    assert distq.delete(client, ["Pod/default/a"]) == []
    assert (
        distq.status(client, partition="one").to_dict()["workloads"]["Pod/default/a"]["state"]
        == "pending"
    )
    with pytest.raises(distq.InputError, match="in use"):
        distq.simulate([], redis=client, partition="one")
    assert distq.delete(client, "pod/a", partition="one") == ["Pod/default/a"]


def steal_the_room(hub):
    return before_commit(hub, lambda: hub.store(pod("thief", nodeName="n")))


def test_a_cycle_that_built_on_its_own_keys_failed_commit_is_refused(hub):
    hub.apply(throttle(pods=1), pod("holder"), pod("a"))
    hub.remove("Pod/default/holder")
    hub.store(pod("a", labels={"an": "edit"}))  # One batch serves it, and gives it its own cycle.
    with steal_the_room(hub):
        hub.worker.step()
    hub.settle()
    assert (hub.named("throttled"), hub.used()) == ({"a"}, {"pods": "1"})


@pytest.mark.parametrize("keys_per_commit", [1, 50])
def test_a_member_does_not_go_alone_on_the_strength_of_a_gang_that_did_not_start(
    hub, monkeypatch, keys_per_commit
):
    monkeypatch.setattr(worker, "_KEYS_PER_COMMIT", keys_per_commit)
    hub.store(throttle(pods=2), *gang("g", 3, least=2))
    Admin(hub.space).add(["Pod/default/g2"], 0)
    with steal_the_room(hub):
        hub.worker.step()
    hub.settle()
    assert hub.named("scheduled") == {"thief"}


def test_what_was_decided_during_a_commit_that_failed_is_decided_again(hub, monkeypatch):
    monkeypatch.setattr(worker, "_KEYS_PER_COMMIT", 1)
    hub.store(*ocm_hub("x", "y"), placement("a", 1), placement("b", 1), placement("c", 1))
    with before_commit(hub, lambda: hub.remove("Placement/default/a")):
        assert hub.worker.step() == 3
    assert (hub["b"]["clusters"], hub["c"]["clusters"]) == (["x"], ["y"])
    assert hub.worker.results == {"refused": 1, "stored": 2}


def test_a_worker_reads_back_only_what_it_could_not_work_out(hub):
    hub.apply(throttle(pods=1))
    hub.store(pod("admitted"), pod("waits"))
    hub.worker.step()
    fetched = []

    def note(send):
        reply, waited = send()
        fetched.extend(reply[1::5])
        return reply, waited

    with intercepting(hub.client, scripts.CHANGES, note):
        hub.worker._mirror.sync()
    assert fetched == [b"Pod/default/waits"]


def test_a_mirror_that_has_shrunk_starts_afresh(hub):
    hub.store(*(pod(f"p{n}") for n in range(1100)))
    mirror = Mirror(hub.space)
    mirror.sync()
    before = mirror.snapshot
    hub.remove(*(f"Pod/default/p{n}" for n in range(1000)))
    mirror.sync()
    assert (mirror.snapshot is before, len(mirror.snapshot.workloads)) == (False, 100)


def test_so_does_one_whose_objects_went_while_it_was_loading(hub):
    hub.store(*(pod(f"p{n}") for n in range(1100)))
    mirror, loaded = Mirror(hub.space), []

    def remove():
        loaded.append(mirror.snapshot)
        hub.remove(*(f"Pod/default/p{n}" for n in range(1000)))

    with just_before(hub.client, scripts.CHANGES, remove):
        mirror.sync()
    assert (mirror.snapshot is loaded[0], len(mirror.snapshot.workloads)) == (False, 100)

"""Real workers and brokers that are killed, frozen, purged or made to deliver twice."""

import os
import signal
import subprocess

import pytest
from celery import Celery
from celery.exceptions import TaskRevokedError, TimeLimitExceeded, WorkerLostError
from local_rabbitmq import PASSWORD
from local_redis import Server

import distq
from tests.bridges.celery.conftest import GREEN, crosswise, on, with_children
from tests.support import wait_for

ALL = distq.throttle("all", count=1)


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, check=False)
    return state.stdout[:1] not in (b"", b"Z")


@with_children
def test_room_comes_back_after_a_killed_child_a_time_limit_and_a_deletion(shop):
    shop.limit(ALL)
    shop.worker(2)
    killed, late = shop.block.delay("killed"), shop.block_late.delay("late")
    timed = shop.block_deafly.apply_async(["timed"], time_limit=1)
    deleted = shop.block.delay("deleted")
    for count, name in enumerate(("killed", "late"), 1):
        shop.starts(count)
        os.kill(shop.pid(name), signal.SIGKILL)
    assert shop.starts(3) == ["killed", "late", "late"]
    shop.end("late")
    shop.starts(5)
    assert not is_alive(shop.pid("timed"))
    distq.delete(shop.client, f"Job/default/{deleted.id}")
    for result, error in (
        (killed, WorkerLostError),
        (timed, TimeLimitExceeded),
        (deleted, TaskRevokedError),
    ):
        with pytest.raises(error):
            result.get(30)
    assert late.get(30) is None and shop.drained()


@crosswise
def test_a_killed_workers_tasks_run_again_or_are_kept_as_failed(shop):
    shop.configure(install={"lease": 2})
    shop.limit(distq.throttle("all", count=2))
    doomed = shop.worker()
    late, early = shop.block_late.delay("late"), shop.block.delay("early")
    shop.starts(2)
    shop.worker()
    os.killpg(doomed.pid, signal.SIGKILL)
    assert shop.starts(3)[2:] == ["late"]
    key = f"Job/default/{early.id}"
    assert wait_for(lambda: distq.requeue(shop.client, selector="distq/task=block")) == [key]
    shop.starts(4)
    shop.end("late", "early")
    assert (late.get(30), early.get(30)) == (None, None) and shop.drained()
    assert len(shop.seen()) == 4


@crosswise
def test_purged_and_duplicated_messages_run_once(shop):
    shop.limit(distq.throttle("all", count=2))
    worker = shop.worker()
    assert shop.add.delay().get(30) == 0 and shop.drained()
    with shop.app.connection_for_write() as connection:
        queue = shop.app.amqp.queues[shop.queue](connection.default_channel)
        # The worker offers its slots for a few seconds more, and takes nothing.
        os.killpg(worker.pid, signal.SIGKILL)
        worker.wait()
        purged = shop.run.delay("purged")
        assert wait_for(queue.purge) == 1
        twice = shop.block.delay("twice")
        (message := wait_for(queue.get)).ack()
        for _ in range(3):
            connection.Producer().publish(
                message.body,
                routing_key=shop.queue,
                headers=message.headers,
                content_type=message.content_type,
                content_encoding=message.content_encoding,
            )
    shop.worker(), shop.worker()
    assert purged.get(30) == "purged"
    wait_for(lambda: "twice" in shop.seen() and not shop.on_broker())
    shop.end("twice", "twice", "twice")
    assert twice.get(30) is None and shop.drained()
    assert sorted(shop.seen()) == ["purged", "twice"] and len(shop.seen("prerun")) == 3


@on("rabbitmq-prefork")
def test_work_goes_on_after_the_brokers_restart_and_its_password_is_not_stored(shop, rabbitmq):
    shop.limit(ALL)
    shop.worker()
    results = [shop.block_late.delay("a"), shop.run.delay("b")]
    shop.starts(1)
    rabbitmq.kill()
    try:
        results.append(shop.run.delay("c"))
        shop.client.config_set("rdbcompression", "no")
        for key in shop.client.scan_iter():
            assert PASSWORD.encode() not in key + (shop.client.dump(key) or b"")
    finally:
        shop.client.config_set("rdbcompression", "yes")
        rabbitmq.start()
    shop.end("a")
    assert [result.get(60) for result in results] == [None, "b", "c"] and shop.drained()
    assert shop.seen() == ["a", "b", "c"]


def test_a_warm_shutdown_ends_its_tasks_and_leaves_the_rest_to_others(shop):
    shop.limit(ALL)
    worker = shop.worker()
    first, second = shop.block.delay("a"), shop.run.delay("b")
    shop.starts(1)
    worker.terminate()
    wait_for(lambda: not shop.client.keys("*celery_crew*"))
    shop.end("a")
    assert worker.wait() == 0 and first.get(30) is None and list(shop.states()) == [second.id]
    shop.worker()
    assert second.get(30) == "b"


def test_no_room_leaks_when_the_brokers_connections_are_cut_under_load(shop):
    shop.limit(distq.throttle("all", count=4))
    shop.worker()
    for round_ in range(1, 9):
        for n in range(60):
            shop.run.apply_async([f"{round_}-{n}"], ignore_result=True)
        shop.starts(60 * round_ - 40)
        for client in shop.client.client_list():
            if client["cmd"] in ("brpop", "psubscribe"):
                shop.client.client_kill_filter(_id=client["id"])
    assert shop.drained() and len(shop.seen()) == len(set(shop.seen())) == 480


def make_it_reconnect(shop):
    def consumers():
        return {each["id"] for each in shop.client.client_list() if each["cmd"] == "brpop"}

    for number in (cut := wait_for(consumers)):
        shop.client.client_kill_filter(_id=number)
    wait_for(lambda: consumers() - cut)


def test_the_end_of_a_task_that_ran_through_a_reconnection_is_heard(shop):
    shop.limit(ALL)
    shop.worker()
    shop.block.apply_async(["a"], ignore_result=True)
    shop.starts(1)
    make_it_reconnect(shop)
    shop.end("a")
    assert shop.drained()


@on("redis-prefork", *GREEN)
def test_a_task_that_celery_cancels_with_its_connection_runs_again(shop):
    shop.configure(worker_cancel_long_running_tasks_on_connection_loss=True)
    shop.limit(ALL)
    shop.worker()
    shop.block_late.apply_async(["a"], ignore_result=True)
    shop.starts(1)
    make_it_reconnect(shop)
    assert shop.starts(2) == ["a", "a"]
    shop.end("a")
    assert shop.drained() and shop.seen("ended") == ["a"]


@on(*GREEN)
def test_a_deleted_tasks_greenlet_is_killed(shop):
    shop.limit(ALL)
    shop.worker()
    deleted, behind = shop.block.delay("deleted"), shop.run.delay("behind")
    shop.starts(1)
    distq.delete(shop.client, f"Job/default/{deleted.id}")
    with pytest.raises(TaskRevokedError):
        deleted.get(30)
    assert behind.get(30) == "behind" and shop.drained() and shop.seen("ended") == ["behind"]


def test_an_outage_of_redis_fails_no_task_by_its_time_limit(shop, url):
    with Server("--appendonly", "yes", "--appendfsync", "always") as own:
        shop.configure(install={"redis_url": own.url}, task_time_limit=2)
        shop.worker(1)
        own.kill()
        bare = Celery(broker=url, set_as_current=False)
        for name in "ab":
            bare.send_task("run", [name], queue=shop.queue)
        wait_for(lambda: shop.client.llen("received") > 6)  # Each time takes half a second.
        own.start()
        assert sorted(shop.starts(2)) == ["a", "b"]


def test_a_full_redis_lets_accepted_workflows_finish(shop):
    with Server() as own:
        shop.configure(install={"redis_url": own.url})
        distq.apply(own.client, [ALL])
        results = [(shop.add.s(n) | shop.add.s(1))() for n in range(3)]
        results.append(shop.fail.delay("retried", 1))
        own.client.config_set("maxmemory", 1)
        with pytest.raises(distq.celery.RedisAway, match="maxmemory"):
            shop.add.delay()
        assert len(distq.status(own.client).to_dict()["workloads"]) == 4
        shop.worker()
        assert [result.get(30) for result in results] == [1, 2, 3, 1]

"""A cycle that never returns costs its own key and one process, and nothing else."""

import os
import re
import signal
import subprocess
import threading

import pytest
from local_redis import free_port

import distq
from distq import heartbeat
from distq.queue.admin import Admin
from distq.scheduler.requeuer import Requeuer
from distq.scheduler.watchdog import POLLS, Watchdog
from distq.store.informer import Informer
from tests.builders import in_gang, managed_cluster, ocm_hub, placement, pod_group, throttle
from tests.support import fetch, wait_for

BAD = "Placement/default/bad"


class Hang:
    """A filter that hangs on one placement while it is armed, in a thread of its own."""

    def __init__(self):
        self.armed, self.entered, self.over = True, threading.Event(), threading.Event()
        self.calls, self.thread = 0, None
        distq.cluster_filter("Hang")(self.allows)

    def allows(self, workload, clusters):
        if self.armed and workload.name == "bad":
            self.calls += 1
            assert threading.current_thread() is self.thread, "another process ran the cycle"
            self.entered.set()
            self.over.wait()
        return True

    def start(self, step):
        self.armed, self.thread = True, threading.Thread(target=step, daemon=True)
        self.thread.start()
        assert self.entered.wait(60)

    def end(self):
        self.armed = False
        self.over.set()
        self.thread.join()


@pytest.fixture
def hang(scheduler):
    hang = Hang()
    hang.armed = False
    yield hang
    hang.end()


def time_out(watchdog):
    for _ in range(POLLS):
        watchdog.poll()
    assert watchdog.stall is None
    watchdog.poll()
    return watchdog


def stalling_worker(scheduler, hang):
    worker = scheduler.new_worker()
    hang.start(worker.step)
    return time_out(Watchdog(worker._informer, [worker], 20))


def test_the_key_at_fault_dies_and_the_rest_of_its_batch_goes_on_at_once(scheduler, hang):
    scheduler.store(*ocm_hub("x"), *map(placement, ["before", "bad", "after"]))
    watchdog = stalling_worker(scheduler, hang)
    scheduler.settle()
    assert (scheduler.named("scheduled"), scheduler["bad"]["reason"]) == (
        {"before", "after"},
        "Dead",
    )
    assert re.match(r"its cycle made no progress for 20 s, in \w+ at ", scheduler["bad"]["message"])
    assert (watchdog.stall.startswith(BAD), hang.calls) == (True, 1)

    hang.end()
    watchdog.poll()
    assert (watchdog.stall, scheduler.depth) == (None, {"dead": 1})
    Admin(scheduler.space).act_on_state("retry", "dead")
    scheduler.settle()
    assert scheduler["bad"]["state"] == "scheduled"


def test_a_waiter_that_hangs_while_it_is_served_passes_its_turn_on(scheduler, hang):
    scheduler.apply(*ocm_hub("x"), throttle(pods=1), *map(placement, ["holder", "bad", "next"]))
    scheduler.remove("Placement/default/holder")
    stalling_worker(scheduler, hang)
    scheduler.settle()
    assert (scheduler.named("scheduled"), scheduler.depth, hang.calls) == ({"next"}, {"dead": 1}, 1)


def test_the_next_leader_does_not_look_at_the_key_that_stalled_the_last(scheduler, hang):
    scheduler.apply(*ocm_hub("x"), placement("bad", 1), placement("good", 1))
    scheduler.store(managed_cluster("y"))
    scheduler.remove("ManagedCluster/x")
    informer = Informer(scheduler.space)
    hang.start(Requeuer(informer).step)
    time_out(Watchdog(informer, [], 20))
    scheduler.settle()
    assert (scheduler["good"]["clusters"], scheduler["bad"]["reason"], hang.calls) == (
        ["y"],
        "Dead",
        1,
    )


def test_nor_does_a_leader_look_at_a_key_that_a_worker_may_be_stuck_on(scheduler, hang):
    scheduler.apply(*ocm_hub("x"), placement("bad", 1))
    scheduler.store(placement("bad", 2))
    hang.start(scheduler.new_worker().step)
    scheduler.apply(managed_cluster("y"))
    assert hang.calls == 1
    hang.end()
    scheduler.advance(10)
    assert scheduler["bad"]["clusters"] == ["x", "y"]


def test_a_key_that_was_edited_meanwhile_gets_another_cycle(scheduler, hang):
    scheduler.store(*ocm_hub("x"), placement("bad"))
    worker = scheduler.new_worker()
    hang.start(worker.step)
    scheduler.store(placement("bad", 1))
    time_out(Watchdog(worker._informer, [worker], 20))
    assert scheduler.depth == {"ready": 1}


def test_so_does_a_gang_whose_member_was_edited(scheduler, hang):
    scheduler.store(*ocm_hub("x"), pod_group("g", 1), placement("bad", **in_gang("g")))
    worker = scheduler.new_worker()
    hang.start(worker.step)
    scheduler.store(placement("bad", 1, **in_gang("g")))
    time_out(Watchdog(worker._informer, [worker], 20))
    assert scheduler.depth == {"ready": 1}


def test_a_long_task_that_makes_progress_is_no_stall(scheduler):
    watchdog = Watchdog(Informer(scheduler.space), [], 20)
    with heartbeat.Task("Gang/default/large"):
        for poll in range(3 * POLLS):
            watchdog.poll()
            if poll % POLLS == 0:
                heartbeat.beat()
    assert watchdog.stall is None


def test_a_cycle_that_keeps_killing_leaders_is_left_to_the_workers(scheduler):
    scheduler.apply(*ocm_hub("x"), placement("bad", 1), placement("good", 1))

    @distq.cluster_filter("Crash")
    def crash(workload, clusters):
        if workload.name == "bad":
            raise SystemExit
        return True

    scheduler.store(managed_cluster("y"))
    for _ in range(3):
        with pytest.raises(SystemExit):
            Requeuer(Informer(scheduler.space)).step()
    Requeuer(Informer(scheduler.space)).step()
    assert scheduler.depth == {"ready": 2}


PLUGIN = """
import re, time, distq

@distq.cluster_filter("Hang")
def hang(workload, clusters):
    if workload.name == "bad" and all(cluster.name != "x" for cluster in clusters):
        {}
    return True
"""


@pytest.fixture
def start_worker(url, spawn, tmp_path):
    def start(hang, *options):
        (tmp_path / "hang.py").write_text(PLUGIN.format(hang))
        command = "-m", "distq", "worker", "--redis", url, "--plugin=hang", "--stall-timeout=1"
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return spawn(*command, *options, env=environment, stderr=subprocess.PIPE)

    return start


def workload(client, name):
    return distq.status(client).to_dict()["workloads"][f"Placement/default/{name}"]


@pytest.mark.parametrize("hang", ["time.sleep(10**6)", "while True: pass"])
def test_a_stalled_leader_resigns_fails_its_probe_and_exits_on_sigterm(
    real, start_worker, hang, cli, url
):
    port = free_port()
    first = start_worker(hang, f"--metrics-port={port}")
    distq.apply(real, [*ocm_hub("x"), placement("bad", 1), placement("good", 1)])
    cli("wait", "--redis", url, "--timeout", 60)
    second = start_worker(hang)
    assert (
        wait_for(lambda: fetch(port, "/healthz")),
        "working on" in second.stderr.readline(),
    ) == ("ok\n", True)

    distq.apply(real, [managed_cluster("y")])
    cli("wait", "--redis", url, "--timeout", 60)
    distq.delete(real, "ManagedCluster/x")
    wait_for(lambda: workload(real, "good")["clusters"] == ["y"])
    assert (workload(real, "bad")["reason"], "hang.py:7" in workload(real, "bad")["message"]) == (
        "Dead",
        True,
    )
    assert (fetch(port, "/healthz"), fetch(port, "/readyz")) == (503, 503)
    assert "\ndistq_stalled 1" in fetch(port, "/metrics")
    assert f"/{second.pid}/".encode() in real.get("distq:{partition:default}:leader")
    for process in (first, second):
        process.terminate()
    assert (first.wait(60), second.wait(60)) == (1, 0)
    assert f"stopped while stalled on {BAD}" in first.stderr.read()


def test_a_cycle_that_lets_no_other_thread_run_ends_the_process(real, start_worker):
    distq.apply(real, [*ocm_hub("y"), placement("bad")])
    worker = start_worker("re.match('(a+)+b', 'a' * 99)")
    assert worker.wait(60) == -signal.SIGVTALRM
    assert 'hang.py", line 7' in worker.stderr.read()

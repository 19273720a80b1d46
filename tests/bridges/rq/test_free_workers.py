"""Jobs are released as RQ workers come free, and rates count their real starts.

The workers are RQ's own, stepped by hand, and they are judged by the jobs that they get.
"""

import inspect
import random
import time
from collections import Counter
from datetime import timedelta
from unittest import mock

import pytest
import redis
from rq import Queue, Retry, SimpleWorker
from rq.utils import now, utcformat
from rq.worker import RoundRobinWorker

import distq
from distq.bridges.rq import hooks
from distq.tasks.reading import read_startable
from tests.bridges.rq import jobs
from tests.bridges.rq.stepping import disconnect, needs_rate_limits
from tests.tasks.driving import Partition, key_of, seeds


class Worker(SimpleWorker):
    """One that is registered and connected. It has a job from `take` until `finish`."""

    def __init__(self, partition, *queues):
        super().__init__(queues or ["p"], connection=partition.client)
        self.register_birth()
        partition.workers = [*getattr(partition, "workers", ()), self]  # Or it would disconnect.
        self.listener, self.job, self._dequeue_strategy = partition.client.pubsub(), None, None
        self.listener.subscribe(self.pubsub_channel_name)
        assert self.listener.get_message(timeout=30)

    def take(self):
        found = Queue.dequeue_any(self._ordered_queues, None, self.connection)
        if found:
            self.job, self.queue = found
            self.reorder_queues(self.queue)
            self.run = self.prepare_execution(self.job)
            self.prepare_job_execution(self.job, len(self.queues) == 1)
        return self.job and self.job.id

    def work(self, burst=False):
        """Under this name, as distq's callbacks find their worker by it."""
        takes_execution = "execution" in inspect.signature(self.perform_job).parameters
        self.perform_job(self.job, self.queue, *[self.run] * takes_execution)
        self.set_state("idle")
        self.job = None

    finish = work

    def next(self, count=1):
        """Finish what it has, and take another. Returns the ids of those that it takes."""
        ids = []
        for _ in range(count):
            if self.job:
                self.finish()
            ids.append(self.take())
        return " ".join(filter(None, ids))


class Rotating(Worker):
    reorder_queues = RoundRobinWorker.reorder_queues


@pytest.fixture
def partition(client, clock):
    with Partition(client, clock) as partition:
        yield partition
        assert partition.violations() == []


def put(partition, names, queue="p", func=jobs.nothing, retry=None, **options):
    """A job's customer is the first letter of its id."""
    for name in names.split():
        meta = {"distq": {"labels": {"customer": name[0]}, **options}}
        partition.queue(queue).enqueue(func, job_id=name, meta=meta, retry=retry)


def numbered(prefix, count):
    return " ".join(f"{prefix}{n}" for n in range(count))


def pass_time(partition, seconds):
    for _ in range(int(2 * seconds)):
        partition.tick(0.5)


def test_priority_turns_and_set_priority_decide_what_starts_next(partition):
    partition.configure(fair_by="customer")
    worker = Worker(partition)
    put(partition, "busy a0 a1 a2 c0 c1")
    assert (worker.next(), partition.on_queue()) == ("busy", [])
    assert partition["a0"]["message"] == "no worker of the queue p is free for it"
    waiting = partition.explain(key_of("a0"))["waiting"]
    assert waiting["wakesOn"] == "a worker of its queue comes free, or a new one starts"
    put(partition, "urgent", priority=9)
    distq.set_priority(partition.client, key_of("a2"), 5)
    assert worker.next(7) == "urgent a2 a0 c0 a1 c1"


CYCLES = {
    "share": ([distq.share("team", guaranteed={"cpu": 9})], {"share": "team"}),
    "pools": ([distq.pool("p"), distq.pool("twin", queue="p")], {}),
}


@pytest.mark.parametrize("why", CYCLES)
@pytest.mark.parametrize("is_worker_first", [True, False])
def test_jobs_that_need_a_cycle_wait_for_a_worker_too(partition, why, is_worker_first):
    objects, options = CYCLES[why]
    partition.apply(*objects)
    worker = is_worker_first and Worker(partition)
    put(partition, "busy a0 gone a1 a2", **options)
    partition.settle()
    worker = worker or Worker(partition)
    assert worker.next() == "busy"
    put(partition, "urgent", priority=9, **options)
    partition.advance(0.5)
    distq.set_priority(partition.client, key_of("a2"), 5)
    worker.job_class.fetch("gone", partition.client).cancel()
    assert (partition.on_queue(), partition.violations()) == ([], [])
    assert worker.next(5) == "urgent a2 a0 a1"


@pytest.mark.parametrize("how", ["pause", "delete the pool"])
def test_a_job_that_waits_for_a_worker_with_its_room_is_held_again(partition, how):
    partition.apply(distq.pool("p", labels={"a": "b"}), distq.pool("q", taints=["t"]))
    worker = Worker(partition)
    partition.apply(distq.share("team", guaranteed={"cpu": 9}))
    first, second = (partition.submit(share="team") for _ in range(2))
    partition.settle()
    assert (worker.next(), partition.states()[second.id]) == (first.id, "admitted")
    partition.set_paused(True) if how == "pause" else partition.delete("Pool/p")
    assert (worker.next(), partition.states()) == ("", {second.id: "held"})


def test_a_new_worker_gets_a_job_at_the_next_call_or_tick(partition):
    first = Worker(partition)
    put(partition, "a0 a1 a2 a3")
    second = Worker(partition)
    partition.tick(0.5)
    third = Worker(partition)
    put(partition, "a4")
    assert [w.next() for w in (first, second, third)] == ["a0", "a1", "a2"]
    assert partition.on_queue() == []


def test_a_declared_pools_slots_stay_an_upper_bound(partition):
    partition.configure(distq.pool("p", slots=2))
    workers = [Worker(partition)]
    put(partition, "a0 a1 a2")
    assert partition.on_queue() == ["a0"]
    workers += [Worker(partition), Worker(partition)]
    partition.tick(0.5)
    assert partition.on_queue() == ["a0", "a1"]
    assert partition["a2"]["reason"] == "NoRoom"


@pytest.mark.parametrize("count", [5, 200])
def test_a_queue_with_no_workers_gets_all_and_gives_the_surplus_back(partition, count):
    put(partition, numbered("a", count))
    put(partition, "urgent", priority=1)
    assert len(partition.on_queue()) == count + 1
    worker = Worker(partition)
    assert worker.next() == "a0"
    for _ in range(1 + count // 64):
        partition.tick(0.5)
    assert partition.on_queue() == []
    assert worker.next(3) == "urgent a1 a2"
    worker.finish()
    worker.register_death()
    for _ in range(1 + count // 64):
        partition.tick(0.5)
    assert partition.on_queue() == numbered("a", count).split()[3:]


def test_the_surplus_comes_back_with_no_leader_too(partition):
    put(partition, "a0 a1 a2")
    put(partition, "urgent", priority=1)
    assert Worker(partition).next(3) == "a0 urgent a1"


def test_a_burst_worker_finds_all_that_may_start(partition):
    worker = Worker(partition)
    put(partition, "a0 a1 a2")
    worker.take()
    worker.finish(burst=True)
    assert partition.on_queue() == ["a1", "a2"]


def test_workers_that_are_cut_off_for_a_moment_do_not_flood_the_queue(partition):
    worker = Worker(partition)
    put(partition, "a0 a1 a2")
    disconnect(worker.listener)
    pass_time(partition, 2.5)
    assert partition.on_queue() == ["a0"]
    pass_time(partition, 1)
    assert partition.on_queue() == ["a0", "a1", "a2"]


def test_a_workers_order_of_queues_counts_after_priority(partition):
    partition.configure(distq.throttle("each", per="customer", count=1))
    worker = Worker(partition, "high", "low")
    put(partition, "busy a-low c-low", "low")
    assert worker.next() == "busy"
    put(partition, "d-high a-high", "high")
    put(partition, "e-low", "low", priority=1)
    assert worker.next(6) == "e-low d-high a-high a-low c-low"


def test_a_customers_room_goes_to_the_earlier_queue_also_among_idle_workers(partition):
    partition.configure(distq.throttle("each", per="customer", count=1))
    workers = [Worker(partition, "high", "low"), Worker(partition, "low")]
    put(partition, "a0 a-low", "low")
    put(partition, "a-high", "high")
    assert workers[1].next(2) == "a0"
    assert workers[0].next(2) == "a-high a-low"


def test_a_round_robin_worker_still_goes_round(partition):
    worker = Rotating(partition, "x", "y")
    put(partition, "x0 x1 x2", "x")
    put(partition, "y0 y1 y2", "y")
    assert worker.next(6) == "x0 y0 x1 y1 x2 y2"


def test_a_worker_of_many_queues_reaches_the_last(partition):
    names = numbered("q", 40).split()
    partition.configure(distq.throttle("none", selector="customer=n", count=0))
    worker = Worker(partition, *names)
    put(partition, "busy", "q0")
    for name in names:
        put(partition, f"n-{name}", name)
    put(partition, "last", names[-1])
    assert worker.next(3) == "busy last"


def test_a_long_waiter_with_no_free_worker_keeps_no_room(partition):
    partition.configure(distq.throttle("each", per="customer", count=1), keep_room_after=1)
    slow, quick = Worker(partition, "slow"), Worker(partition, "quick")
    put(partition, "busy a-slow", "slow")
    slow.take()
    pass_time(partition, 2)
    put(partition, "a-quick", "quick")
    assert quick.next() == "a-quick"


def test_a_job_behind_a_plain_one_gives_way_to_a_better_one(partition):
    worker = Worker(partition)
    Queue("p", partition.client).enqueue(jobs.nothing, job_id="plain")
    assert worker.next() == "plain"
    put(partition, "a0 a1")
    put(partition, "urgent", priority=1)
    pass_time(partition, 1)
    assert worker.next(3) == "urgent a0 a1"


def test_a_job_keeps_its_place_among_plain_ones(partition):
    worker, plain = Worker(partition), Queue("p", partition.client)
    plain.enqueue(jobs.nothing, job_id="p0")
    worker.take()
    put(partition, "a0 a1")
    plain.enqueue(jobs.nothing, job_id="p1")
    pass_time(partition, 2)
    assert worker.next(3) == "a0 p1 a1"


@pytest.mark.parametrize("gang", [None, distq.Gang("g", 1)])
def test_a_killed_workers_job_keeps_its_room_but_not_its_slot(partition, gang):
    partition.apply(distq.pool("p", slots=1), distq.throttle("each", per="customer", count=1))
    killed = Worker(partition)
    put(partition, "a0", gang=gang)
    partition.settle()
    put(partition, "a1 b0")
    killed.take()
    disconnect(killed.listener)
    new = Worker(partition)
    pass_time(partition, 6)
    assert partition.violations() == []
    assert new.next(2) == "b0"
    pass_time(partition, 56)
    assert new.next() == "a1"


@pytest.mark.parametrize("has_scheduler", [True, False])
@pytest.mark.parametrize("timeout", [-1, 3600])
def test_a_dead_workers_scheduler_does_not_keep_its_jobs_room(real, clock, has_scheduler, timeout):
    """Nobody reads the listener here, as nobody reads the one that the scheduler has inherited."""
    with Partition(real, clock) as partition:
        partition.configure(distq.throttle("one", count=1))
        dead = Worker(partition)
        (listener,) = real.client_list("pubsub")
        real.hset(dead.key, "ip_address", listener["addr"])
        if has_scheduler:
            real.set("rq:scheduler-lock:p", "its child")
        partition.queue().enqueue(jobs.nothing, job_timeout=timeout)
        put(partition, "next")
        dead.take()
        new = Worker(partition)
        for _ in range(50):
            partition.advance(2)
        assert new.next() == ("next" if has_scheduler else "")


@pytest.mark.parametrize(("pools", "seconds"), [([], 1), ([distq.pool("p", slots=1)], 6.5)])
def test_a_job_that_a_worker_took_as_it_was_killed_idles_no_other(partition, pools, seconds):
    partition.configure(*pools)
    killed = Worker(partition)
    put(partition, "a0 a1 a2")
    assert Queue.dequeue_any(killed.queues, None, partition.client)
    disconnect(killed.listener)
    new = Worker(partition)
    pass_time(partition, seconds)
    assert new.next(3) == "a1 a2"
    assert partition.violations() == []
    pass_time(partition, 91)
    assert new.job_class.fetch("a0", partition.client).is_failed


@pytest.mark.parametrize(("kept", "other"), ["pq", "qp"])
def test_a_queue_whose_workers_died_keeps_no_say_over_one_with_new_ones(partition, kept, other):
    killed = Worker(partition, kept, other)
    put(partition, "a0 a1 a2", kept)
    put(partition, "b0", other, priority=-1)
    pass_time(partition, 1)
    assert Queue.dequeue_any(killed.queues, None, partition.client)
    disconnect(killed.listener)
    new = Worker(partition, kept)
    pass_time(partition, 1)
    assert new.next(3) == "a1 a2"


def test_a_worker_that_is_about_to_start_a_job_is_not_free(partition):
    worker = Worker(partition)
    put(partition, "a0 a1")
    assert Queue.dequeue_any(worker.queues, None, partition.client)
    partition.tick(0.5)
    assert partition.on_queue() == []


def test_a_worker_that_connects_again_has_its_slot_again(partition):
    partition.configure(distq.pool("p", slots=1))
    worker, other = Worker(partition), Worker(partition)
    put(partition, "a0")
    worker.take()
    disconnect(worker.listener)
    pass_time(partition, 6)
    worker.listener.subscribe(worker.pubsub_channel_name)
    assert worker.listener.get_message(timeout=30)
    pass_time(partition, 1)
    put(partition, "a1")
    assert other.next() == ""


@pytest.mark.parametrize("gang", [False, True])
@pytest.mark.parametrize("rate_is_first", [True, False])
def test_a_rate_holds_for_the_starts_after_a_deploy(partition, gang, rate_is_first):
    limit = distq.throttle("api", rate="2/10s")
    partition.apply(*[limit] * rate_is_first)
    for name in numbered("a", 6).split():
        put(partition, name, gang=distq.Gang(name, 1) if gang else None)
    partition.settle()
    partition.apply(limit)
    for _ in range(4):
        partition.advance(10)
    worker = Worker(partition)
    assert len(worker.next(6).split()) == 2
    partition.advance(9)
    assert worker.next(6) == ""
    partition.advance(1)
    assert len(worker.next(6).split()) == 2


@pytest.mark.parametrize("per", [None, "customer"])
@pytest.mark.parametrize("keep_room_after", [1, 300])
def test_queues_with_no_workers_do_not_stop_a_rate_for_the_others(partition, per, keep_room_after):
    limit = distq.throttle("api", rate="2/10s", per=per)
    partition.configure(limit, keep_room_after=keep_room_after)
    put(partition, "a0 a1 a2", queue="idle")
    put(partition, "a3", queue="unused")
    pass_time(partition, 2)
    worker = Worker(partition)
    put(partition, "a4 a5 a6")
    started = []
    for _ in range(40):
        partition.tick(0.5)
        started.append(worker.next())
    assert " ".join(filter(None, started[:20])) == "a4 a5"
    assert " ".join(filter(None, started[20:])) == "a6"
    pass_time(partition, 10)
    assert Worker(partition, "idle").next(3) == "a0 a1"


def test_a_long_job_counts_from_its_start_and_not_its_end(partition):
    partition.configure(distq.throttle("api", rate="1/10s"))
    first, second = Worker(partition), Worker(partition)
    put(partition, "a0 a1")
    first.take()
    pass_time(partition, 9.5)
    assert second.next() == ""
    pass_time(partition, 1)
    assert second.next() == "a1"


@pytest.mark.parametrize("lag", [3, 3600, -3600])
def test_a_start_counts_by_the_clock_of_redis_and_not_its_workers(partition, lag):
    partition.configure(distq.throttle("api", rate="1/10s"))
    first, second = Worker(partition), Worker(partition)
    put(partition, "a0 a1")
    partition.clock.advance(5)
    date = utcformat(now() - timedelta(seconds=lag))
    partition.client.hset(f"rq:job:{first.take()}", "started_at", date)
    pass_time(partition, 9.5)
    assert second.next() == ""
    pass_time(partition, 1.5)
    assert second.next() == "a1"


@pytest.mark.parametrize("retry", [Retry(9), Retry(9, interval=[0, 0, 0])])
def test_each_attempt_waits_for_the_rate(partition, retry):
    partition.configure(distq.throttle("api", rate="3/m"))
    worker = Worker(partition)
    put(partition, "a0", func=jobs.fail, retry=retry)
    partition.tick(
        time.time() + 3600 - partition.clock.now()
    )  # RQ dates a retry by the real clock.
    assert worker.next(9) == "a0 a0 a0"
    partition.tick(60)
    assert worker.next(9) == "a0 a0 a0"


def kill_horse(worker):
    """The worker itself records the failure, and calls no callback."""
    takes_execution = "execution" in inspect.signature(worker.handle_job_failure).parameters
    worker.handle_job_failure(
        worker.job, worker.queue, **{"execution": worker.run} if takes_execution else {}
    )
    worker.set_state("idle")
    worker.job = None


def fail_unreported(worker):
    with mock.patch.object(hooks, "_send", side_effect=redis.ConnectionError):
        worker.finish()


@pytest.mark.parametrize("retry", [Retry(9), Retry(9, interval=[0, 0, 0])])
@pytest.mark.parametrize("end", [kill_horse, fail_unreported])
def test_a_retry_that_distq_is_not_told_of_waits_for_the_rate(partition, end, retry):
    partition.configure(distq.throttle("api", rate="1/m"))
    worker = Worker(partition)
    partition.tick(time.time() + 3600 - partition.clock.now())  # RQ dates it by the real clock.
    put(partition, "a0", func=jobs.fail, retry=retry)
    for _ in range(2):
        assert worker.take() == "a0"
        end(worker)
        assert worker.take() is None
        pass_time(partition, 2)
        assert (worker.take(), partition["a0"]["state"]) == (None, "throttled")
        partition.tick(61)


@needs_rate_limits
def test_attempts_that_rq_makes_with_no_callback_are_counted_afterwards(partition):
    partition.configure(distq.throttle("api", rate="3/m"))
    worker = Worker(partition)
    put(partition, "a0", func=jobs.ask_for_retry)
    put(partition, "a1")
    assert worker.next(3) == "a0 a0 a0"
    worker.finish()
    pass_time(partition, 1)
    assert worker.next() == ""
    partition.tick(60)
    assert worker.next() == "a0"


def test_a_retry_under_no_rate_keeps_its_room(partition):
    partition.configure(distq.throttle("one", count=1))
    worker = Worker(partition)
    put(partition, "a0", func=jobs.fail, retry=Retry(1))
    put(partition, "urgent", priority=1)
    assert worker.next(3) == "a0 a0 urgent"


GONE = {
    "cancel": lambda job: job.cancel(),
    "delete": lambda job: job.delete(),
    "expire": lambda job: job.connection.delete(job.key),
    "empty": lambda job: Queue("p", job.connection).empty() if job.is_queued else job.delete(),
}


@pytest.mark.parametrize("how", GONE)
@pytest.mark.parametrize("name", ["a0", "a1"], ids=["released", "held"])
def test_a_job_that_is_gone_spends_no_rate_and_no_turn(partition, how, name):
    partition.configure(distq.throttle("api", rate="4/h"), fair_by="customer")
    worker = Worker(partition)
    put(partition, "x a0 a1 a2 b0 b1")
    worker.take()
    worker.finish()
    GONE[how](worker.job_class.fetch(name, partition.client))
    pass_time(partition, 1.5)
    left = "a1" if name == "a0" else "a0"
    assert worker.next(6) == f"{left} b0 a2"


@pytest.mark.parametrize("renamed", [{"name": "eu", "queue": "p"}, {"name": "box", "queue": "q"}])
def test_a_renamed_pool_does_not_give_out_devices_that_are_in_use(partition, renamed):
    devices = {"nvidia.com/gpu": ["0"]}
    partition.apply(distq.pool("box", queue="p", devices=devices))
    worker = Worker(partition, "p", "q")
    other = Worker(partition, "p", "q")
    first, second = (partition.submit(requests={"nvidia.com/gpu": 1}) for _ in range(2))
    assert worker.next() == first.id
    partition.apply(distq.pool(**renamed, devices=devices))
    partition.delete(*["Pool/box"] * (renamed["name"] != "box"))
    pass_time(partition, 1)
    assert other.next() == ""
    worker.finish()
    partition.advance(0.5)
    assert other.next() == second.id


def test_a_job_that_is_cancelled_while_it_waits_for_a_device_never_runs(partition):
    devices = {"nvidia.com/gpu": ["0"]}
    partition.apply(distq.pool("box", queue="p", devices=devices))
    first, second = (partition.submit(requests={"nvidia.com/gpu": 1}) for _ in range(2))
    partition.apply(distq.pool("eu", queue="p", devices=devices, labels={"a": "b"}))
    assert partition.states()[second.id] == "admitted"
    SimpleWorker.job_class.fetch(second.id, partition.client).cancel()
    partition.end_jobs(first)
    pass_time(partition, 1)
    assert (partition.on_queue(), partition.states()) == ([], {})


def test_autoscalers_see_what_more_workers_could_start(partition):
    def backlog():
        pass_time(partition, 2.5)
        count = read_startable(partition.space)["p"]
        assert partition.client.llen("distq:{partition:default}:startable:rq:p") == count
        return count

    partition.configure(distq.throttle("each", per="customer", count=2))
    put(partition, f"{numbered('a', 9)} b0 {numbered('c', 5)}")
    assert backlog() == 5
    worker = Worker(partition)
    worker.take()
    assert (backlog(), partition.on_queue()) == (4, [])
    partition.configure(distq.throttle("all", count=3))
    assert backlog() == 2
    worker.next(20)
    assert backlog() == 0


def test_the_backlog_of_very_many_customers_is_estimated(real, clock):
    with Partition(real, clock) as partition:
        partition.configure(distq.throttle("each", per="customer", count=2), fair_by="customer")
        worker = Worker(partition)
        meta = ({"distq": {"labels": {"customer": f"c{n // 3}"}}} for n in range(1500))
        partition.queue().enqueue_many([Queue.prepare_data(jobs.nothing, meta=m) for m in meta])
        worker.take()
        pass_time(partition, 2.5)
        assert 990 <= read_startable(partition.space)["p"] <= 1010


LISTS = [("high", "low"), ("high", "low"), ("high",), ("low",), ("low", "high"), ("other", "low")]


@pytest.mark.parametrize("seed", seeds(4))
def test_no_worker_idles_beside_work_and_no_job_sits_on_a_queue(real, clock, seed):
    chance, workers, waiting, ran = random.Random(seed), [], {}, Counter()

    def let_workers_take():
        for worker in chance.sample(workers, len(workers)):
            if not worker.job and (name := worker.take()):
                ran[name] += 1
                del waiting[name]
        assert max(running().values(), default=0) <= 2

    def running():
        return Counter(worker.job.id[0] for worker in workers if worker.job)

    with Partition(real, clock) as partition:
        partition.configure(distq.throttle("each", per="customer", count=2), fair_by="customer")
        for step in range(250):
            action, worker = chance.random(), workers and chance.choice(workers)
            if action < 0.4:
                name = f"{chance.choice('abcd')}{step}"
                waiting[name] = chance.choice(["high", "low", "other"])
                put(partition, name, waiting[name])
            elif action < 0.8 and worker and worker.job:
                worker.finish()
            elif action < 0.83 and len(workers) < 6:
                workers.append(Worker(partition, *chance.choice(LISTS)))
            elif action < 0.86 and worker and not worker.job:
                worker.register_death()
                workers.remove(worker)
            let_workers_take()
            if action > 0.9:
                for _ in range(3):
                    partition.tick(0.5)
                    let_workers_take()
                served = {name for worker in workers for name in worker.queue_names()}
                assert [name for name in served if partition.on_queue(name)] == []
                busy = running() + Counter(
                    job[0] for name in {"high", "low", "other"} for job in partition.on_queue(name)
                )
                could_start = {queue for name, queue in waiting.items() if busy[name[0]] < 2}
                assert not [w for w in workers if not w.job and could_start & {*w.queue_names()}]
        assert set(ran.values()) == {1} and len(ran) > 10
        assert partition.violations() == []

"""An RQ application: its producer, its stock ``rq worker`` processes, and its one job."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import redis
import rq
from redis.sentinel import SentinelManagedConnection
from rq.cli.cli import main as rq_command
from rq.exceptions import InvalidJobOperation, NoSuchJobError
from rq.job import Job
from rq.registry import FailedJobRegistry, ScheduledJobRegistry, StartedJobRegistry

import distq
from chaos_run.actors import policies
from chaos_run.actors.base import Actor, rounds
from chaos_run.actors.policies import Demand, Manifest
from chaos_run.history import Recorder, now
from chaos_run.limits import GPU, GPUS, LIMITS
from distq.bridges.registry import open_partition
from distq.bridges.rq.names import HELD_ORIGIN
from distq.queue.admin import Admin
from distq.redis.connection import parse
from distq.redis.keyspace import Client

HORSE_KILLS = "kill_work_horse", "kill_rq_worker_and_horse"
KILL_AT_TAKING = "kill_rq_worker_as_it_takes_a_job"
KILL_CHILD = "kill_celery_child"
AMBUSHES = *HORSE_KILLS, KILL_AT_TAKING, KILL_CHILD
"""A file of such a name asks the next job or worker that sees it to suffer that fault."""

SENTINEL: dict[str, Any] = {}
"""This module is also the configuration file of ``rq worker``."""

QUEUES = "cpu", "box"
_MOST_OF_A_KIND = {"team": 10, "customer": 8, "rate": 6, "borrower": 5, "owner": 3, "gang": 2}
_GANG_SIZE = 2
_TICK = 0.02


def cpu_pool() -> Manifest:
    return distq.pool("cpu", slots=LIMITS["pool cpu"], capacity={"cpu": 100})


def gpu_pool() -> Manifest:
    return distq.pool("box", capacity={GPU: len(GPUS)}, devices={GPU: GPUS})


def work(folder: str, seconds: float, fails_once: bool) -> None:
    """It says at every tick that it runs, so a killed run is known to have lasted until then."""
    job, worker, record = rq.get_current_job(), os.getppid(), Recorder(Path(folder))
    assert job is not None
    run = {"key": key_of(job.id), "began": now(), "devices": distq.assigned().get(GPU, [])}
    record("started", taken_at=_taken_at, taken_from=_taken_from, **run)
    until = now() + seconds
    while now() < until:
        time.sleep(_TICK)
        record("running", began=run["began"])
        for fault in HORSE_KILLS:
            with suppress(FileNotFoundError):
                Path(folder, fault).unlink()
                record("fault", name=fault)
                if fault == HORSE_KILLS[1] and os.getppid() == worker == _worker_pid:
                    record("struck", pid=worker, began=now())
                    os.kill(worker, signal.SIGKILL)
                os.kill(os.getpid(), signal.SIGKILL)
    record("returned", **run)
    if fails_once and not (marker := Path(folder, f"failed-{job.id}")).exists():
        marker.touch()
        raise RuntimeError("a job fails on purpose")


_worker_pid, _taken_at, _taken_from = 0, 0.0, None


def rq_worker(actor: Actor) -> None:
    run_worker(actor, actor.chance.sample(QUEUES, len(QUEUES)))


def run_worker(actor: Actor, queues: Sequence[str]) -> None:
    global _worker_pid
    os.setpgrp()  # RQ may kill its own process group.
    _worker_pid, (_, sentinels, service, _) = os.getpid(), parse(actor.stage.url)
    SENTINEL.update(INSTANCES=sentinels, MASTER_NAME=service)
    _record_takings(actor)
    _note_sources()
    _record_failures(actor)
    _quit_with_the_listener()
    actor.record("arriving", queues=queues)
    with suppress(redis.RedisError):  # RQ's worker quits in an outage, and is started again.
        rq_command(["worker", "--config", __name__, "--name", actor.name, *queues])
    sys.exit(1)


def _quit_with_the_listener() -> None:
    """Stock RQ's pub/sub thread dies if Redis times out. Restart the worker, and note no crash."""
    crash = threading.excepthook

    def on_error(failure: threading.ExceptHookArgs) -> None:
        is_listener = isinstance(failure.thread, redis.client.PubSubWorkerThread)
        if is_listener and isinstance(failure.exc_value, redis.RedisError):
            os._exit(1)
        crash(failure)

    threading.excepthook = on_error


def _record_takings(actor: Actor) -> None:
    dequeue = rq.Worker.dequeue_job_and_maintain_ttl

    def dequeuing(worker: rq.Worker, *arguments: Any) -> Any:
        began = now()
        actor.record("looking", began=began, queues=worker.queue_names())
        if found := dequeue(worker, *arguments):
            global _taken_at
            _taken_at = now()
            actor.record("took", began=began, key=key_of(found[0].id))
            with suppress(FileNotFoundError):
                (actor.stage.folder / KILL_AT_TAKING).unlink()
                actor.record("fault", name=KILL_AT_TAKING)
                actor.record("struck", began=now())
                os.kill(os.getpid(), signal.SIGKILL)
        return found

    mock.patch.object(rq.Worker, "dequeue_job_and_maintain_ttl", dequeuing).start()


def _note_sources() -> None:
    """Note the server whose reply has the job. After a split that reply may come very late, when
    the worker's other thread has already pointed the pool at the new primary.
    """
    latest, read = threading.local(), SentinelManagedConnection.read_response

    def reading(connection: SentinelManagedConnection, *arguments: Any, **options: Any) -> Any:
        latest.address = connection.host, connection.port
        return read(connection, *arguments, **options)

    def noting(pop: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        global _taken_from
        found = pop(*arguments, **options)
        _taken_from = latest.address
        return found

    mock.patch.object(SentinelManagedConnection, "read_response", reading).start()
    for name in ("lpop", "lmove"):
        mock.patch.object(rq.Queue, name, partial(noting, getattr(rq.Queue, name))).start()


def _record_failures(actor: Actor) -> None:
    handle = rq.Worker.handle_job_failure

    def handling(worker: rq.Worker, job: Job, *arguments: Any, **options: Any) -> None:
        if worker._stopped_job_id != job.id:
            actor.record("failed", key=key_of(job.id))
        handle(worker, job, *arguments, **options)

    mock.patch.object(rq.Worker, "handle_job_failure", handling).start()


def job_producer(actor: Actor) -> None:
    recent: deque[tuple[str, Demand, int]] = deque(maxlen=12)
    for n in rounds(0.05):
        with suppress(redis.RedisError):
            actor.informer.sync()
            workloads = actor.informer.snapshot.workloads
            stored = Counter(key.rpartition("/")[2].partition("-")[0] for key in workloads)
            kind = actor.chance.choice(list(_MOST_OF_A_KIND))
            has_room = stored[kind] < _MOST_OF_A_KIND[kind]
            if has_room and kind == "gang":
                _submit_gang(actor, f"gang-{actor.name}-{n}")
            elif has_room:
                retries = actor.chance.choice([0, 0, 0, 1])
                recent.append((f"{kind}-{actor.name}-{n}", _demand(actor, kind), retries))
                _submit(actor, *recent[-1])
            if recent and actor.chance.random() < 0.1:
                _meddle(actor, *actor.chance.choice(recent))
            if actor.chance.random() < 0.05:
                delete_blocked(actor.client, actor.record)


def operator(actor: Actor) -> None:
    """Has jobs recalled, recounted and moved in the tree, but changes no limit that binds."""
    chance = actor.chance
    for _ in rounds(0.7):
        with suppress(redis.RedisError):
            set_paused(actor.client, chance.random() < 0.1)
            name, selector = chance.choice("xy"), chance.choice(["team", "customer", "!rate"])
            roll = chance.random()
            if roll < 0.3:
                per = chance.choice([None, "customer"])
                distq.apply(
                    actor.client, [distq.throttle(name, selector=selector, count=999, per=per)]
                )
            elif roll < 0.5:
                distq.delete(actor.client, f"Throttle/default/{name}")
            elif roll < 0.6:
                settings = distq.Settings(
                    fair_by=chance.choice([None, "customer", "team"]),
                    keep_room_after=chance.choice([1, 300]),
                )
                distq.apply(actor.client, [], settings=settings)


def set_paused(client: Client, paused: bool) -> None:
    Admin(open_partition(client, "default")).set_paused(paused)


def _demand(actor: Actor, kind: str) -> Demand:
    if kind in ("borrower", "owner"):
        return policies.of_a_share(actor.chance, kind)
    demand = {
        "team": policies.of_a_team(actor.chance, actor.chance.randint(3, 6)),
        "gang": policies.of_a_team(actor.chance, actor.chance.randint(2, 4)),
        "customer": policies.of_a_customer(actor.chance),
        "rate": policies.under_a_rate("slowly metered"),
    }[kind]
    demand.uses["pool cpu"] = 1
    return demand


def _submit(
    actor: Actor, job_id: str, demand: Demand, retries: int, *, is_new: bool = True
) -> None:
    chance, client, key = actor.chance, actor.client, key_of(job_id)
    labels = dict(demand.labels)
    arguments = str(actor.stage.folder), demand.seconds * 2, chance.random() < 0.1 + retries / 2
    retry = rq.Retry(retries, chance.choice([0, 1])) if retries else None
    own: dict[str, Any] = {"requests": demand.requests, "labels": labels}
    if share := labels.pop(policies.SHARE_LABEL, None):
        own |= {"share": share, "preemptible": True}
    options: dict[str, Any] = {"job_id": job_id, "retry": retry, "result_ttl": -1}
    actor.record("submitting", keys=[key], gang=None, size=1, **demand.facts())
    with _sending(actor, [key], 1 + retries, is_new=is_new):
        if chance.random() < 0.5:
            queue = distq.Queue("box" if share else "cpu", connection=client)
            later = partial(queue.enqueue_in, timedelta(seconds=chance.uniform(0, 2)))
            enqueue = later if chance.random() < 0.2 else queue.enqueue
            enqueue(work, args=arguments, meta={"distq": own}, **options)
        else:
            distq.submit(client, work, arguments, **own, **options)


def _submit_gang(actor: Actor, name: str) -> None:
    demand, keys = _demand(actor, "gang"), _members(name)
    actor.record("submitting", keys=keys, gang=name, size=_GANG_SIZE, **demand.facts())
    with _sending(actor, keys, 1):
        distq.submit_many(
            actor.client,
            [{"job_id": key.rpartition("/")[2]} for key in keys],
            func=work,
            args=(str(actor.stage.folder), 0.2, False),
            requests=demand.requests,
            labels=demand.labels,
            gang=distq.Gang(name, _GANG_SIZE),
            result_ttl=-1,
        )


@contextmanager
def _sending(actor: Actor, keys: list[str], times: int, *, is_new: bool = True) -> Iterator[None]:
    """Each job may run so many ``times``. One that is not new may be running, and be refused."""
    began = now()
    for key in keys:
        actor.record("may_run", key=key, times=times)
    try:
        yield
    except distq.InputError as error:
        if is_new:
            actor.record("refused", keys=keys, began=began, error=str(error))
    else:
        for key in keys if is_new else ():
            actor.record("must_run", key=key, began=began)
    finally:
        actor.record("sent", keys=keys, times=times, began=began)


def _members(gang: str) -> list[str]:
    return [key_of(f"{gang}-{n}") for n in range(_GANG_SIZE)]


def _meddle(actor: Actor, job_id: str, demand: Demand, retries: int) -> None:
    key, client = key_of(job_id), actor.client
    actions = ["delete", "cancel"] + ["requeue", "resubmit", "reorder"] * 2
    action = actor.chance.choice(actions)
    # It may be running, or have ended already.
    with suppress(distq.InputError, InvalidJobOperation, NoSuchJobError):
        if action == "resubmit":
            _submit(actor, job_id, demand, retries, is_new=False)
        elif action == "reorder":
            # Among a share's jobs, a priority would be a new cause for preemption.
            distq.set_priority(
                client, key, 0 if GPU in demand.requests else actor.chance.randint(-1, 1)
            )
        elif action == "requeue":
            _requeue(client, actor.record, key)
        else:
            actor.record("deleting", keys=[key])
            cancel = partial(distq.delete, client, key)
            (cancel if action == "delete" else Job.fetch(job_id, client).cancel)()


def _requeue(client: Client, record: Recorder, key: str) -> None:
    began = now()
    record("may_run", key=key, times=1)
    if distq.requeue(client, key):
        record("must_run", key=key, began=began)


def delete_blocked(client: Client, record: Recorder) -> None:
    workloads = distq.status(client).to_dict()["workloads"]
    if keys := [key for key, w in workloads.items() if "Throttle/default/never" in w["message"]]:
        record("deleting", keys=keys)
        distq.delete(client, keys)


def requeue_the_failed(client: Any, record: Recorder, queues: Sequence[str]) -> list[str]:
    """As an operator would. Returns the jobs that are failed, or wait for a retry."""
    delete_blocked(client, record)
    queues = [*queues, HELD_ORIGIN]  # A job fails there if a failover undid the choice of its pool.
    is_quiet = not any(ScheduledJobRegistry(name, client).count for name in queues)
    workloads = distq.status(client).to_dict()["workloads"].values()
    if is_quiet and all(w["state"] == "deferred" or w["reason"] == "NeverDue" for w in workloads):
        for name in queues:  # For the ends that RQ could not record. It would wait for 90 s.
            StartedJobRegistry(name, client).cleanup(time.time() + 3600)
    failed, scheduled = (
        [job_id for name in queues for job_id in kind(name, client).get_job_ids(cleanup=False)]
        for kind in (FailedJobRegistry, ScheduledJobRegistry)
    )
    statuses = {job_id: client.hget(Job.key_for(job_id), "status") for job_id in failed}
    # RQ records the end of a job that an emptied Redis has lost, but distq no longer knows it.
    is_whole = partial(client.hexists, key="distq")
    scheduled = [job_id for job_id in scheduled if is_whole(Job.key_for(job_id))]
    failed = [i for i in failed if statuses[i] != b"finished" and is_whole(Job.key_for(i))]
    for job_id in failed:
        if job_id.startswith("gang") and statuses[job_id] == b"failed":
            # Its gang is stopped, and it could not run again alone.
            record("deleting", keys=_members(job_id.rpartition("-")[0]))
    failed = [job_id for job_id in failed if not job_id.startswith("gang")]
    for job_id in failed:
        _requeue(client, record, key_of(job_id))
    return [*failed, *scheduled]


def key_of(job_id: str) -> str:
    return f"Job/default/{job_id}"

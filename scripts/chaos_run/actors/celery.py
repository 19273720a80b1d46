"""Celery's tasks, their producers, and real Celery workers with a prefork pool."""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import redis
from celery import Celery, signals

import distq
import distq.celery
from chaos_run.actors import policies
from chaos_run.actors.base import Actor, rounds, until_it_works
from chaos_run.actors.jobs import KILL_CHILD, key_of
from chaos_run.actors.policies import Demand, Manifest
from chaos_run.history import Recorder, now
from chaos_run.limits import DEFAULT_LEASE, GPU, GPUS, PULSE, SHORT_CELERY_LEASE
from distq.redis.keyspace import Client

_MOST_STORED, _SLOTS = 40, 4


def limits() -> list[Manifest]:
    return [*policies.throttles(), distq.pool("celery", devices={GPU: GPUS})]


def make_app(actor: Actor) -> Celery:
    app = Celery("chaos", broker=actor.stage.broker.read_text())
    client = until_it_works(lambda: actor.client)
    distq.celery.install(app, client, **actor.stage.unless_defaults(lease=SHORT_CELERY_LEASE))
    app.conf.chaos_lease = DEFAULT_LEASE if actor.stage.has_defaults else SHORT_CELERY_LEASE
    app.conf.update(worker_lost_wait=0.2, worker_enable_remote_control=False)
    app.conf.update(worker_hijack_root_logger=False, worker_redirect_stdouts=False)
    late = {"acks_late": True, "reject_on_worker_lost": True}
    for name, options in (("early", {}), ("late", late)):
        app.task(work, name=name, bind=True, shared=False, **options)
    return app


def work(task: Any, folder: str, seconds: float, setback: str | None) -> None:
    """It says at every tick that it runs, so a killed run is known to have lasted until then."""
    record, key = Recorder(Path(folder)), key_of(task.request.id)
    run: dict[str, Any] = {"key": key, "began": now(), "devices": distq.assigned().get(GPU, [])}
    worker = {"worker": os.getppid(), "lease": task.app.conf.chaos_lease}
    record("started", taken_at=task.request.taken_at, **worker, **run)
    while now() < run["began"] + seconds:
        time.sleep(PULSE)
        record("running", began=run["began"])
        with suppress(FileNotFoundError):
            Path(folder, KILL_CHILD).unlink()
            record("fault", name=KILL_CHILD)
            record("may_run", key=key, times=1)
            os.kill(os.getpid(), signal.SIGKILL)
    record("returned", **run)
    if setback and not (marker := Path(folder, f"failed-{task.request.id}")).exists():
        marker.touch()
        record("may_run", key=key, times=1)
        raise task.retry(countdown=0.1) if setback == "retry" else distq.BackOff(0.2)


def worker(actor: Actor) -> None:
    def noting_takings(request: Any, **_: Any) -> None:
        request.request_dict["taken_at"] = now()

    signals.task_received.connect(noting_takings)
    os.setpgrp()
    options = {"concurrency": _SLOTS, "without_mingle": True, "without_gossip": True}
    make_app(actor).Worker(hostname=actor.name, quiet=True, **options).start()


def producer(actor: Actor) -> None:
    app, chance = make_app(actor), actor.chance
    for n in rounds(0.04):
        with suppress(redis.RedisError, distq.celery.RedisAway):
            if actor.client.hlen("distq:{partition:default}:tasks") >= _MOST_STORED:
                continue
            demand, name = _demand(actor), f"{actor.name}-{n}"
            options: dict[str, Any] = {"task_id": name, "countdown": chance.choice([0, 0, 0, 0.3])}
            options["distq"] = {"labels": demand.labels, "requests": demand.requests}
            setback = chance.choices([None, "retry", "back-off"], [30, 4, 1])[0]
            began, key = now(), key_of(name)
            actor.record("submitting", keys=[key], gang=None, size=1, **demand.facts())
            actor.record("may_run", key=key, times=1)
            task = app.tasks[chance.choice(["early", "late"])]
            task.apply_async([str(actor.stage.folder), demand.seconds, setback], **options)
            actor.record("must_run", key=key, began=began)
            if chance.random() < 0.03:
                actor.record("deleting", keys=[key])
                distq.delete(actor.client, key)


def _demand(actor: Actor) -> Demand:
    chance = actor.chance
    return chance.choice(
        [
            policies.of_a_team(chance, chance.randint(1, 6)),
            policies.of_a_customer(chance),
            policies.under_a_rate("metered"),
            Demand({}, {GPU: chance.randint(1, 3)}, seconds=0.2),
        ]
    )


def requeue_the_failed(client: Client) -> list[str]:
    """A task without acks_late fails with its worker or its child."""
    return distq.requeue(client, selector="distq/task")

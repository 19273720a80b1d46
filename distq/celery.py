"""distq's limits for a Celery application, on any broker. It needs the extra ``celery``."""

from __future__ import annotations

import sys

from celery import Celery

from distq.bridges.celery.installation import Installation, RedisAway
from distq.bridges.celery.sending import intercept_commits, intercept_revoking, intercept_sending
from distq.bridges.celery.worker import Step
from distq.clock import Duration
from distq.redis.transport import Client
from distq.store.partition import DEFAULT_PARTITION

__all__ = ["RedisAway", "install"]


def install(
    app: Celery,
    redis_url: str | Client,
    *,
    partition: str = DEFAULT_PARTITION,
    namespace: str = "default",
    global_rate_limits: bool = False,
    lease: Duration = 30,
    broker_name: str | None = None,
) -> None:
    """Have the app's tasks wait in distq until their limits have room.

    Call it in the module that makes the app, so that producers and workers both run it. With
    ``global_rate_limits``, a task's ``rate_limit`` holds for all workers together. The room of a
    worker's tasks comes back once it has been silent for ``lease``. Apps that share a partition and
    have different brokers each need a ``broker_name``, unless their virtual hosts differ.
    """
    options = partition, namespace, global_rate_limits, lease, broker_name
    installation = Installation(app, redis_url, *options)
    is_new = Installation.of(app) is None
    installation.attach()
    if is_new:
        intercept_sending(app)
        intercept_revoking()
        if "django" in sys.modules:
            intercept_commits()
        app.steps["consumer"].add(Step)

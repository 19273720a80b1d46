"""Have an RQ worker run the callback, webhooks and dependents of a job whose own worker is gone."""

from __future__ import annotations

import json
import logging
import secrets

from rq import Queue

from distq.bridges.rq import hooks
from distq.bridges.rq.names import text
from distq.redis.keyspace import Keyspace

log = logging.getLogger("distq")


def enqueue_follow_up(space: Keyspace, entry: bytes | str) -> None:
    """``entry`` is one of those that ``abandoning.lua`` has listed."""
    client, (prefix, job_id, queue) = space.client, text(entry).split(" ", 2)
    link = json.loads(client.hget(f"{prefix}:job:{job_id}", hooks.FIELD) or "{}")
    with client.pipeline() as pipeline:
        pipeline.lrem(space.key("follow_ups"), 1, entry)
        try:
            own = Queue(queue, client, serializer=link.get("serializer")).create_job(
                hooks.follow_up, [job_id], job_id=f"distq-{secrets.token_hex(8)}", result_ttl=0
            )
            pipeline.hset(f"{prefix}:job:{own.id}", mapping=own.to_dict())
            pipeline.lpush(f"{prefix}:queue:{queue}", own.id)
        except Exception as error:  # It is the user's serializer, and may raise anything.
            log.error(
                "%s: its on_failure is not run, for want of its serializer: %s", job_id, error
            )
        pipeline.execute()

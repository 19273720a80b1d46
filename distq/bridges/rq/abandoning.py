"""What it takes to retry or fail a job whose worker is gone, without running the user's code."""

from __future__ import annotations

import json
import logging
import secrets
import zlib
from base64 import b64encode
from typing import Any

from rq import Queue

from distq.bridges.rq import hooks
from distq.bridges.rq.names import job_id_of
from distq.bridges.rq.requests import DueJob, FollowUp
from distq.redis.request import Blob

log = logging.getLogger("distq")


def encode_error(text: str) -> str:
    return b64encode(zlib.compress(text.encode())).decode()


def follow_up_for(client: Any, job: DueJob) -> FollowUp | None:
    """None if the job has no callback, webhook or dependent that its failure bears on."""
    job_id = job_id_of(job.key)
    key = f"{job.prefix}:job:{job_id}"
    text, webhooks = client.hmget(key, [hooks.FIELD, "webhooks"])
    link = json.loads(text or "{}")
    if not (link.get("on_failure") or webhooks or client.exists(f"{key}:dependents")):
        return None
    try:
        own = Queue(job.queue or "", client, serializer=link.get("serializer")).create_job(
            hooks.follow_up, [job_id], job_id=f"distq-{secrets.token_hex(8)}", result_ttl=0
        )
        return FollowUp(own.id, {name: Blob(value) for name, value in own.to_dict().items()})
    except Exception as error:  # It is the user's serializer, and may raise anything.
        log.error("%s: its on_failure is not run, for want of its serializer: %s", job.key, error)
        return None

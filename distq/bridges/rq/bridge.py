"""A worker's side of the bridge: release jobs to RQ, and notice their ends."""

from __future__ import annotations

from collections.abc import Mapping

from rq import Queue
from rq.job import Job
from rq.utils import now, utcformat

from distq.bridges.rq.reconciling import Check, Reconciler
from distq.bridges.rq.scripts import CHECKED, DUE, RELEASE
from distq.scripting.keyspace import Keyspace
from distq.store.scripts import new_nonce

ROUND_EVERY_MS = 500


def release(space: Keyspace, queues: Mapping[str, str]) -> None:
    """Put these keys of the outbox on their queues, in one step. Anybody may, and at any time."""
    jobs = [(key, key.rpartition("/")[2], queue) for key, queue in queues.items()]
    call = RELEASE(jobs=jobs, at=utcformat(now()))
    call.keys = [Queue.redis_queues_keys]
    for _, job_id, queue in jobs:
        call.keys += Job.key_for(job_id), Queue.redis_queue_namespace_prefix + queue
    space.send(call)


def run_round(space: Keyspace) -> int | None:
    """Release what a dead worker left in the outbox, and check the jobs that are due.

    Returns the milliseconds until the next round, or None if no job is left.
    """
    due = space.send(DUE(), safe=True).data  # Its decisions may be another worker's, and new.
    if due["outbox"]:
        release(space, due["outbox"])
    checks = [Check(*row) for row in due["jobs"]]
    findings = Reconciler(space.client, due["now"]).findings(checks)
    jobs = [
        (check.key, check.uid, finding) for check, finding in zip(checks, findings, strict=True)
    ]
    if not space.send(CHECKED(nonce=new_nonce(), jobs=jobs)).data["left"]:
        return None
    return 1 if due["more"] else ROUND_EVERY_MS

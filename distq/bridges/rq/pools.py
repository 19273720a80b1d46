"""Which pools have RQ workers, and which jobs are on a queue that they should not be on."""

from __future__ import annotations

import logging
from contextlib import suppress
from typing import Any

import redis

from distq.bridges.rq.requests import DueJob, Survey
from distq.bridges.rq.workers import Workers
from distq.cache.snapshot import Snapshot
from distq.profiles.jobs.api import Job
from distq.profiles.jobs.profile import Jobs
from distq.store.apply import edit
from distq.store.informer import Informer

log = logging.getLogger("distq")

_POOLS_PER_SURVEY = 5


def jobs_profile(snapshot: Snapshot) -> Jobs:
    profile = snapshot.profiles[Jobs.name]
    assert isinstance(profile, Jobs)
    return profile


def is_stranded(snapshot: Snapshot, job: DueJob, now: int) -> bool:
    workload, decision = snapshot.workloads.get(job.key), snapshot.decisions.get(job.key)
    if not (isinstance(workload, Job) and decision and decision.clusters and job.queue):
        return False
    if f"Pool/{decision.clusters[0]}" in snapshot.undecodable:
        return False
    members = snapshot.members.get(workload.gang or "", {}).values()
    wave = [member for member in members if isinstance(member, Job)][: workload.gang_size]
    return jobs_profile(snapshot).should_move(wave or [workload], decision, job.queue, now)


def mark_unserved_pools(informer: Informer, survey: Survey) -> None:
    """A pool's status says that it has no workers, but only while another pool has some."""
    with informer.lock:
        count = jobs_profile(informer.snapshot).pool_count
        if survey.number % max(count // _POOLS_PER_SURVEY, 2) != 1:
            return
        informer.sync()
        pools = jobs_profile(informer.snapshot).pools()
    applications = [Workers(informer.space.client, prefix) for prefix in survey.prefixes]
    workers = {
        pool.key: [w for its in applications for w in its.some_of(pool.queue) if w.birth]
        for pool in (pools if len(pools) > 1 else ())
    }
    # A killed worker's record stays for minutes, so records count only if connections tell nothing.
    served = {key for key, some in workers.items() if any(w.is_connected for w in some)}
    served = served or {key for key, some in workers.items() if some}
    unserved = workers.keys() - served if served else set()

    def mark(key: str, manifest: dict[str, Any]) -> dict[str, Any]:
        log.info("%s has %s", key, "no RQ worker" if key in unserved else "RQ workers again")
        return manifest | {"status": {"noWorkers": True} if key in unserved else None}

    if wrong := [pool.key for pool in pools if pool.status.no_workers != (pool.key in unserved)]:
        with suppress(redis.OutOfMemoryError):
            edit(informer.space, wrong, mark)

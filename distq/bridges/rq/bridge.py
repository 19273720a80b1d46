"""The bridge's side of the interface. RQ itself is imported only once there are jobs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import msgspec

from distq.bridges.interface import Bridge
from distq.bridges.rq.names import ENDED, own_prefix, rq_time
from distq.bridges.rq.records import records_by_key
from distq.bridges.rq.requests import (
    Amend,
    Drop,
    Due,
    FindGhosts,
    Finding,
    ReadDue,
    Recorded,
    RecordFindings,
    Release,
)
from distq.profiles.jobs.api import Job
from distq.redis.keyspace import Keyspace
from distq.redis.request import chunks
from distq.store.partition import OBJECTS_PER_CALL, new_nonce

if TYPE_CHECKING:
    from distq.store.informer import Informer

_STATUS_WORDS = {"deferred": "waits for other jobs", "scheduled": "waits for its time"}


class RqBridge(Bridge):
    name = "rq"
    lua_extension = "bridges.rq.lua.lib.extension"
    control_key = "Jobs"

    def deliver(self, partition: Keyspace, destinations: Mapping[str, str]) -> None:
        """Release admitted jobs to their queues, in one step. Anybody may, and at any time."""
        partition.send(Release(list(destinations.items()), own_prefix(), rq_time()))

    def reconcile(self, informer: Informer) -> int | None:
        """One round: release what a dead worker has admitted, take in what RQ has brought back,
        and compare with RQ the jobs whose turn it is.
        """
        from distq.bridges.rq.intake import count_running, hold_due
        from distq.bridges.rq.pools import mark_unserved_pools
        from distq.bridges.rq.reconciling import Reconciler

        space = informer.space
        # Its decisions may be another worker's, and new.
        due = msgspec.convert(space.send(ReadDue(own_prefix()), durable=True).data, Due)
        if due.unreleased:
            self.deliver(space, dict(due.unreleased))
        if due.intake:
            hold_due(space, due.intake)
        findings: list[Finding] = []
        for prefix in {job.prefix for job in due.jobs}:
            own = [job for job in due.jobs if job.prefix == prefix]
            findings += Reconciler(informer, prefix).findings(own)
        request = RecordFindings(new_nonce(), findings, own_prefix(), rq_time())
        recorded = msgspec.convert(space.send(request).data, Recorded)
        if (survey := recorded.survey) is not None:
            mark_unserved_pools(informer, survey)
            if survey.outside:
                count_running(informer, survey.outside[:OBJECTS_PER_CALL])
        return recorded.pause

    def delete_unstored(self, partition: Keyspace, keys: Sequence[str]) -> set[str]:
        jobs = [
            job for job in records_by_key(partition, keys).values() if job.is_not_due(partition)
        ]
        deleted = set[str]()
        is_full = bool(jobs) and partition.is_memory_full()
        for chunk in chunks(jobs, OBJECTS_PER_CALL):
            drops = [
                Drop(j.prefix, j.workload.name, j.workload.key, j.status, is_full) for j in chunk
            ]
            done = partition.send(Amend(new_nonce(), drops)).data["done"]
            deleted.update(drops[position].key for position in done)
        return deleted

    def whereabouts(self, partition: Keyspace, key: str) -> str | None:
        if (job := records_by_key(partition, [key]).get(key)) is None:
            return None
        if job.status in ENDED:
            return f"has ended, and its status in RQ is {job.status}"
        if job.status in _STATUS_WORDS:
            return f"{_STATUS_WORDS[job.status]}, and takes no room until it is due"
        return "is due, and a distq worker has yet to take it in"

    def violations(self, informer: Informer) -> Iterator[str]:
        workloads = informer.snapshot.workloads.items()
        submitted = [key for key, w in workloads if isinstance(w, Job) and w.metadata.uid]
        for keys in chunks(submitted):
            for key in informer.space.send(FindGhosts(keys)).data["keys"]:
                yield f"{key}: RQ has no such job, so it would never end: delete it"

    def counters(self, partition: Keyspace) -> Iterator[tuple[str, str, int]]:
        count = partition.client.hget(partition.key("meta"), "rq_outside")
        yield "jobs_outside_quota", "RQ jobs that ran without being admitted", int(count or 0)

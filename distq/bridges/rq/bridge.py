"""The bridge's side of the interface. RQ itself is imported only once there are jobs."""

from __future__ import annotations

from collections.abc import Mapping

from distq.bridges.interface import Bridge
from distq.bridges.rq.requests import AdmittedJob, ReadDue, RecordFindings, Release
from distq.redis.keyspace import Keyspace
from distq.redis.request import ExternalKey
from distq.store.partition import new_nonce

_RECONCILE_EVERY_MS = 500


class RqBridge(Bridge):
    lua_extension = "bridges.rq.lua.lib.extension"
    control_key = "Jobs"

    def deliver(self, partition: Keyspace, destinations: Mapping[str, str]) -> None:
        """Release admitted jobs to their queues, in one step. Anybody may, and at any time."""
        from rq import Queue
        from rq.job import Job
        from rq.utils import now, utcformat

        jobs = []
        for key, queue in destinations.items():
            job_id, queue_key = key.rpartition("/")[2], Queue.redis_queue_namespace_prefix + queue
            jobs.append(
                AdmittedJob(
                    key, job_id, queue, ExternalKey(Job.key_for(job_id)), ExternalKey(queue_key)
                )
            )
        partition.send(Release(jobs, ExternalKey(Queue.redis_queues_keys), utcformat(now())))

    def reconcile(self, partition: Keyspace) -> int | None:
        """Release what a dead worker has admitted, and compare the jobs that are due with RQ."""
        from distq.bridges.rq.cancellations import read_cancellations
        from distq.bridges.rq.reconciling import DueJob, Reconciler

        # Its decisions may be another worker's, and new.
        due = partition.send(ReadDue(), durable=True).data
        if due["unreleased"]:
            self.deliver(partition, due["unreleased"])
        jobs = [DueJob(*row) for row in due["jobs"]]
        found = Reconciler(partition.client, due["now"]).findings(jobs)
        findings = [(job.key, job.uid, finding) for job, finding in zip(jobs, found, strict=True)]
        canceled, position = read_cancellations(
            partition.client, due.get("cancellations"), due["now"]
        )
        if not partition.send(RecordFindings(new_nonce(), findings, canceled, position)).data[
            "left"
        ]:
            return None
        return 1 if due["more"] or canceled else _RECONCILE_EVERY_MS

"""The status of Kueue's queues, for kubectl. It is written now and then, not with each decision."""

from __future__ import annotations

from collections import Counter

from distq.bridges.kubernetes.intake import Endpoint
from distq.bridges.kubernetes.protocol import ApiError, Object, Server
from distq.bridges.kubernetes.writers.context import condition
from distq.cache.snapshot import Snapshot
from distq.limits.share import Share
from distq.model.decision import Misconfigured, QueueStopped
from distq.model.quantity import format_amount
from distq.model.share import GROUP, ClusterQueue, LocalQueue
from distq.model.times import format_time

Queue = tuple[str, str]
"""Its key and its uid."""


def statuses(snapshot: Snapshot) -> dict[Queue, Object]:
    counts, shares = Counter[tuple[str, bool]](), snapshot.shares
    for key, workload in snapshot.workloads.items():
        if workload.counts(snapshot.settings) and (
            local := shares.local_queue(workload.local_queue)
        ):
            is_admitted = bool(snapshot.ledger.held(key))
            counts[local.key, is_admitted] += 1
            counts[local.share, is_admitted] += 1
    found = {}
    for key, queue in snapshot.resources.items():
        if not isinstance(queue, ClusterQueue | LocalQueue):
            continue
        problem = _problem(snapshot, queue)
        said = (problem.reason, str(problem)) if problem else ("Ready", "it admits workloads")
        status = found[key, queue.metadata.uid] = {
            "pendingWorkloads": counts[key, False],
            "admittedWorkloads": counts[key, True],
            "reservingWorkloads": counts[key, True],
            "conditions": [condition("Active", problem is None, *said)],
        }
        if key in shares.by_key:
            usage = _usage(snapshot, shares.by_key[key])
            status |= {"flavorsUsage": usage, "flavorsReservation": usage}
    return found


def _problem(snapshot: Snapshot, queue: ClusterQueue | LocalQueue) -> Misconfigured | None:
    key = queue.share if isinstance(queue, LocalQueue) else queue.key
    if (share := snapshot.shares.by_key.get(key)) is None:
        return Misconfigured(f"{key} does not exist", "QueueNotFound")
    if (policy := queue.spec.stop_policy) != "None":
        return QueueStopped(f"{queue.key} has the stopPolicy {policy}", "QueueStopped")
    return snapshot.shares.problem(share)


def _usage(snapshot: Snapshot, share: Share) -> list[Object]:
    used, flavors = snapshot.ledger.used.get(share.key, {}), dict[str, list[Object]]()
    for flavor in (each for group in share.queue.spec.resource_groups for each in group.flavors):
        for quota in flavor.resources:
            total = used.get(f"{quota.name}@{flavor.name}", 0)
            amounts = {"total": total, "borrowed": max(total - quota.nominal_quota.millis, 0)}
            figures = {field: format_amount(quota.name, n) for field, n in amounts.items()}
            flavors.setdefault(flavor.name, []).append({"name": quota.name} | figures)
    return [{"name": name, "resources": resources} for name, resources in flavors.items()]


class StatusWriter:
    def __init__(self, api: Server) -> None:
        self._api = api
        self._written: dict[Queue, Object] = {}

    def write(self, wanted: dict[Queue, Object], now: int) -> None:
        """One queue's error does not keep the others from being written."""
        self._written = {queue: old for queue, old in self._written.items() if queue in wanted}
        failure = None
        for queue, status in wanted.items():
            if status != (old := self._written.get(queue, {})):
                changes = {field: new for field, new in status.items() if new != old.get(field)}
                if "conditions" in changes:
                    since = {"lastTransitionTime": format_time(now)}
                    changes["conditions"] = [each | since for each in status["conditions"]]
                try:
                    self._patch(queue[0], changes)
                    self._written[queue] = status
                except ApiError as error:
                    failure = error
        if failure is not None:
            raise failure

    def _patch(self, key: str, changes: Object) -> None:
        kind, *names = key.split("/")
        for version in ("v1beta2", "v1beta1"):
            path = Endpoint(f"{GROUP}/{version}", kind).path(*["", *names][-2:])
            try:
                self._api.request("PATCH", f"{path}/status", {"status": changes})
                return
            except ApiError as error:
                if error.status != 404:
                    raise

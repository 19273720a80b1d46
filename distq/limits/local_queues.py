"""Which share a workload is charged to, and whether it may ask anything of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from distq.limits.share import Cohort, Share, cohort_key
from distq.model.decision import Misconfigured, QueueStopped
from distq.model.gang import home_namespace
from distq.model.pod_set import NodeNeeds
from distq.model.quantity import Amounts, Charges
from distq.model.selector import Selector
from distq.model.share import ClusterQueue, CohortPolicy, KueuePolicy, LocalQueue, ResourceFlavor
from distq.model.workload import Workload

SHARES = ClusterQueue.kind
"""The name under which room that is freed in any share is announced."""

REASONS = ("QueueNotFound", "QueueStopped", "InvalidQueue", "NamespaceNotSelected", "Unsupported")
"""The reasons for which a share turns a workload away."""

_EVERYTHING = Selector()


def is_share(account: object) -> bool:
    return isinstance(account, str) and account.startswith("ClusterQueue/")


def share_part(charges: Charges) -> tuple[str, Amounts] | None:
    return next((part for part in charges.items() if is_share(part[0])), None)


def throttles_part(charges: Charges) -> Charges:
    """The throttles' part of what a waiter requests, which never names a cluster."""
    return {account: amounts for account, amounts in charges.items() if not is_share(account)}


class Shares:
    def __init__(
        self, usage: Callable[[str], Amounts], covers: Callable[[Selector, str], bool]
    ) -> None:
        self.by_key: dict[str, Share] = {}
        self.draining: set[str] = set()
        """The ClusterQueues and LocalQueues whose work is to be evicted."""
        self._usage, self._covers = usage, covers
        self._cohorts: dict[str, Cohort] = {}
        self._objects: dict[str, KueuePolicy] = {}
        self._local_queues: dict[str, dict[str, LocalQueue]] = {}
        """The LocalQueues by their share."""
        self._resolved: dict[str, Share] = {}
        """The share of each LocalQueue that is known to be valid."""

    def put(self, key: str, new: KueuePolicy | None) -> None:
        old = self._objects.pop(key, None)
        self._resolved = {}
        self.draining.discard(key)
        if isinstance(old, LocalQueue):
            del self._local_queues[old.share][key]
            if not self._local_queues[old.share]:
                del self._local_queues[old.share]
        elif (share := self.by_key.pop(key, None)) is not None:
            share.leave()
            if not share.cohort.shares:
                del self._cohorts[share.cohort.key]
        if new is None:
            return
        self._objects[key] = new
        if isinstance(new, ClusterQueue | LocalQueue) and new.spec.stop_policy == "HoldAndDrain":
            self.draining.add(key)
        if isinstance(new, LocalQueue):
            self._local_queues.setdefault(new.share, {})[key] = new
        elif isinstance(new, ClusterQueue):
            name = cohort_key(new)
            self.by_key[key] = Share(new, self._cohorts.setdefault(name, Cohort(name)))
            self.refresh(key)

    def refresh(self, account: str) -> None:
        if share := self.by_key.get(account):
            share.set_usage(self._usage(account))

    def local_queue(self, key: str | None) -> LocalQueue | None:
        found = self._objects.get(key or "")
        return found if isinstance(found, LocalQueue) else None

    def node_needs(self, flavors: Iterable[str]) -> NodeNeeds:
        """What is added to a Pod, so that it runs on the nodes of these flavors."""
        found = (self._objects.get(f"{ResourceFlavor.kind}/{name}") for name in sorted({*flavors}))
        specs = [each.spec for each in found if isinstance(each, ResourceFlavor)]
        return NodeNeeds(
            node_selector={key: value for spec in specs for key, value in spec.node_labels.items()},
            tolerations=tuple(dict.fromkeys(each for spec in specs for each in spec.tolerations)),
        )

    def of(self, workload: Workload) -> Share | None:
        """The workload's share, even if that share turns it away."""
        key = workload.local_queue or ""
        if (share := self._resolved.get(key)) is not None:
            return share
        local = self.local_queue(key)
        return self.by_key.get(local.share) if local else None

    def admitting(self, workload: Workload) -> Share:
        """The share that a workload names. Raises Misconfigured if the share turns it away."""
        key = workload.local_queue or ""
        if (share := self._resolved.get(key)) is None:
            share = self._resolved[key] = self._resolve(key)
        if (selector := share.queue.spec.namespace_selector) == _EVERYTHING:
            return share
        namespace = home_namespace(workload.metadata)
        if selector is None or not self._covers(selector, namespace):
            why = "is not set, and so selects no namespace" if selector is None else ""
            message = f"spec.namespaceSelector {why or f'does not select {namespace!r}'}"
            raise Misconfigured(f"{share.key}: {message}", "NamespaceNotSelected")
        return share

    def _resolve(self, key: str) -> Share:
        if (local := self.local_queue(key)) is None:
            raise Misconfigured(f"{key} does not exist", "QueueNotFound")
        if (share := self.by_key.get(local.share)) is None:
            raise Misconfigured(f"{key} names {local.share}, which does not exist", "QueueNotFound")
        if (problem := self.problem(share)) is not None:
            raise problem
        if local.spec.stop_policy != "None":
            raise _stopped(local)
        return share

    def problem(self, share: Share) -> Misconfigured | None:
        """Why a share admits nothing at all."""
        queue, cohort = share.queue, self._objects.get(share.cohort.key)
        flavors = sorted({f"{ResourceFlavor.kind}/{flavor}" for flavor, _ in queue.quotas})
        for part in filter(None, (queue, cohort, *map(self._objects.get, flavors))):
            if part.unsupported:
                message = f"{part.key} has {part.unsupported}, which distq does not implement"
                return Misconfigured(message, "Unsupported")
        for missing in (flavor for flavor in flavors if flavor not in self._objects):
            return Misconfigured(
                f"{queue.key} names {missing}, which does not exist", "InvalidQueue"
            )
        if queue.problem:
            return Misconfigured(f"{queue.key}: {queue.problem}", "InvalidQueue")
        return None if queue.spec.stop_policy == "None" else _stopped(queue)

    def local_queues_under(self, policy: KueuePolicy) -> Iterator[LocalQueue]:
        """The LocalQueues whose workloads an object bears on."""
        keys = [policy.key]
        if isinstance(policy, LocalQueue):
            yield policy
        elif isinstance(policy, CohortPolicy) and policy.key in self._cohorts:
            keys = list(self._cohorts[policy.key].shares)
        elif isinstance(policy, ResourceFlavor):
            shares = self.by_key.values()
            keys = [s.key for s in shares if any(f == policy.name for f, _ in s.queue.quotas)]
        for key in keys:
            yield from self._local_queues.get(key, {}).values()


def _stopped(queue: ClusterQueue | LocalQueue) -> QueueStopped:
    return QueueStopped(f"{queue.key} has the stopPolicy {queue.spec.stop_policy}", "QueueStopped")

"""Which share a workload is charged to, and whether it may ask anything of it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from math import inf
from urllib.parse import quote, unquote

from distq.limits.cohort import Cohort, Quota, by_resource
from distq.limits.share import Share
from distq.model.decision import Misconfigured, QueueStopped
from distq.model.gang import home_namespace
from distq.model.pod_set import NodeNeeds
from distq.model.quantity import UNIT, Amounts, Charges
from distq.model.selector import Selector
from distq.model.share import (
    ClusterQueue,
    CohortPolicy,
    KueuePolicy,
    LocalQueue,
    QuotaSpec,
    ResourceFlavor,
    ResourceFlavorSpec,
)
from distq.model.workload import Workload

SHARES = ClusterQueue.kind
"""The name under which room that is freed in any share is announced."""

REASONS = (
    "QueueNotFound",
    "QueueStopped",
    "InvalidQueue",
    "NamespaceNotSelected",
    "Unsupported",
    "NoFlavor",
)
"""The reasons for which a share turns a workload away."""

_EVERYTHING = Selector()
_GAUGE = "~"
_SECONDS_COUNTED_AHEAD = 60
"""What runs counts for so much longer, or the queue that has used least would take all."""


def is_share(account: object) -> bool:
    return isinstance(account, str) and account.startswith("ClusterQueue/")


def gauge_in(names: Iterable[str]) -> str:
    """A share that admits by usage is also charged a *gauge*, which is named for the LocalQueue."""
    return next((name for name in names if name.startswith(_GAUGE)), "")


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
        self.by_usage: set[str] = set()
        """The shares that admit their LocalQueues by past usage."""
        self.past_usage: dict[str, float] = {}
        """By gauge, in unit-seconds, as it was read when the shares were last served."""
        self._usage, self._covers = usage, covers
        self._cohorts: dict[str, Cohort] = {}
        self._objects: dict[str, KueuePolicy] = {}
        self._local_queues: dict[str, dict[str, LocalQueue]] = {}
        """The LocalQueues by their share."""
        self._resolved: dict[str, Share] = {}
        """The share of each LocalQueue that is known to be valid."""
        self._flavors: dict[str, ResourceFlavorSpec] = {}
        self._users: dict[str, dict[str, None]] = {}
        """By flavor, the shares that list it."""
        self._in_circles: set[str] = set()
        """The cohorts that are kept from their parents, since those are also below them."""

    def put(self, key: str, new: KueuePolicy | None) -> None:
        old = self._objects.pop(key, None)
        self._resolved = {}
        self.draining.discard(key)
        if new is not None:
            self._objects[key] = new
        if isinstance(new, ClusterQueue | LocalQueue) and new.spec.stop_policy == "HoldAndDrain":
            self.draining.add(key)
        if isinstance(old, LocalQueue):
            del self._local_queues[old.share][key]
            if not self._local_queues[old.share]:
                del self._local_queues[old.share]
        match new or old:
            case LocalQueue() as local if new:
                self._local_queues.setdefault(local.share, {})[key] = local
            case ClusterQueue():
                self._renew_share(key)
            case CohortPolicy() as policy:
                self._cohort(key).set_quota(Quota.of(policy.spec if new else QuotaSpec()))
                for each in (key, *sorted(self._in_circles - {key})):
                    self._attach(self._cohort(each))
            case ResourceFlavor() as flavor:
                self._flavors[flavor.name] = flavor.spec
                if new is None:
                    del self._flavors[flavor.name]
                for user in list(self._users.get(flavor.name, ())):
                    self._renew_share(user)

    def _renew_share(self, key: str) -> None:
        if (share := self.by_key.pop(key, None)) is not None:
            share.leave()
            self.by_usage.discard(key)
            self._forget_if_unused(share.parent)
            for flavor in share.queue.spec.flavors:
                self._users[flavor].pop(key, None)
        if isinstance(queue := self._objects.get(key), ClusterQueue):
            self.by_key[key] = Share(queue, self._cohort(queue.cohort_key), self._flavors)
            self.refresh(key)
            self.by_usage.update([key] if queue.admits_by_usage else [])
            for flavor in queue.spec.flavors:
                self._users.setdefault(flavor, {})[key] = None

    def _cohort(self, key: str) -> Cohort:
        return self._cohorts.get(key) or self._cohorts.setdefault(key, Cohort(key))

    def _attach(self, cohort: Cohort) -> None:
        policy, earlier = self._objects.get(cohort.key), cohort.parent
        key = policy.parent_key if isinstance(policy, CohortPolicy) else None
        cohort.move(None)
        self._in_circles.discard(cohort.key)
        if key and self._cohort(key).root is cohort:
            self._in_circles.add(cohort.key)
        elif key:
            cohort.move(self._cohort(key))
        for each in filter(None, (cohort, earlier)):
            self._forget_if_unused(each)

    def _forget_if_unused(self, cohort: Cohort) -> None:
        if not (cohort.shares or cohort.cohorts or cohort.key in self._objects):
            del self._cohorts[cohort.key]

    def refresh(self, account: str) -> None:
        if share := self.by_key.get(account):
            share.set_usage(self._usage(account))

    def local_queue(self, key: str | None) -> LocalQueue | None:
        found = self._objects.get(key or "")
        return found if isinstance(found, LocalQueue) else None

    def node_needs(self, flavors: Iterable[str]) -> NodeNeeds:
        """What is added to a Pod, so that it runs on the nodes of these flavors."""
        specs = [self._flavors[name] for name in sorted({*flavors}) if name in self._flavors]
        return NodeNeeds(
            node_selector={key: value for spec in specs for key, value in spec.node_labels.items()},
            tolerations=tuple(dict.fromkeys(each for spec in specs for each in spec.tolerations)),
        )

    def gauged(self, workload: Workload, charge: Amounts, counted: str | None) -> Amounts:
        """The charge with its gauge, if it needs one. ``counted`` is the setting ``fair_usage``."""
        if (
            not self.by_usage
            or (share := self.of(workload)) is None
            or share.key not in self.by_usage
        ):
            return charge
        amounts = by_resource({r: n for r, n in charge.items() if r in share.nominal})
        amount = (
            UNIT
            if counted == "time"
            else amounts.get(counted)
            if counted
            else sum(amounts.values())
        )
        return charge | {_GAUGE + quote(workload.local_queue or ""): amount or 1}

    def usage_of(self, share: Share, gauge: str) -> float:
        """A LocalQueue's, divided by its weight."""
        local = self.local_queue(unquote(gauge.removeprefix(_GAUGE)))
        weight = local.spec.fair_sharing.weight.nanos if local else 0
        ahead = share.usage.get(gauge, 0) / UNIT * _SECONDS_COUNTED_AHEAD
        return (self.past_usage.get(gauge, 0) + ahead) / weight if weight else inf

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
        queue = share.queue
        if share.cohort.key in self._in_circles:
            message = f"{queue.key} is under a circle of cohorts, each the parent of the next"
            return Misconfigured(message, "InvalidQueue")
        flavors = sorted({f"{ResourceFlavor.kind}/{flavor}" for flavor in queue.spec.flavors})
        for part in filter(None, (queue, *map(self._objects.get, flavors))):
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
        elif isinstance(policy, CohortPolicy):
            # A circle that is closed or broken bears on all the tree.
            named = filter(None, map(self._cohorts.get, (policy.key, policy.parent_key or "")))
            keys = list({key: None for cohort in named for key in cohort.root.shares})
        elif isinstance(policy, ResourceFlavor):
            keys = list(self._users.get(policy.name, ()))
        for key in keys:
            yield from self._local_queues.get(key, {}).values()


def _stopped(queue: ClusterQueue | LocalQueue) -> QueueStopped:
    return QueueStopped(f"{queue.key} has the stopPolicy {queue.spec.stop_policy}", "QueueStopped")

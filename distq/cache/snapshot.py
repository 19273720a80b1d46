"""Every object and decision of a partition, indexed for the cycle and kept current by changes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set
from typing import Any

from msgspec.structs import replace

from distq.cache.undecodable import UndecodableRow
from distq.cache.workload_index import WorkloadIndex
from distq.clock import millis
from distq.framework.capacity import Capacity
from distq.framework.profile import Profile
from distq.limits.accounts import owner_of
from distq.limits.concurrency import ConcurrencyLimit
from distq.limits.flavors import with_second_charge
from distq.limits.ledger import Ledger
from distq.limits.limit import Limit
from distq.limits.local_queues import SHARES, Shares, share_part
from distq.limits.observer import Observer
from distq.limits.rate import RateLimit
from distq.limits.throttles import Throttles
from distq.model.decision import NO_POOL, UNDECIDED, Decision, Misconfigured
from distq.model.gang import PodGroup
from distq.model.priority import Priorities, PriorityClass
from distq.model.quantity import PODS, Amounts, Charges
from distq.model.resource import Cluster, ObservedDecision, Resource
from distq.model.settings import Settings, StoredSettings
from distq.model.share import QUEUE_LABEL, ClusterQueue, KueuePolicy, WorkloadPriorityClass
from distq.model.tenant import Tenant
from distq.model.throttle import Namespace, Throttle
from distq.model.workload import Workload
from distq.profiles import PROFILES

POLICY = "policy"
"""The event type of a change to who is admitted, other than by how much is available."""


class Snapshot:
    def __init__(self) -> None:
        self.resources: dict[str, Resource] = {}
        self.workloads: dict[str, Workload] = {}
        self.index = WorkloadIndex()
        self.decisions: dict[str, Decision] = {}
        self.settings = Settings()
        self.keep_room_after_ms = millis(self.settings.keep_room_after)
        self.paused = False
        self.shadow = False
        """The partition only looks on, so the input's decisions are always the ones in force."""
        self.priorities = Priorities()
        self.throttles = Throttles()
        self.gangs: dict[str, PodGroup] = {}
        self.members: dict[str, dict[str, Workload]] = {}
        """Workloads by the gang that they name, which need not exist."""
        self.ledger = Ledger(self._usage_changed)
        self.shares = Shares(self.ledger.usage, self.throttles.covers)
        self.profiles: dict[str, Profile[Any]] = {p.name: p(self.ledger) for p in PROFILES}
        self._capacities = {
            p.capacity.kind: p.capacity for p in self.profiles.values() if p.capacity
        }
        self._observed: dict[str, dict[str, ObservedDecision]] = {}
        self.undecodable: dict[str, UndecodableRow] = {}
        """Rows that are set aside. What they hold stays in the ledger."""
        self.undecodable_configuration: dict[str, UndecodableRow] = {}

    def put(self, key: str, new: Resource | UndecodableRow | None, now: int) -> Set[str]:
        """Add, replace, set aside or (with None) remove an object. Returns the event types."""
        if isinstance(new, UndecodableRow):
            return self._put(key, None, now) | self._set_aside(key, new)
        if key in self.undecodable:
            return self._put(key, new, now) | self._set_aside(key, None)
        return self._put(key, new, now)

    def _put(self, key: str, new: Resource | None, now: int) -> Set[str]:
        old = self.resources.get(key)
        if (either := new or old) is None or old == new:
            return frozenset()
        if new is None:
            self.set_decision(key, None)
            del self.resources[key]
        else:
            self.resources[key] = new
        match either:
            case Workload():
                _assign(self.workloads, key, either if new else None)
                self._put_workload(key, old, new)
                self.profiles[either.profile].put_workload(key, new)
                return frozenset()
            case PodGroup():
                _assign(self.gangs, key, either if new else None)
                self.reindex(key)
                return frozenset()
            case ObservedDecision():
                self._put_observed(key, old, new)
                return frozenset()
            case Throttle():
                self.throttles.put(key, either if new else None)
                self.ledger.observer.limits_changed(key)
                if new and isinstance(old, Throttle) and old.selects_like(either):
                    return frozenset()
            case Tenant():
                self.throttles.put_tenant(key, either if new else None)
                for throttle in self.throttles.by_label.get(either.label, ()):
                    self.ledger.observer.limits_changed(throttle)
                    self.ledger.observer.room_freed(f"{throttle}/{either.name}")
                return frozenset()
            case Namespace():
                self.throttles.put_namespace(either.name, either if new else None)
            case PriorityClass():
                self.priorities.put(either.name, either if new else None)
            case WorkloadPriorityClass():
                self.priorities.put_workload_class(key, either if new else None)
            case ClusterQueue():
                self.shares.put(key, either if new else None)
                self.ledger.observer.room_freed(SHARES)
                if new and isinstance(old, ClusterQueue) and old.selects_like(either):
                    return frozenset()
                self._reindex_under(either)
            case KueuePolicy():
                self.shares.put(key, either if new else None)
                self.ledger.observer.room_freed(SHARES)
                self._reindex_under(either)
            case StoredSettings():
                self.settings = either.settings if new else Settings()
                self.keep_room_after_ms = millis(self.settings.keep_room_after)
                self.ledger.observer = Observer()  # The waiters are indexed anew.
                return {POLICY}.union(*(p.configure(self.settings) for p in self.profiles.values()))
            case _:
                return self._put_configuration(self.profiles[either.profile], old, new, now)
        return {POLICY}

    def under(self, policy: KueuePolicy) -> Iterator[str]:
        """The workloads whose share an object bears on."""
        for queue in self.shares.local_queues_under(policy):
            named = self.index.having(QUEUE_LABEL, queue.name)
            yield from (key for key in named if self.workloads[key].local_queue == queue.key)

    def _reindex_under(self, policy: KueuePolicy) -> None:
        """Other flavors may now suit its waiters."""
        for key in self.under(policy) if self.ledger.waiters.waits else ():
            self.reindex(self.workloads[key].gang or key)
            self.reindex(key)

    def _put_configuration(
        self, profile: Profile[Any], old: Resource | None, new: Resource | None, now: int
    ) -> Set[str]:
        event_types = profile.put(old, new, now)
        if (is_affected := profile.needs_changed(old, new)) is not None:
            for key in self.ledger.waiters.waits:
                if key in self.gangs or is_affected(self.workloads.get(key)):
                    self.reindex(key)
        if profile.capacity is not None and (event_types or not (old and new)):
            self.ledger.observer.clusters_changed(profile.capacity.kind)
        elif isinstance(old, Cluster) and isinstance(new, Cluster) and profile.capacity:
            kind, names = profile.capacity.kind, {*old.limits, *new.limits}
            if any(old.size(name) != new.size(name) for name in names):
                self.ledger.observer.limits_changed(kind)
            for change in (kind, profile.capacity.account(new.name)):
                self.ledger.observer.room_freed(change)
        return event_types

    def _set_aside(self, key: str, row: UndecodableRow | None) -> Set[str]:
        either = row or self.undecodable[key]
        _assign(self.undecodable, key, row)
        if either.kind is Namespace:
            unknown = self.throttles.unknown_namespaces
            (unknown.add if row else unknown.discard)(key.partition("/")[2])
        if not either.is_configuration:
            return frozenset()
        _assign(self.undecodable_configuration, key, row)
        return {POLICY}

    def set_decision(self, key: str, decision: Decision | None) -> None:
        if key in self.resources and decision is not self.decisions.get(key):
            _assign(self.decisions, key, decision)
            self.reindex(key)
            if key in self.workloads:
                self._track(key, self.workloads[key].profile)

    def reindex(self, key: str) -> None:
        """Forget what was worked out about a workload or gang as a waiter or a possible victim."""
        self.ledger.observer.key_changed(key)

    @property
    def has_turns(self) -> bool:
        return self.settings.fair_by is not None or bool(self.throttles.fair_by)

    def capacity(self, account: str) -> Capacity[Any] | None:
        """None unless the account is a cluster's."""
        return self._capacities.get(account.partition("/")[0])

    def limit(self, account: str, now: int) -> Limit:
        """The limit of an account that has a wait queue: a share's or a throttle's."""
        return self.shares.by_key.get(account) or self.throttle_limit(account, now)

    def throttle_limit(self, account: str, now: int) -> ConcurrencyLimit:
        step, ledger = self.throttles.schedule(account, now).at(now), self.ledger
        limit = ConcurrencyLimit(
            step.limits, ledger.usage(account), self.settings.throttled_on_equal
        )
        closed = ledger.meters.closed
        if not (step.rates or (closed and (account in closed or owner_of(account) in closed))):
            return limit
        return RateLimit(limit, step.rates, self.throttles.part(account), ledger, account, now)

    @property
    def has_rates(self) -> bool:
        """Whether time alone may give a throttle room."""
        return bool(self.throttles.rated or self.ledger.meters.closed)

    def rate_allows_at(self, account: str, request: Amounts, now: int) -> int | None:
        """When a throttle's rate has room for the request, or None if it never has."""
        limit = self.throttle_limit(account, now)
        return limit.allows_at(request, now) if isinstance(limit, RateLimit) else now

    def observed_keys(self, owner: str) -> list[str]:
        return list(self._observed.get(owner, ()))

    def is_schedulable(self, key: str) -> bool:
        """Whether the key is a workload that belongs in the queue."""
        workload = self.workloads.get(key)
        return (
            workload is not None
            and workload.counts(self.settings)
            and not (workload.running or workload.paused)
        )

    def priority(self, key: str) -> int:
        try:
            return self.priorities.of(self.workloads[key])
        except Misconfigured:
            return 0  # The workload's cycle will say what is wrong.

    def current_decision(self, key: str) -> Decision:
        """The decision in force: distq's own, or else the one that came with the input."""
        workload = self.workloads[key]
        observed = self._observed[key].values() if key in self._observed else ()
        return self.profiles[workload.profile].current_decision(
            workload, observed, self.decisions.get(key)
        )

    def holding(self, key: str) -> Amounts:
        """What the decision in force takes from each throttle."""
        workload = self.workloads.get(key)
        if workload is None or not workload.counts(self.settings):
            return {}
        current = self.current_decision(key)
        if current.held or current is UNDECIDED or current is self.decisions.get(key):
            return current.held
        try:
            return workload.demand(current)
        except Misconfigured:
            return {}

    def charges(self, key: str) -> Charges:
        """What the ledger should hold for a key."""
        if self.unknown_observed(key):
            return self.ledger.held(key)
        if not (held := self.holding(key)):
            return {}
        selection = self.throttles.selecting(self.workloads[key], self.settings.throttler_name)
        return self.charges_for(key, self.current_decision(key), held, selection.accounts)

    def charges_for(
        self, key: str, decision: Decision, held: Amounts, throttles: list[str]
    ) -> Charges:
        if self.undecodable_configuration:
            throttles = [*throttles, *self._undecodable_throttles(key)]
        charges = dict.fromkeys(throttles if held else (), held)
        workload = self.workloads[key]
        if held and workload.has_share:
            charges |= self._share_charge(key, decision, held)
        capacity = self.profiles[workload.profile].capacity
        if decision.clusters == (NO_POOL,):
            return charges
        if self.ledger.allocation(key).vacated:
            held = {name: amount for name, amount in held.items() if name != PODS}
        return charges | capacity.charges(decision.clusters, held) if capacity else charges

    def _share_charge(self, key: str, decision: Decision, held: Amounts) -> Charges:
        workload = self.workloads[key]
        if (share := self.shares.of(workload)) is None:
            # What runs stays charged if its LocalQueue is deleted, or others would take that room.
            part = share_part(self.ledger.held(key))
            return dict([part]) if part else {}
        if share.flavors.are_several or decision.flavors:
            if len(pod_sets := workload.pod_sets(decision)) == 1:
                pod_sets = [pod_sets[0]._replace(demand=held)]
            chosen = decision.flavors or self.decisions.get(key, UNDECIDED).flavors
            chosen = chosen or share.flavors.listed_among(workload.recorded_flavors)
            charged = self.ledger.held(key).get(share.key, {})
            charge = share.flavors.charge_sets(pod_sets, chosen, charged)
        else:
            charge = share.flavors.charge(held)
        return {share.key: self.share_request(workload, charge)}

    def share_request(self, workload: Workload, flavored: Amounts) -> Amounts:
        """All that a share counts for these flavored amounts."""
        charge = with_second_charge(flavored, preemptible=workload.preemptible)
        return self.shares.gauged(workload, charge, self.settings.fair_usage)

    def unknown_observed(self, key: str) -> str | None:
        """A row that is set aside, and may be all that says where a workload is."""
        if self.undecodable_configuration and key in self.workloads and key not in self.decisions:
            for other, row in self.undecodable_configuration.items():
                if row.may_be_observed_for(other, self.workloads[key]):
                    return other
        return None

    def _undecodable_throttles(self, key: str) -> list[str]:
        """The undecodable throttles that a workload is charged to, or else that could select it."""
        unknown = {
            k: row for k, row in self.undecodable_configuration.items() if row.is_a(Throttle)
        }
        if held := self.ledger.held(key):
            return [account for account in held if owner_of(account) in unknown]
        return [k for k, row in unknown.items() if row.holds_back(k, self.workloads[key], ())]

    def chargeable(self) -> set[str]:
        return {*self.ledger.allocations, *self.workloads}

    def miscounted(self, among: Iterable[str] | None = None) -> dict[str, Charges]:
        """The right charges for each key whose allocation has other ones."""
        keys = self.chargeable() if among is None else among
        right = ((key, self.charges(key)) for key in keys if key not in self.undecodable)
        return {
            key: charges for key, charges in right if charges != self.ledger.allocation(key).held
        }

    def recount(self, among: Iterable[str] | None = None) -> None:
        """Correct this copy of the ledger, and not the one in Redis."""
        for key, charges in self.miscounted(among).items():
            self.ledger.set(key, replace(self.ledger.allocation(key), held=charges))

    def _usage_changed(self, account: str) -> None:
        if account in self.shares.by_key:
            self.shares.refresh(account)
        elif capacity := self.capacity(account):
            capacity.refresh(account)

    def _put_workload(self, key: str, old: Resource | None, new: Resource | None) -> None:
        self.reindex(key)
        if isinstance(old, Workload):
            self.index.remove(key, old)
            if gang := old.gang:
                self.reindex(gang)
                del self.members[gang][key]
                if not self.members[gang]:
                    del self.members[gang]
        if isinstance(new, Workload):
            self.index.add(key, new)
            if gang := new.gang:
                self.members.setdefault(gang, {})[key] = new
                self.reindex(gang)

    def _put_observed(self, key: str, old: Resource | None, new: Resource | None) -> None:
        if isinstance(old, ObservedDecision):
            del self._observed[old.owner][key]
            if not self._observed[old.owner]:
                del self._observed[old.owner]
            self._track(old.owner, old.profile)
        if isinstance(new, ObservedDecision):
            self._observed.setdefault(new.owner, {})[key] = new
            self._track(new.owner, new.profile)

    def _track(self, key: str, profile: str) -> None:
        observed = self._observed[key].values() if key in self._observed else ()
        self.profiles[profile].track(key, observed, self.decisions.get(key))


def _assign(mapping: dict[str, Any], key: str, value: object) -> None:
    if value is None:
        del mapping[key]
    else:
        mapping[key] = value

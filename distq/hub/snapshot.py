"""Every object and decision of a partition, indexed for the cycle and kept current by changes."""

from __future__ import annotations

from collections.abc import Set
from typing import Any

from msgspec.structs import replace

from distq.dialects import DIALECTS
from distq.hub.ledger import Ledger
from distq.model.decision import UNDECIDED, Decision, Misconfigured
from distq.model.gang import PodGroup
from distq.model.priority import Priorities, PriorityClass
from distq.model.quantity import Amounts, Charges
from distq.model.resource import Resource, Seed
from distq.model.settings import Settings, StoredSettings
from distq.model.throttle import Namespace, Throttle
from distq.model.workload import Workload
from distq.plugins.throttle import Throttles
from distq.scheduler.capacity import Capacity
from distq.scheduler.dialect import Dialect

POLICY = "policy"
"""The aspect of a change to who is admitted, other than by how much room there is."""


class Snapshot:
    def __init__(self) -> None:
        self.resources: dict[str, Resource] = {}
        self.workloads: dict[str, Workload] = {}
        self.decisions: dict[str, Decision] = {}
        self.settings = Settings()
        self.shadow = False
        """The partition only looks on, so the input's decisions are always the ones in force."""
        self.priorities = Priorities()
        self.throttles = Throttles()
        self.gangs: dict[str, PodGroup] = {}
        self.members: dict[str, dict[str, Workload]] = {}
        """By the gang that they name, which need not exist."""
        self.ledger = Ledger(on_change=self._room_changed)
        self.dialects: dict[str, Dialect[Any]] = {d.name: d(self.ledger) for d in DIALECTS}
        self._capacities = {
            d.capacity.kind: d.capacity for d in self.dialects.values() if d.capacity
        }
        self._seeds: dict[str, dict[str, Seed]] = {}

    def put(self, key: str, new: Resource | None, now: int) -> Set[str]:
        """Add, replace or (with None) remove an object. Returns the aspects that it touched."""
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
                self._put_member(key, old, new)
                return frozenset()
            case PodGroup():
                _assign(self.gangs, key, either if new else None)
                return frozenset()
            case Seed():
                self._put_seed(key, old, new)
                return frozenset()
            case Throttle():
                self.throttles.put(key, either if new else None)
                if new and isinstance(old, Throttle) and old.selects_like(either):
                    return frozenset()
            case Namespace():
                self.throttles.put_namespace(either.name, either if new else None)
            case PriorityClass():
                self.priorities.put(either.name, either if new else None)
            case StoredSettings():
                self.settings = either.settings if new else Settings()
            case _:
                return self.dialects[either.dialect].put(old, new, now)
        return {POLICY}

    def set_decision(self, key: str, decision: Decision | None) -> None:
        if key in self.resources and (decision is not None or key in self.decisions):
            _assign(self.decisions, key, decision)
            if key in self.workloads:
                self._track(key, self.workloads[key].dialect)

    def capacity(self, account: str) -> Capacity[Any] | None:
        """None unless the account is a cluster's."""
        return self._capacities.get(account.partition("/")[0])

    def seed_keys(self, owner: str) -> list[str]:
        return list(self._seeds.get(owner, ()))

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
            return 0  # Its cycle will say what is wrong.

    def standing(self, key: str) -> Decision:
        """The decision in force: distq's own, or else the one that came with the input."""
        workload = self.workloads[key]
        seeds = self._seeds.get(key, {}).values()
        return self.dialects[workload.dialect].standing(workload, seeds, self.decisions.get(key))

    def holding(self, key: str) -> Amounts:
        """What the decision in force takes from each throttle."""
        workload = self.workloads.get(key)
        if workload is None or not workload.counts(self.settings):
            return {}
        standing = self.standing(key)
        if standing.held or standing is UNDECIDED or standing is self.decisions.get(key):
            return standing.held
        try:
            return workload.demand(standing)
        except Misconfigured:
            return {}

    def charges(self, key: str) -> Charges:
        """What the ledger should hold for a key."""
        if not (held := self.holding(key)):
            return {}
        selection = self.throttles.selecting(self.workloads[key], self.settings.throttler_name)
        return self.charges_for(key, self.standing(key), held, selection.keys)

    def charges_for(
        self, key: str, decision: Decision, held: Amounts, throttles: list[str]
    ) -> Charges:
        charges = dict.fromkeys(throttles if held else (), held)
        capacity = self.dialects[self.workloads[key].dialect].capacity
        return charges | capacity.charges(decision.clusters, held) if capacity else charges

    def miscounted(self) -> dict[str, Charges]:
        """The right charges for each key whose claim has other ones."""
        keys = {*self.ledger.claims, *self.workloads}
        right = ((key, self.charges(key)) for key in keys)
        return {key: charges for key, charges in right if charges != self.ledger.claim(key).held}

    def recount(self) -> None:
        """Correct this copy of the ledger, and not the one in Redis."""
        for key, charges in self.miscounted().items():
            self.ledger.set(key, replace(self.ledger.claim(key), held=charges))

    def _room_changed(self, account: str) -> None:
        if capacity := self.capacity(account):
            capacity.refresh(account)

    def _put_member(self, key: str, old: Resource | None, new: Resource | None) -> None:
        if isinstance(old, Workload) and (gang := old.gang):
            del self.members[gang][key]
            if not self.members[gang]:
                del self.members[gang]
        if isinstance(new, Workload) and (gang := new.gang):
            self.members.setdefault(gang, {})[key] = new

    def _put_seed(self, key: str, old: Resource | None, new: Resource | None) -> None:
        if isinstance(old, Seed):
            del self._seeds[old.owner][key]
            if not self._seeds[old.owner]:
                del self._seeds[old.owner]
            self._track(old.owner, old.dialect)
        if isinstance(new, Seed):
            self._seeds.setdefault(new.owner, {})[key] = new
            self._track(new.owner, new.dialect)

    def _track(self, key: str, dialect: str) -> None:
        seeds = self._seeds.get(key, {}).values()
        self.dialects[dialect].track(key, seeds, self.decisions.get(key))


def _assign(mapping: dict[str, Any], key: str, value: object) -> None:
    if value is None:
        del mapping[key]
    else:
        mapping[key] = value

"""Which flavors a share has for a pod set, and what that is charged in them.

Until a waiter's flavor is chosen, its request has *open* names, such as "gpu@a100|h100".
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, partial
from typing import NamedTuple

from distq.limits.cohort import UNPREEMPTIBLE, resource_of
from distq.model.decision import Chosen
from distq.model.pod_set import NodeNeeds, PodSet
from distq.model.quantity import Amounts, add_amounts
from distq.model.share import DEFAULT_FLAVOR, ClusterQueue, ResourceFlavorSpec

_ANY_NODE = ResourceFlavorSpec()


def is_flavored(name: str) -> bool:
    return name.find("@") > 0


def flavor_of(name: str) -> str:
    return name.partition("@")[2].removesuffix(UNPREEMPTIBLE)


@lru_cache(maxsize=1024)
def alternatives(name: str) -> tuple[str, ...]:
    """The flavored resources that an open name stands for."""
    return tuple(f"{resource_of(name)}@{flavor}" for flavor in flavor_of(name).split("|"))


def settled(name: str, choice: str, flavor: str) -> str:
    """The name in that flavor, if it is open to that choice."""
    return name.replace(f"@{choice}", f"@{flavor}") if flavor_of(name) == choice else name


def in_each_flavor(request: Amounts) -> list[Amounts]:
    """What an open request may become. Of several groups, one alone is settled."""
    choice = next((flavor_of(name) for name in request if "|" in name), None)
    if choice is None:
        return [request]
    return [
        {settled(name, choice, flavor): amount for name, amount in request.items()}
        for flavor in choice.split("|")
    ]


def with_second_charge(charge: Amounts, *, preemptible: bool) -> Amounts:
    return charge if preemptible else charge | {r + UNPREEMPTIBLE: n for r, n in charge.items()}


class Group(NamedTuple):
    """What a pod set asks of one resource group."""

    demand: Amounts
    flavors: list[str]

    def charge(self, flavor: str) -> Amounts:
        return {f"{resource}@{flavor}": amount for resource, amount in self.demand.items()}


class Flavors:
    def __init__(self, queue: ClusterQueue, specs: Mapping[str, ResourceFlavorSpec]) -> None:
        """``specs`` has those of the queue's flavors that exist."""
        self._groups = [
            (group.covered_resources, [flavor.name for flavor in group.flavors])
            for group in queue.spec.resource_groups
        ]
        self._specs = {name: specs.get(name, _ANY_NODE) for name in queue.spec.flavors}
        self._first = {r: f"{r}@{flavors[0]}" for covered, flavors in self._groups for r in covered}
        self._other = next(iter(self._specs), DEFAULT_FLAVOR) if queue.allows_unlisted else ""
        self.are_several = any(len(flavors) > 1 for _, flavors in self._groups)
        self.matter = self.are_several or any(spec != _ANY_NODE for spec in self._specs.values())
        """Whether a workload's flavors have to be chosen and recorded."""

    def groups(self, pod_set: PodSet) -> Iterator[Group]:
        """The groups that it asks of, each with the flavors that suit it."""
        for covered, flavors in self._groups:
            if demand := {r: pod_set.demand[r] for r in covered if pod_set.demand.get(r)}:
                yield Group(demand, [f for f in flavors if self._specs[f].suits(pod_set.needs)])

    def charge(self, demand: Amounts, chosen: Mapping[str, str] | None = None) -> Amounts:
        """A resource with no ``chosen`` flavor is charged in its first."""
        first = self._first
        if chosen:
            first = first | {resource: f"{resource}@{name}" for resource, name in chosen.items()}
        return {first.get(r) or f"{r}@{self._other}": amount for r, amount in demand.items()}

    def listed_among(self, chosen: Chosen) -> Chosen:
        """An edited record must not move a charge to where there is no quota to count it."""
        listed = {(r, f) for covered, flavors in self._groups for r in covered for f in flavors}
        return {name: dict(each.items() & listed) for name, each in chosen.items()}

    def charge_sets(self, pod_sets: Iterable[PodSet], chosen: Chosen, charged: Amounts) -> Amounts:
        """``charged`` is what the ledger has for them now."""
        total: Amounts = {}
        for name, demand, needs in pod_sets:
            flavors = chosen.get(name, {})
            if not flavors.keys() >= self._first.keys() & demand.keys():
                flavors = self._inferred(needs, charged) | flavors
            add_amounts(total, self.charge(demand, flavors))
        return total

    def open_request(self, pod_sets: Iterable[PodSet]) -> Amounts:
        """What must fit, whichever flavors are chosen."""
        request: Amounts = {}
        largest: dict[str, Amounts] = {}
        for pod_set in pod_sets:
            unlisted = {r: n for r, n in pod_set.demand.items() if r not in self._first}
            add_amounts(request, self.charge(unlisted))
            for group in self.groups(pod_set):
                charge = group.charge(choice := "|".join(group.flavors))
                if len(group.flavors) == 1:
                    add_amounts(request, charge)
                elif sum(charge.values()) > sum(largest.get(choice, {}).values()):
                    largest[choice] = charge  # Two sets need not fit in the same flavor.
        return request | {name: n for charge in largest.values() for name, n in charge.items()}

    def _inferred(self, needs: NodeNeeds, charged: Amounts) -> dict[str, str]:
        """For work that runs with no record of its flavors: those whose nodes it selects, or else
        those that it is ``charged`` already.
        """

        def likelihood(resources: tuple[str, ...], flavor: str) -> tuple[int, bool, bool]:
            labels = self._specs[flavor].node_labels
            is_selected = labels.items() <= needs.node_selector.items()
            is_charged = any(f"{resource}@{flavor}" in charged for resource in resources)
            return len(labels) * is_selected, is_charged, is_selected

        return {
            resource: max(flavors, key=partial(likelihood, covered))
            for covered, flavors in self._groups
            for resource in covered
        }

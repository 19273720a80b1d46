"""Cluster sets and their bindings, which say what a namespace may place on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from distq.framework.plugins.selectors import matching
from distq.framework.table import Bits, Table
from distq.model.decision import Misconfigured
from distq.model.resource import LABEL, Metadata
from distq.profiles.ocm.api import (
    SET_LABEL,
    ManagedCluster,
    ManagedClusterSet,
    ManagedClusterSetBinding,
    Placement,
)

NO_CANDIDATES = {
    "NoManagedClusterSetBindings": (
        "no ManagedClusterSet is bound to its namespace:"
        " is the set missing, or a ManagedClusterSetBinding of the set's name?"
    ),
    "NoIntersection": (
        "none of its clusterSets is bound to its namespace:"
        " is the set missing, or a ManagedClusterSetBinding of the set's name?"
    ),
    "AllManagedClusterSetsEmpty": (
        f"its cluster sets have no clusters: are the ManagedClusters missing, or their {SET_LABEL}?"
    ),
}


class ClusterSets:
    def __init__(self, table: Table[ManagedCluster]) -> None:
        self._table = table
        self._sets: dict[str, ManagedClusterSet] = {}
        self._bound: dict[str, set[str]] = {}

    def label_keys(self, placement: Placement) -> Iterator[str]:
        """The labels that decide which clusters it may use."""
        wanted = placement.spec.cluster_sets
        for name in self._bound.get(placement.namespace, ()):
            if name in self._sets and (not wanted or name in wanted):
                selector = self._sets[name].spec.cluster_selector.label_selector
                yield from (SET_LABEL, *(selector.label_keys() if selector else ()))

    def put_set(self, cluster_set: ManagedClusterSet, exists: bool) -> None:
        self._table.forget()
        if exists:
            self._sets[cluster_set.name] = cluster_set
        else:
            del self._sets[cluster_set.name]

    def put_binding(self, binding: ManagedClusterSetBinding, exists: bool) -> None:
        self._table.forget()
        bound = self._bound.setdefault(binding.namespace, set())
        (bound.add if exists else bound.discard)(binding.name)
        if not bound:
            del self._bound[binding.namespace]

    def candidates(self, placement: Placement) -> tuple[Bits, str | None]:
        """The clusters that it may use or, if there are none, the reason."""
        question = "candidates", placement.namespace, placement.spec.cluster_sets
        return self._table.remembered(question, lambda *_: self._candidates(placement))

    def usable(self, placement: Placement) -> list[str]:
        names = self._bound.get(placement.namespace, set()) & self._sets.keys()
        return sorted(names.intersection(placement.spec.cluster_sets or names))

    def include(self, placement: Placement, labels: Mapping[str, str]) -> bool:
        """Whether a cluster with these labels is in a set that it may use."""
        alone: Table[ManagedCluster] = Table()
        alone.change(None, ManagedCluster(Metadata("", labels=dict(labels))))
        return any(_members(alone, self._sets[name]) for name in self.usable(placement))

    def _candidates(self, placement: Placement) -> tuple[Bits, str | None]:
        if not self._bound.get(placement.namespace, set()) & self._sets.keys():
            return 0, "NoManagedClusterSetBindings"
        if not (names := self.usable(placement)):
            return 0, "NoIntersection"
        bits = 0
        for name in names:
            try:
                bits |= _members(self._table, self._sets[name])
            except Misconfigured as error:
                raise Misconfigured(
                    f"ManagedClusterSet/{name}: {error}", "InvalidClusterSet"
                ) from None
        bits &= self._table.live
        return bits, None if bits else "AllManagedClusterSetsEmpty"


def _members(table: Table[ManagedCluster], cluster_set: ManagedClusterSet) -> Bits:
    selector = cluster_set.spec.cluster_selector
    if selector.selector_type in ("", "ExclusiveClusterSetLabel"):
        members = table.where((LABEL, SET_LABEL), cluster_set.name)
        if cluster_set.takes_unlabelled:
            members |= table.all & ~table.having((LABEL, SET_LABEL))
        return members
    if selector.selector_type != "LabelSelector":
        raise Misconfigured(f"{selector.selector_type!r} is not a selectorType")
    return 0 if selector.label_selector is None else matching(table, selector.label_selector)

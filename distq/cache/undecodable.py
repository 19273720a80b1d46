"""Stored rows that do not decode. They are set aside, and hold back what might depend on them."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from distq.model.gang import PodGroup
from distq.model.priority import PriorityClass, priority_source
from distq.model.resource import Cluster, ObservedDecision, Policy, Resource
from distq.model.share import KueuePolicy
from distq.model.tenant import Tenant, tenant_key
from distq.model.throttle import Namespace, Throttle
from distq.model.workload import Workload

UNDECODABLE = "Undecodable"
"""The reason that is reported for such a workload, and for those that are held back."""


class UndecodableRow(NamedTuple):
    kind: type[Resource] | None
    """None if not even the row's key is one that distq knows."""
    problem: str
    resource: Resource | None = None
    """The row's object, if the fault lies in another part of the row."""

    @property
    def is_configuration(self) -> bool:
        return self.kind is not None and not issubclass(self.kind, Workload | PodGroup)

    def is_a(self, kind: type[Resource]) -> bool:
        return self.kind is not None and issubclass(self.kind, kind)

    def may_be_observed_for(self, key: str, workload: Workload) -> bool:
        """Whether this row of ``key`` might say where another scheduler has put a workload."""
        kind = self.kind
        if kind is None or not issubclass(kind, ObservedDecision):
            return False
        nearby = not kind.namespaced or key.split("/")[1:2] == [workload.namespace]
        return nearby and kind.profile == workload.profile

    @property
    def message(self) -> str:
        return f"{self.problem}. Apply it again, or delete it"

    def holds_back(self, key: str, workload: Workload, clusters: Collection[str]) -> bool:
        """Whether this row of ``key`` might bear on a workload that is on ``clusters``."""
        kind, names = self.kind, key.split("/")[1:]
        if kind is None or not names or issubclass(kind, ObservedDecision):
            return False
        if issubclass(kind, Namespace) or (issubclass(kind, Throttle) and kind.namespaced):
            return workload.namespace == names[0]
        if issubclass(kind, PriorityClass):
            return priority_source(workload) in (names[0], "")  # The row may be the default class.
        if issubclass(kind, Tenant):
            return any(tenant_key(*label) == key for label in workload.labels.items())
        if issubclass(kind, KueuePolicy):
            return workload.has_share
        if issubclass(kind, Policy):
            return True
        # New work can do without the row, but what is placed must not move for want of it.
        relevant = names[0] in clusters if issubclass(kind, Cluster) else bool(clusters)
        return relevant and kind.profile == workload.profile

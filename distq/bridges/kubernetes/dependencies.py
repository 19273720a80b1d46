"""Which workloads must wait for a kind that has never been listed."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from distq.model.resource import Resource
from distq.model.share import ClusterQueue, KueuePolicy
from distq.model.throttle import ClusterThrottle, Namespace, Throttle
from distq.model.workload import Workload
from distq.profiles.pods.api import Pod

Kind = type[Resource]

_MATTERS_ONLY_TO: dict[Kind, set[Kind]] = {
    Pod: {Throttle, ClusterThrottle, ClusterQueue},
    Namespace: {ClusterThrottle, ClusterQueue},
}


def needed(unlisted: Iterable[Kind], in_use: Collection[Kind]) -> set[Kind]:
    """The unlisted kinds that some decision could depend on, given the kinds that have objects."""
    return {
        kind
        for kind in unlisted
        if kind not in _MATTERS_ONLY_TO or not _MATTERS_ONLY_TO[kind].isdisjoint(in_use)
    }


def held_for(resource: Resource | None, missing: Iterable[Kind]) -> list[str]:
    """A workload that names a missing PodGroup or PriorityClass waits for it in any case."""
    if not isinstance(resource, Workload) or resource.running or resource.paused:
        return []
    return sorted(kind.key_kind() for kind in missing if _depends_on(resource, kind))


def _depends_on(workload: Workload, kind: Kind) -> bool:
    if kind in _MATTERS_ONLY_TO or issubclass(kind, Throttle):
        return True
    if issubclass(kind, KueuePolicy):
        return workload.has_share
    return kind.profile == workload.profile and not issubclass(kind, Workload)

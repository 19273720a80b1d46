"""Which workloads and gangs a changed policy bears on."""

from __future__ import annotations

from collections.abc import Iterator

from distq.cache.snapshot import Snapshot
from distq.cache.workload_index import NAMESPACE, PRIORITY_CLASS
from distq.model.priority import PriorityClass
from distq.model.resource import Resource
from distq.model.share import KueuePolicy, WorkloadPriorityClass
from distq.model.throttle import Namespace, Throttle


def affected_by(snapshot: Snapshot, resource: Resource) -> Iterator[str]:
    """Ask for both the old object and the new. Settings bear on everything, and are not asked."""
    match resource:
        case Throttle():
            yield from _selected(snapshot, resource)
        case Namespace():
            yield from snapshot.index.having(NAMESPACE, resource.name)
        case WorkloadPriorityClass():
            yield from snapshot.index.having(PRIORITY_CLASS, resource.key)
        case KueuePolicy():
            yield from snapshot.under(resource)
        case PriorityClass():
            yield from snapshot.index.having(PRIORITY_CLASS, resource.name)
            yield from snapshot.index.having(PRIORITY_CLASS, "") if resource.global_default else ()
            gangs = snapshot.gangs.items()
            yield from (key for key, g in gangs if g.spec.priority_class_name == resource.name)


def _selected(snapshot: Snapshot, throttle: Throttle) -> Iterator[str]:
    index, per = snapshot.index, throttle.options.per
    if throttle.spec.throttler_name != snapshot.settings.throttler_name:
        return
    for term in throttle.terms:
        pods, covering = term.pod_selector, term.namespace_selector
        if throttle.namespaced:
            namespaces = [throttle.namespace]
        else:
            namespaces = [
                name
                for name in index.values(NAMESPACE)
                if snapshot.throttles.covers(covering, name)
            ]
        covered, malformed = set(namespaces), pods.problem()
        for key in index.narrow(pods, per, namespaces):
            workload = snapshot.workloads[key]
            if workload.namespace in covered and (malformed or pods.matches(workload.labels)):
                yield key

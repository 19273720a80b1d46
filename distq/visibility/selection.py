"""The keys that a label selector stands for, in a command that changes workloads."""

from __future__ import annotations

from distq.bridges.registry import BRIDGES
from distq.errors import InputError
from distq.manifests.shorthand import Selecting, as_selector
from distq.model.selector import Selector
from distq.model.workload import Workload
from distq.redis.keyspace import Keyspace
from distq.store.informer import Informer
from distq.tasks.reading import DeferredTask, deferred_tasks


def some_selector(selecting: Selecting) -> Selector:
    if not (selecting.strip() if isinstance(selecting, str) else selecting):
        raise InputError("an empty selector would select everything: name a label")
    return as_selector(selecting)


def selected_keys(
    space: Keyspace,
    selecting: Selecting,
    namespace: str | None,
    *,
    among: type[Workload] | None,
) -> list[str]:
    """``among`` is a kind of workload, due or not, or else None for the tasks that have failed.

    ``namespace`` is None for all. A workload that has none is only among all.
    """
    if selecting is None:
        return []
    selector = some_selector(selecting)
    workloads: list[Workload | DeferredTask]
    if among is None:
        workloads = [workload for bridge in BRIDGES for workload in bridge.failed(space)]
    else:
        (informer := Informer(space)).sync()
        stored = (w for _, w in sorted(informer.snapshot.workloads.items()))
        workloads = [*(w for w in stored if isinstance(w, among)), *deferred_tasks(space)]
    selected = (w for w in workloads if namespace in (None, w.namespace))
    return list(dict.fromkeys(w.key for w in selected if selector.matches(w.labels)))

"""The keys that a label selector stands for, in a command that changes workloads."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec

from distq.bridges.rq.records import records_in
from distq.errors import InputError
from distq.manifests.shorthand import encode_selector
from distq.model.selector import Selector
from distq.model.workload import Workload
from distq.redis.keyspace import Keyspace
from distq.store.informer import Informer

NOT_DUE, FAILED = ("deferred", "scheduled"), ("failed",)


def selected_keys(
    space: Keyspace,
    selecting: str | None,
    namespace: str | None,
    *,
    stored: type[Workload] | None,
    registries: Sequence[str],
) -> list[str]:
    """Among the ``stored`` workloads of a kind, and the jobs in those ``registries`` of RQ's.

    ``namespace`` is None for all. A workload that has none is only among all.
    """
    if selecting is None:
        return []
    if not selecting.strip():
        raise InputError("an empty selector would select everything: name a label")
    selector = msgspec.convert(encode_selector(selecting), Selector)
    workloads: list[Workload] = []
    if stored is not None:
        (informer := Informer(space)).sync()
        workloads += (
            w for _, w in sorted(informer.snapshot.workloads.items()) if isinstance(w, stored)
        )
    workloads += (job.workload for job in records_in(space, registries))
    selected = (w for w in workloads if namespace in (None, w.namespace))
    return list(dict.fromkeys(w.key for w in selected if selector.matches(w.labels)))

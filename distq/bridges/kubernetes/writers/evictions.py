"""Evict a pod that is a victim. The Eviction API keeps to the pods' disruption budgets."""

from __future__ import annotations

import logging
from collections.abc import Callable
from itertools import islice

from distq.admission.sharing.messages import being_evicted
from distq.bridges.kubernetes.protocol import ApiError
from distq.bridges.kubernetes.requests import RefuseEviction
from distq.bridges.kubernetes.writers.context import SyncContext, Write
from distq.bridges.kubernetes.writers.events import record_once
from distq.cache.snapshot import Snapshot
from distq.limits.ledger import Eviction
from distq.model.workload import Workload

log = logging.getLogger("distq")

_OTHERS_TRIED = 8
_TRIES = 4
_LEFT_ALONE_MS = 30_000
_UNGATED = "its controller makes Pods without distq's gate, so another would take its room at once"


def prepare(context: SyncContext, snapshot: Snapshot, mark: Eviction) -> Write | None:
    if (pod := snapshot.workloads[context.key]).deleting:
        return None
    if context.body.get("skippedGate") and context.body.get("hasController"):
        return lambda: context.space.send(RefuseEviction(pod.key, _UNGATED, _LEFT_ALONE_MS))
    preemption = snapshot.ledger.preemptions.get(mark.by)
    keys = sorted(preemption.victims) if preemption else []
    # Each starts after itself, so that among them they try all.
    keys = [key for key in keys if key > pod.key] + [key for key in keys if key < pod.key]
    found = filter(None, map(snapshot.workloads.get, keys))
    others = list(
        islice((w for w in found if w.kind == pod.kind and not w.deleting), _OTHERS_TRIED)
    )

    def write() -> None:
        # This pod would be evicted in vain if another victim cannot be.
        if all(_evict(context, other, dry_run=True) for other in others) and _evict(context, pod):
            record_once(context, "Preempted", f"it {being_evicted(mark)}", alarming=False)

    return write


def _evict(context: SyncContext, pod: Workload, *, dry_run: bool = False) -> bool:
    def evict() -> None:
        try:
            context.evict(pod.namespace, pod.name, pod.metadata.uid, dry_run=dry_run)
        except ApiError as error:
            if not error.is_stale:  # Or else the pod has gone.
                raise

    return attempt(context, pod.key, evict)


def attempt(context: SyncContext, key: str, evict: Callable[[], None]) -> bool:
    """Returns False if the server refuses, and the preemptor then looks for other victims."""
    try:
        evict()
    except ApiError as error:
        if error.is_stale or (not 400 <= error.status < 500 and context.item.attempts < _TRIES):
            raise
        log.warning("%s cannot be evicted: %s", key, error)
        context.space.send(RefuseEviction(key, str(error)[:300], _LEFT_ALONE_MS))
        return False
    return True

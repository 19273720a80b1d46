"""Check a partition's stored state against its own rules. It may be in use meanwhile."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count

from distq.admission.states import States
from distq.bridges.registry import delivery_queues
from distq.model.settings import SETTINGS_KEY
from distq.queue.audit import audit_queue
from distq.redis.keyspace import Keyspace
from distq.redis.request import chunks
from distq.store.codec import has_no_cycle
from distq.store.informer import Informer
from distq.store.repair import find_drifts
from distq.store.requests import AuditPart, AuditUndecided


def audit(space: Keyspace) -> list[str]:
    """One line for each violation."""
    informer = Informer(space)
    informer.sync(with_usage=True)
    violations = {
        *(f"{key}: {row.message}" for key, row in informer.snapshot.undecodable.items()),
        *map(str, find_drifts(informer)),
        *_wrong_allocations(informer),
        *_lost_keys(informer),
        *_audit_in_redis(space),
    }
    for queue in (space, *delivery_queues(space).values()):
        violations.update(audit_queue(queue))
    return sorted(violations)


def _audit_in_redis(space: Keyspace) -> Iterator[str]:
    for part in count(1):
        for page in space.pages(AuditPart(part)):
            yield from page["violations"]
        if part == page["parts"]:
            return


def _wrong_allocations(informer: Informer) -> Iterator[str]:
    # What the throttles call for is not known while a policy does not decode.
    if informer.counted and not informer.snapshot.undecodable_configuration:
        for key in informer.snapshot.miscounted():
            if not (informer.recounting and has_no_cycle(informer.versions.get(key, ""))):
                yield f"{key}: its claim is not what its decision and its throttles call for"


def _lost_keys(informer: Informer) -> Iterator[str]:
    snapshot, versions = informer.snapshot, informer.versions
    # Pods that new settings take in are queued only once the requeuer has seen that change.
    if informer.cursor != informer.position and SETTINGS_KEY in snapshot.resources:
        return
    if snapshot.shadow or SETTINGS_KEY in snapshot.undecodable:
        return
    states = States(snapshot, informer.now, {})
    undecided = [
        (key, versions[key], workload.gang or key)
        for key, workload in snapshot.workloads.items()
        if key not in snapshot.decisions and snapshot.is_schedulable(key)
        if not (has_no_cycle(versions[key]) or states.gang_holding(key))
    ]
    undecided += [(key, versions[key], key) for key in snapshot.gangs.keys() - snapshot.decisions]
    for chunk in chunks(undecided):
        yield from informer.space.send(AuditUndecided(chunk)).data["violations"]

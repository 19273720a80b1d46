"""The stored objects of one kind, as a hub would have them."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from typing import NamedTuple

from distq.admission.states import States
from distq.bridges.interface import Object
from distq.bridges.registry import BRIDGES
from distq.cache.snapshot import Snapshot
from distq.errors import NotFound
from distq.manifests.kinds import kind_of, kind_of_key, kinds_called
from distq.manifests.shorthand import as_selector
from distq.model.resource import ObservedDecision, Resource
from distq.model.selector import Selector
from distq.model.workload import Workload
from distq.profiles.jobs.api import Job
from distq.redis.keyspace import Keyspace
from distq.store.excerpt import Excerpt
from distq.store.fetch import fetch_rows
from distq.store.informer import Informer
from distq.store.search import keys_of
from distq.tasks.reading import DeferredTask, deferred_tasks, task_manifests
from distq.visibility.deferred import with_waits
from distq.visibility.limits import account_summary, throttle_summaries
from distq.visibility.report import summary
from distq.visibility.shares import share_summaries
from distq.visibility.status import read_failures

log = logging.getLogger("distq")


class Listed(NamedTuple):
    key: str
    body: Object
    records: list[Object]
    """The other objects that hold its decision."""
    fields: Object
    """The object's entry in the report, if it has one."""


def list_objects(
    space: Keyspace, kind_name: str, name: str | None, namespace: str | None, selecting: str | None
) -> list[Listed]:
    """``namespace`` is None for all."""
    kinds, selector = kinds_called(kind_name), as_selector(selecting)

    def is_wanted(body: Object) -> bool:
        metadata = body["metadata"]
        return (
            kind_of(body) in kinds
            and name in (None, metadata["name"])
            and namespace in (None, metadata.get("namespace", namespace))
            and selector.matches(metadata.get("labels", {}))
        )

    deferred = with_waits(
        space, _deferred(space, name, namespace, selector) if Job in kinds else ()
    )
    source = _read(space, kinds, name, namespace)
    snapshot, now = source.snapshot, source.now
    states = States(snapshot, now, read_failures(space))
    for key, row in sorted(snapshot.undecodable.items()):
        if row.kind in kinds:
            log.warning("%s is left out, as %s", key, row.message)
    # Decisions are not stored as such objects, so those come from their owners.
    profiles = {kind.profile for kind in kinds if issubclass(kind, ObservedDecision)}
    keys = [
        key
        for key, resource in sorted(snapshot.resources.items())
        if (key in snapshot.workloads and resource.profile in profiles)
        or (
            type(resource) in kinds
            and not (
                isinstance(resource, ObservedDecision) and resource.owner in snapshot.workloads
            )
        )
    ]
    if isinstance(source, Excerpt):  # An excerpt also has the objects that these depend on.
        keys = [key for key in keys if name in (None, snapshot.resources[key].name)]
    bodies = {row.key: row.manifest() for row in fetch_rows(space, keys) if row.resource}
    listed, limits = [], throttle_summaries(snapshot, now) | share_summaries(snapshot)
    for key in filter(bodies.__contains__, keys):
        if kind_of_key(key).profile not in profiles and not is_wanted(bodies[key]):
            continue
        observed = [bodies[record] for record in snapshot.observed_keys(key) if record in bodies]
        objects = [bodies[key], *observed]
        for bridge in BRIDGES:
            objects = bridge.render(source, states, key, objects)
        body, *records = objects
        if is_wanted(body):
            fields = limits.get(key) or _fields(snapshot, states, key, now)
            listed.append(Listed(key, body, records, fields))
        listed += (Listed(_key(record), record, [], {}) for record in records if is_wanted(record))
    manifests = task_manifests(space, [key for key in deferred if key not in bodies])
    if manifests:
        listed += (
            Listed(k, body, [], summary(deferred[k].decision(now), deferred[k].task.labels))
            for k, body in manifests.items()
        )
        listed.sort(key=lambda found: found.key)
    if name is not None and not listed:
        where = f" in the namespace {namespace}" if namespace and kinds[0].namespaced else ""
        raise NotFound(f"{kinds[0].kind} {name} not found{where}")
    return listed


def _deferred(
    space: Keyspace, name: str | None, namespace: str | None, selector: Selector
) -> Iterator[DeferredTask]:
    keys = [f"{Job.kind}/{namespace}/{name}"] if name and namespace else None
    for task in deferred_tasks(space, keys):
        is_named = name in (None, task.key.rpartition("/")[2])
        if is_named and namespace in (None, task.namespace) and selector.matches(task.labels):
            yield task


def _read(
    space: Keyspace, kinds: list[type[Resource]], name: str | None, namespace: str | None
) -> Informer | Excerpt:
    """Only a list of workloads, or of their decisions, takes the whole partition."""
    if any(issubclass(kind, ObservedDecision) for kind in kinds) or (
        name is None and any(issubclass(kind, Workload) for kind in kinds)
    ):
        (informer := Informer(space)).sync()
        return informer
    excerpt = Excerpt(space)
    for kind in kinds:
        if name is not None and not (kind.namespaced and namespace is None):
            keys = ["/".join([kind.key_kind(), *[namespace or ""][: kind.namespaced], name])]
        else:
            keys = keys_of(space, [kind], namespace, name)
        excerpt.add(keys)
        for key in keys if issubclass(kind, Workload) else ():
            excerpt.add_workload(key, for_cycle=False)
    if not any(issubclass(kind, Workload) for kind in kinds):
        excerpt.add_totals(all_lengths=True)
    return excerpt


def _fields(snapshot: Snapshot, states: States, key: str, now: int) -> Object:
    if key in snapshot.throttles.by_key:
        return account_summary(snapshot, key, now)
    counted = key in snapshot.workloads and snapshot.workloads[key].counts(snapshot.settings)
    return summary(states.of(key), snapshot.workloads[key].labels) if counted else {}


def _key(body: Object) -> str:
    kind, metadata = kind_of(body), body["metadata"]
    assert kind is not None
    return "/".join(filter(None, [kind.key_kind(), metadata.get("namespace"), metadata["name"]]))

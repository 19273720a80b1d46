"""The stored objects of one kind, as a hub would have them."""

from __future__ import annotations

from typing import Any, NamedTuple

import msgpack
import msgspec

from distq.bridges.kubernetes.rendering import render
from distq.errors import NotFound
from distq.hub.report import summary, throttle_summary
from distq.hub.states import States
from distq.manifests.kinds import kind_of, kind_of_key, kinds_called
from distq.manifests.shorthand import spell_selector
from distq.model.resource import Seed
from distq.model.selector import Selector
from distq.scripting.keyspace import Keyspace
from distq.store.draft import fetch_rows
from distq.store.mirror import Mirror
from distq.store.reading import read_troubles

Object = dict[str, Any]


class Listed(NamedTuple):
    key: str
    body: Object
    records: list[Object]
    """The other objects that hold its decision."""
    fields: Object
    """Its entry in the report, if it has one."""


def list_objects(
    space: Keyspace, kind_name: str, name: str | None, namespace: str | None, selecting: str | None
) -> list[Listed]:
    """``namespace`` is None for all."""
    kinds, selector = kinds_called(kind_name), msgspec.convert(spell_selector(selecting), Selector)

    def is_wanted(body: Object) -> bool:
        metadata = body["metadata"]
        return (
            kind_of(body) in kinds
            and name in (None, metadata["name"])
            and namespace in (None, metadata.get("namespace", namespace))
            and selector.matches(metadata.get("labels", {}))
        )

    mirror = Mirror(space)
    mirror.sync()
    snapshot, states = mirror.snapshot, States(mirror.snapshot, mirror.now, read_troubles(space))
    # Decisions are not stored as such objects, so those come from their owners.
    dialects = {kind.dialect for kind in kinds if issubclass(kind, Seed)}
    keys = [
        key
        for key, resource in sorted(snapshot.resources.items())
        if (key in snapshot.workloads and resource.dialect in dialects)
        or (
            type(resource) in kinds
            and not (isinstance(resource, Seed) and resource.owner in snapshot.workloads)
        )
    ]
    bodies = {
        row.key: msgpack.unpackb(row.manifest) for row in fetch_rows(space, keys) if row.manifest
    }
    listed = []
    for key in filter(bodies.__contains__, keys):
        if kind_of_key(key).dialect not in dialects and not is_wanted(bodies[key]):
            continue
        seeds = [bodies[seed] for seed in snapshot.seed_keys(key) if seed in bodies]
        body, *records = render(mirror, states, key, bodies[key], seeds)
        if is_wanted(body):
            listed.append(Listed(key, body, records, _fields(mirror, states, key)))
        listed += (Listed(_key(record), record, [], {}) for record in records if is_wanted(record))
    if name is not None and not listed:
        where = f" in the namespace {namespace}" if namespace and kinds[0].namespaced else ""
        raise NotFound(f"{kinds[0].kind} {name} not found{where}")
    return listed


def _fields(mirror: Mirror, states: States, key: str) -> Object:
    snapshot = mirror.snapshot
    if key in snapshot.throttles.by_key:
        return throttle_summary(snapshot, key, mirror.now)
    counted = key in snapshot.workloads and snapshot.workloads[key].counts(snapshot.settings)
    return summary(states.of(key)) if counted else {}


def _key(body: Object) -> str:
    kind, metadata = kind_of(body), body["metadata"]
    assert kind is not None
    return "/".join(filter(None, [kind.key_kind(), metadata.get("namespace"), metadata["name"]]))

"""The stored objects of one kind, as a hub would have them."""

from __future__ import annotations

import logging
from typing import Any, NamedTuple

import msgspec

from distq.admission.states import States
from distq.bridges.kubernetes.rendering import render
from distq.errors import NotFound
from distq.manifests.kinds import kind_of, kind_of_key, kinds_called
from distq.manifests.shorthand import encode_selector
from distq.model.resource import ObservedDecision
from distq.model.selector import Selector
from distq.redis.keyspace import Keyspace
from distq.store.fetch import fetch_rows
from distq.store.informer import Informer
from distq.visibility.limits import account_summary, throttle_summaries
from distq.visibility.report import summary
from distq.visibility.shares import share_summaries
from distq.visibility.status import read_failures

log = logging.getLogger("distq")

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
    kinds, selector = kinds_called(kind_name), msgspec.convert(encode_selector(selecting), Selector)

    def is_wanted(body: Object) -> bool:
        metadata = body["metadata"]
        return (
            kind_of(body) in kinds
            and name in (None, metadata["name"])
            and namespace in (None, metadata.get("namespace", namespace))
            and selector.matches(metadata.get("labels", {}))
        )

    informer = Informer(space)
    informer.sync()
    snapshot, states = (
        informer.snapshot,
        States(informer.snapshot, informer.now, read_failures(space)),
    )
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
    bodies = {row.key: row.manifest() for row in fetch_rows(space, keys) if row.resource}
    listed, limits = [], throttle_summaries(snapshot, informer.now) | share_summaries(snapshot)
    for key in filter(bodies.__contains__, keys):
        if kind_of_key(key).profile not in profiles and not is_wanted(bodies[key]):
            continue
        observed = [bodies[record] for record in snapshot.observed_keys(key) if record in bodies]
        body, *records = render(informer, states, key, bodies[key], observed)
        if is_wanted(body):
            fields = limits.get(key) or _fields(informer, states, key)
            listed.append(Listed(key, body, records, fields))
        listed += (Listed(_key(record), record, [], {}) for record in records if is_wanted(record))
    if name is not None and not listed:
        where = f" in the namespace {namespace}" if namespace and kinds[0].namespaced else ""
        raise NotFound(f"{kinds[0].kind} {name} not found{where}")
    return listed


def _fields(informer: Informer, states: States, key: str) -> Object:
    snapshot = informer.snapshot
    if key in snapshot.throttles.by_key:
        return account_summary(snapshot, key, informer.now)
    counted = key in snapshot.workloads and snapshot.workloads[key].counts(snapshot.settings)
    return summary(states.of(key)) if counted else {}


def _key(body: Object) -> str:
    kind, metadata = kind_of(body), body["metadata"]
    assert kind is not None
    return "/".join(filter(None, [kind.key_kind(), metadata.get("namespace"), metadata["name"]]))

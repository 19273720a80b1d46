"""Read the policies that bear on some workloads, however many others there are."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable, Mapping

from distq.cache.snapshot import Snapshot
from distq.limits.accounts import owner_of
from distq.limits.selectors import Signature, buckets_for, buckets_of
from distq.limits.throttles import Throttles
from distq.model.resource import Resource
from distq.model.throttle import Namespace, Throttle
from distq.model.workload import Workload
from distq.redis.keyspace import Keyspace
from distq.redis.request import chunks
from distq.store.codec import decode_rows, known_kind
from distq.store.fetch import Stored, fetch_all_policies, fetch_common, fetch_rows, snapshot_of
from distq.store.partition import OBJECTS_PER_CALL
from distq.store.requests import FetchBuckets, FetchSignatures


def policies_for(space: Keyspace, workloads: Collection[Workload]) -> Snapshot:
    stored = fetch_common(space)
    stored.add(fetch_rows(space, namespace_keys(workloads)))
    add_throttles(space, stored, workloads, {})
    return snapshot_of(stored)


def namespace_keys(workloads: Iterable[Workload]) -> list[str]:
    return [f"{Namespace.kind}/{name}" for name in sorted({w.namespace for w in workloads}) if name]


def add_throttles(
    space: Keyspace,
    stored: Stored,
    workloads: Collection[Workload],
    coming: Mapping[str, Resource | None],
) -> None:
    """Add those that may select the workloads, whose Namespaces' rows must be there already.

    ``coming`` has the objects that are about to replace stored ones.
    """
    if not workloads:
        return
    namespaces, is_unknown = Throttles(), False
    for key in namespace_keys(workloads):
        namespace = coming.get(key, stored.rows[key].resource)
        is_unknown |= key not in coming and bool(stored.rows[key].problems)
        if isinstance(namespace, Namespace):
            namespaces.put_namespace(namespace.name, namespace)
    if is_unknown:
        stored.add(fetch_all_policies(space).rows.values())
        return

    label_sets = [namespaces.lookup_labels(workload) for workload in workloads]
    signatures: dict[str, list[Signature]] = {}
    for labels in chunks(sorted(set[str]().union(*label_sets)), OBJECTS_PER_CALL):
        for text in space.send(FetchSignatures(labels)).data["signatures"]:
            signature = tuple(text.split(",")[:-1])
            signatures.setdefault(signature[0], []).append(signature)
    buckets = {bucket for labels in label_sets for bucket in buckets_for(labels, signatures)}
    for chunk in chunks([_bucket_name(*bucket) for bucket in buckets], OBJECTS_PER_CALL):
        reply = space.send(FetchBuckets(chunk))
        stored.add(decode_rows(reply.blobs))
        stored.add(fetch_rows(space, reply.data["more"] or []))
    # An undecodable throttle stays charged, even if the workload's labels have changed.
    rows = (stored.rows[w.key] for w in workloads if w.key in stored.rows)
    charged = {owner_of(account) for row in rows for account in row.allocation.held}
    stored.add(
        fetch_rows(space, [key for key in charged - stored.rows.keys() if _is_throttle(key)])
    )


def selector_members(key: str, resource: Resource | None) -> list[str]:
    """A throttle's members of the index: see ``selectors.lua``."""
    buckets = buckets_of(resource) if isinstance(resource, Throttle) else ()
    return [f"{_bucket_name(*bucket)} {key}" for bucket in sorted(buckets)]


def _bucket_name(signature: Signature, values: tuple[str, ...]) -> str:
    digest = hashlib.blake2b(repr(values).encode(), digest_size=8).hexdigest()
    return f"{''.join(f'{label},' for label in signature)} {digest}"


def _is_throttle(key: str) -> bool:
    return (kind := known_kind(key)) is not None and issubclass(kind, Throttle)

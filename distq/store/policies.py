"""Read the policies that bear on some workloads, however many others there are."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from distq.limits.accounts import owner_of
from distq.limits.rules import fields_for
from distq.limits.throttles import Throttles
from distq.model.resource import Resource
from distq.model.throttle import Namespace, Throttle
from distq.model.workload import Workload
from distq.redis.keyspace import Keyspace
from distq.redis.request import chunks
from distq.store.codec import decode_rows, known_kind
from distq.store.fetch import Stored, fetch_all_policies, fetch_rows
from distq.store.partition import OBJECTS_PER_CALL
from distq.store.requests import FetchThrottles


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

    unlike = {(w.namespace, *w.labels.items()): w for w in workloads}.values()
    fields = {f for w in unlike for f in fields_for(w.namespace, namespaces.lookup_labels(w))}
    for chunk in chunks(sorted(fields), 4 * OBJECTS_PER_CALL):
        reply = space.send(FetchThrottles(chunk))
        stored.add(decode_rows(reply.blobs))
        stored.add(fetch_rows(space, reply.data["more"] or []))
    # An undecodable throttle stays charged, even if the workload's labels have changed.
    rows = (stored.rows[w.key] for w in workloads if w.key in stored.rows)
    charged = {owner_of(account) for row in rows for account in row.allocation.held}
    stored.add(
        fetch_rows(space, [key for key in charged - stored.rows.keys() if _is_throttle(key)])
    )


def _is_throttle(key: str) -> bool:
    return (kind := known_kind(key)) is not None and issubclass(kind, Throttle)

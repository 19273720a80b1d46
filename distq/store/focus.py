"""A *partial* informer holds the configuration, and only the workloads that its worker has popped.

That is enough for a single Pod or the like. It is not for a gang, a share or a placement, which
depend on other workloads, nor for serving the wait queues.
"""

from __future__ import annotations

from collections.abc import Iterable, Set
from typing import NamedTuple

from distq.cache.snapshot import Snapshot
from distq.manifests.kinds import KINDS
from distq.model.gang import PodGroup
from distq.model.resource import Cluster, ObservedDecision
from distq.model.workload import Workload
from distq.profiles import PROFILES
from distq.redis.keyspace import Keyspace
from distq.redis.request import chunks
from distq.store.codec import Usage, decode_usage, known_kind
from distq.store.requests import ReadAccounts
from distq.store.search import keys_of

CONFIGURATION = {
    kind.key_kind(): True
    for kind in KINDS
    if not issubclass(kind, Workload | PodGroup | ObservedDecision)
}
_CLUSTERS = [kind for kind in KINDS if issubclass(kind, Cluster)]
_SELF_CONTAINED = {profile.name for profile in PROFILES if profile.is_self_contained}


class Waiting(NamedTuple):
    """What a partial informer knows of the waiters."""

    wait_queues: Set[str] = frozenset()
    """The wait queues of the batch's workloads that have any waiters."""
    at_most: int = 0


def cluster_keys(space: Keyspace) -> list[str] | None:
    """None if there are any of a profile that needs everything."""
    keys = keys_of(space, _CLUSTERS)
    if any((kind := known_kind(key)) and kind.profile not in _SELF_CONTAINED for key in keys):
        return None
    # A scan skips keys if another server takes it over.
    return keys if keys == keys_of(space, _CLUSTERS) else None


def may_be_partial(snapshot: Snapshot) -> bool:
    """As far as it can tell from what it holds."""
    others = (p for p in snapshot.profiles.values() if not p.is_self_contained)
    has_other_clusters = any(p.capacity and p.capacity.table.all for p in others)
    return not (snapshot.shadow or snapshot.shares.by_key or snapshot.members or has_other_clusters)


def stands_alone(snapshot: Snapshot, key: str) -> bool:
    """Whether a partial snapshot that has this key's row is enough to decide it."""
    if (workload := snapshot.workloads.get(key)) is None:
        return key not in snapshot.resources
    return workload.profile in _SELF_CONTAINED and not (workload.gang or workload.has_share)


def read_accounts(space: Keyspace, snapshot: Snapshot, keys: Iterable[str]) -> Waiting:
    """Give it the usage of all that these might take from."""
    throttles, kinds, clusters = set[str](), set[str](), list[str]()
    for workload in filter(None, map(snapshot.workloads.get, keys)):
        selection = snapshot.throttles.selecting(workload, snapshot.settings.throttler_name)
        throttles.update(selection.accounts)
        if (
            capacity := snapshot.profiles[workload.profile].capacity
        ) and capacity.kind not in kinds:
            kinds.add(capacity.kind)
            clusters += map(capacity.account, capacity.table.row_of)
    ledger, with_waiters, parked = snapshot.ledger, set[str](), 0
    for account in {*ledger.used, *ledger.reserved}:
        ledger.set_totals(account, {}, {})
    for accounts in chunks([*throttles, *clusters]):
        wait_queues = [*kinds, *filter(throttles.__contains__, accounts)]
        reply, usages = space.send(ReadAccounts(accounts, wait_queues))
        with_waiters.update(reply["with_waiters"])
        parked = reply["parked"]
        for account, text in zip(accounts, usages, strict=True):
            if text:
                ledger.set_totals(account, *(decode_usage(text) or Usage({}, {})))
    ledger.waiters.oldest = None  # So no room is kept: it cannot tell for whom.
    return Waiting(with_waiters, parked)

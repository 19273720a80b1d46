"""Put the waiters where they belong in the tree."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import lru_cache

from distq import heartbeat
from distq.cache.gangs import look_at_gang, share_of
from distq.cache.snapshot import Snapshot
from distq.framework.capacity import PLENTY
from distq.limits.accounts import owner_of
from distq.limits.ledger import Wait
from distq.limits.local_queues import throttles_part
from distq.model.decision import Decision, Misconfigured
from distq.model.quantity import UNIT, Amounts, Charges
from distq.model.rate import RATE
from distq.waiting.clusters import room_needed
from distq.waiting.ranks import FRONT, PRIORITY_WIDTH
from distq.waiting.tree import Clusters, Constraint, Filing, Group, Layout, WaitTree
from distq.waiting.watches import limits_of

_SMALLEST_DECISION = Decision("scheduled", "")


def wait_tree(snapshot: Snapshot, now: int) -> WaitTree:
    """The tree, brought up to date."""
    waiters = snapshot.ledger.waiters
    due = waiters.watches.next_due
    if waiters.tree.is_settled and not waiters.unfiled and (due is None or due > now):
        return waiters.tree
    for change in waiters.watches.due(now):
        waiters.changed(change)
    if waiters.unfiled:
        unfiled, waiters.unfiled = waiters.unfiled, set()
        # In order, so that every process builds much the same tree.
        for key in sorted(unfiled):
            heartbeat.beat()
            waiters.tree.remove(key)
            if key in waiters.waits and waiters.aside.get(key) != "hopeless":
                _file(snapshot, key, waiters.waits[key])
    waiters.tree.settle()
    return waiters.tree


def _file(snapshot: Snapshot, key: str, wait: Wait) -> None:
    waiters = snapshot.ledger.waiters
    share = share_of(snapshot, key)
    throttles = throttles_part(wait.requested) if snapshot.shares.by_key else wait.requested
    constraints: list[Constraint] = [*throttles]
    quota = _least(list(throttles.values()))
    if has_spare_members(key, wait):
        quota = _least_of_any_members(snapshot, key, throttles, quota)
    elif share is not None:
        quota = quota | wait.requested.get(share.key, {})
    each: Amounts = {}
    count = 0
    for kind in wait.cluster_kinds[:1]:
        choice: str | int | None = None
        if (room := room_needed(snapshot, key, kind)) is not None:
            each, count = room.each, room.copies
            choice = room.choice or waiters.eligible.get(kind, {}).get(key)
        constraints.append(Clusters(kind, choice))
    layout = _layout(frozenset(quota), frozenset(each), share.key if share else "")
    vector = (
        PLENTY if waiters.aside.get(key) == "doubtful" else wait.since,
        *[quota[name] for name in layout.quota],
        *[min(each[name], PLENTY) for name in layout.room],
        count,
    )
    tenant = None if wait.rank.endswith(FRONT) else tenant_of(snapshot, key)
    group = Group(wait.rank[:PRIORITY_WIDTH], tenant)
    filing = Filing(frozenset(constraints), layout, group, waiters.aside.get(key) == "dormant")
    waiters.tree.add(key, wait, filing, vector)


def has_spare_members(key: str, wait: Wait) -> bool:
    return wait.gang_with_spares == key


def _least_of_any_members(
    snapshot: Snapshot, gang: str, throttles: Charges, quota: Amounts
) -> Amounts:
    """What a gang asks of these throttles, whichever of its members it starts with."""
    state, name = look_at_gang(snapshot, gang), snapshot.settings.throttler_name
    demands = []
    for member in map(snapshot.workloads.__getitem__, state.pending):
        demand: Amounts = {}
        if throttles.keys() <= {*snapshot.throttles.selecting(member, name).accounts}:
            with suppress(Misconfigured):
                demand = member.demand(_SMALLEST_DECISION)
        demands.append(demand | {RATE: UNIT} if demand else demand)
    return {
        resource: min(amount, sum(sorted(d.get(resource, 0) for d in demands)[: state.needed]))
        for resource, amount in quota.items()
    }


@lru_cache(maxsize=4096)
def _layout(quota: frozenset[str], room: frozenset[str], share: str) -> Layout:
    return Layout(tuple(sorted(quota)), tuple(sorted(room)), share)


def _least(requested: list[Amounts]) -> Amounts:
    """What it asks of every one of its throttles. Only those with a rate look at admissions."""
    if not requested or requested.count(requested[0]) == len(requested):
        return requested[0] if requested else {}
    least = {name: min([other.get(name, 0) for other in requested]) for name in requested[0]}
    if admissions := [amounts[RATE] for amounts in requested if RATE in amounts]:
        least[RATE] = min(admissions)
    return least


def tenant_of(snapshot: Snapshot, key: str) -> str | None:
    """Whose turns a workload or gang takes, or None if it is simply served by age."""
    if not snapshot.has_turns:
        return None
    label, by_throttle = snapshot.settings.fair_by, snapshot.throttles.fair_by
    workload = snapshot.workloads.get(min(snapshot.members.get(key, ()), default=key))
    if workload is None:
        return None
    if by_throttle:
        selection = snapshot.throttles.selecting(workload, snapshot.settings.throttler_name)
        keys = map(owner_of, selection.accounts)
        label = next((by_throttle[key] for key in keys if key in by_throttle), label)
    return None if label is None else workload.labels.get(label, workload.namespace)


def limit_changes(snapshot: Snapshot, wait: Wait, now: int) -> Iterator[Hashable]:
    """The changes that could let a hopeless waiter fit."""
    for account in wait.requested:
        yield limit_change(snapshot, account, now)
    yield from map(limits_of, wait.cluster_kinds)


def limit_change(snapshot: Snapshot, account: str, now: int) -> Hashable:
    change = limits_of(owner_of(account))
    at = snapshot.throttles.schedule(account, now).next_change(now)
    snapshot.ledger.waiters.watches.expect(change, at)
    return change


def room_change(snapshot: Snapshot, account: str, now: int) -> Hashable:
    """Room being freed on a throttle's account, which for a rate takes only time."""
    snapshot.ledger.waiters.watches.expect(account, snapshot.next_expiry(account, now))
    return account

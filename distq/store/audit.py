"""Check a partition's stored state against its own rules. It may be in use meanwhile."""

from __future__ import annotations

from collections.abc import Iterator

from distq.hub.states import States
from distq.model.quantity import Amounts, format_amounts
from distq.model.settings import SETTINGS_KEY
from distq.queue.audit import audit_queue, breaches
from distq.queue.scripts import chunks
from distq.scripting.keyspace import Keyspace
from distq.store.codec import read_usage
from distq.store.mirror import Mirror
from distq.store.scripts import AUDIT, outbox_of

_PARTS = ("objects", "versions", "decisions", "claims", "lines", "reservations", "opened", "jobs")


def audit(space: Keyspace) -> list[str]:
    """One line for each breach."""
    mirror = Mirror(space)
    mirror.sync(with_usage=True)
    found = [*_wrong_totals(mirror), *_wrong_claims(mirror), *_lost_keys(mirror)]
    return sorted(
        {
            *found,
            *breaches(space, AUDIT, _PARTS),
            *audit_queue(space),
            *audit_queue(outbox_of(space)),
        }
    )


def _wrong_totals(mirror: Mirror) -> Iterator[str]:
    ledger = mirror.snapshot.ledger
    for account in {*mirror.usage, *ledger.used, *ledger.reserved}:
        stored = read_usage(mirror.usage.get(account, "{}"))
        for column, sums in (("used", ledger.used), ("reserved", ledger.reserved)):
            total, claimed = stored.get(column, {}), sums.get(account, {})
            if total != claimed:
                yield f"{account}: {column} is {_text(total)}, but claims sum to {_text(claimed)}"


def _wrong_claims(mirror: Mirror) -> Iterator[str]:
    if mirror.counted:
        for key in mirror.snapshot.miscounted():
            yield f"{key}: its claim is not what its decision and its throttles call for"


def _lost_keys(mirror: Mirror) -> Iterator[str]:
    snapshot = mirror.snapshot
    # Pods that new settings take in are queued only once the leader has followed that change.
    if mirror.cursor != mirror.position and SETTINGS_KEY in snapshot.resources:
        return
    if snapshot.shadow:
        return
    states = States(snapshot, mirror.now, {})
    undecided = [
        (key, mirror.versions[key], workload.gang or key)
        for key, workload in snapshot.workloads.items()
        if key not in snapshot.decisions and snapshot.is_schedulable(key)
        if not states.gang_holding(key)
    ]
    undecided += [
        (key, mirror.versions[key], key) for key in snapshot.gangs.keys() - snapshot.decisions
    ]
    for chunk in chunks(undecided):
        yield from mirror.space.send(AUDIT(part="undecided", keys=chunk)).data["breaches"]


def _text(amounts: Amounts) -> str:
    return (
        ",".join(f"{name}={value}" for name, value in format_amounts(amounts).items()) or "nothing"
    )

"""A partition at a glance, without loading its workloads."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from distq.admission.messages import account_name
from distq.cache.snapshot import Snapshot
from distq.queue.admin import Admin, read_moves
from distq.redis.keyspace import Keyspace
from distq.store.backlog import read_backlog
from distq.store.codec import decode_usage
from distq.store.fetch import add_admissions, fetch_all_policies, snapshot_of
from distq.store.requests import ListProcesses
from distq.visibility.limits import Fullness, account_summary, fullness, throttles_in_force
from distq.visibility.shares import share_summaries

_VALUES_SHOWN = 5


class Bar(NamedTuple):
    name: str
    fullness: Fullness
    summary: dict[str, Any]
    values: int | None = None
    """For a throttle with ``per``: how many are active. Its fullest ones have bars of their own."""


def overview(space: Keyspace) -> dict[str, Any]:
    present, stored = space.send(ListProcesses()).data, fetch_all_policies(space)
    snapshot = snapshot_of(stored)
    for account, text in (present["usage"] or {}).items():
        if usage := decode_usage(text):
            snapshot.ledger.used[account] = usage.used
            snapshot.shares.refresh(account)
    if snapshot.throttles.rated:
        add_admissions(space, snapshot, None)
    processes = {name: json.loads(text) for name, text in (present["processes"] or {}).items()}
    return Admin(space).inspect() | {
        "undelivered": read_backlog(space).undelivered,
        "moves": read_moves(space),
        "processes": processes,
        "throttles": list(_bars(snapshot, stored.now)),
        "shares": share_summaries(snapshot),
        "turns": next((fields["turns"] for fields in processes.values() if "turns" in fields), []),
        "undecodable": sorted(snapshot.undecodable),
    }


def _bars(snapshot: Snapshot, now: int) -> Iterator[Bar]:
    for key, values in throttles_in_force(snapshot, now):
        has_values = snapshot.throttles.by_key[key].options.per is not None
        for account in (key, *values[:_VALUES_SHOWN]):
            yield Bar(
                account_name(snapshot, account),
                fullness(snapshot, values[0] if values and account == key else account, now),
                account_summary(snapshot, account, now),
                len(values) if has_values and account == key else None,
            )

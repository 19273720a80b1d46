"""Store the coming days of throttles' windows, for a process that has no snapshot."""

from __future__ import annotations

from collections.abc import Sequence

from distq.redis.keyspace import Keyspace
from distq.store.codec import decode_rows
from distq.store.operations import throttle_account
from distq.store.requests import FetchRows, Renewal, RenewLimits


async def renew_windows(space: Keyspace, keys: Sequence[str], now: int) -> None:
    """The arguments are as ``schedules.due_renewals`` gives them."""
    rows = decode_rows((await space.call(FetchRows(keys))).blobs)
    renewals = [
        Renewal(r.key, r.version, throttle_account(r.resource, now)) for r in rows if r.resource
    ]
    if renewals:
        await space.call(RenewLimits(renewals))

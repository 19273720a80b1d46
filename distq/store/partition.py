"""A partition's keys, and the names that several of its scripts share."""

import secrets
from collections.abc import Iterable

from distq.clock import Clock
from distq.redis.keyspace import Client, Keyspace
from distq.redis.runtime import BLOCKING, Runtime
from distq.redis.transport import AsyncClient

DEFAULT_PARTITION = "default"
OBJECTS_PER_CALL = 250

WAIT_QUEUES_KEY = "Line"
"""A control key. It is in the queue while there are wait queues to serve."""

CONTROL_LEASE_MS, CONTROL_PRIORITY = 3000, 2**31
"""As ``queue_extension.lua`` and ``wait_queues.lua`` have them."""


def served_by(key: str) -> str | None:
    """The wait queue that a control key is for. It is "" for all, and None for any other key."""
    first, _, name = key.partition("/")
    return name if first == WAIT_QUEUES_KEY else None


def partition_keyspace(
    client: Client | AsyncClient,
    name: str,
    clock: Clock | None,
    extensions: Iterable[str],
    runtime: Runtime = BLOCKING,
) -> Keyspace:
    """A partition's keys. Its queue has the same hash tag, so that one script can change both.

    Every process must give the same ``extensions``, so call ``open_partition`` instead.
    """
    return Keyspace(
        client, "partition", name, clock, ("store.lua.lib.queue_extension", *extensions), runtime
    )


def new_nonce() -> str:
    """Random, because a counter repeats itself after a failover. Decimal, to fit a stream's id."""
    return str(secrets.randbits(62))

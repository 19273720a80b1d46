"""Format 1 is all that 0.1.0 wrote.

That release also stored accounts without their types, and did not read a throttle's options. It
could share a partition with 0.2.0 until the format rose, so those gaps may be in any older format,
and ``format_3.py`` closes them.
"""

from __future__ import annotations

from collections.abc import Iterator

from distq.redis.keyspace import Keyspace
from distq.store.requests import Find
from distq.store.search import search


def note_listed_kinds(space: Keyspace, cursor: str) -> Iterator[str]:
    """Record that a hub's kinds have been listed, if the partition has objects of them."""
    if space.client.hexists(space.key("meta"), "bridge"):
        for kind in {key.partition("/")[0] for key, _ in search(space, Find("versions"))}:
            space.client.sadd(space.key("listed"), kind)
    yield from ()


STEPS = (note_listed_kinds,)

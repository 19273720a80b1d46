"""Pause the work that has certain labels. A pause is a ClusterThrottle that admits nothing."""

from __future__ import annotations

import hashlib

import msgspec

from distq.bridges.registry import open_partition
from distq.manifests.parsing import parse_objects
from distq.manifests.shorthand import Selecting, throttle
from distq.model.throttle import PAUSE_PREFIX, PAUSED_SINCE, ClusterThrottle
from distq.model.times import format_time
from distq.redis.keyspace import Client
from distq.store.apply import write
from distq.store.fetch import fetch_common, fetch_rows, snapshot_of
from distq.store.names import check_names
from distq.store.partition import DEFAULT_PARTITION
from distq.tasks.changing import catch_up
from distq.visibility.selection import some_selector


def pause(client: Client, selector: Selecting, *, partition: str = DEFAULT_PARTITION) -> bool:
    """Let nothing with these labels start, in any namespace. Returns False if that is so already.

    What runs goes on. The rest keeps its place, and new work is accepted and held.
    """
    space, key = open_partition(client, partition), _key_of(selector)
    is_new = not next(fetch_rows(space, [key])).version
    if is_new:
        stored, name = fetch_common(space), key.partition("/")[2]
        own = snapshot_of(stored).settings.throttler_name
        body = throttle(name, selector=selector, count=0, namespace=None, throttler_name=own)
        body["metadata"].setdefault("annotations", {})[PAUSED_SINCE] = format_time(stored.now)
        check_names(space, manifests := parse_objects([body]), list)
        write(space, manifests, is_implied=True)
    catch_up(space)
    return is_new


def resume(client: Client, selector: Selecting, *, partition: str = DEFAULT_PARTITION) -> bool:
    """End the pause that has this very selector. Returns False if there is none."""
    space, key = open_partition(client, partition), _key_of(selector)
    result = write(space, {key: None}, is_implied=True)[key]
    catch_up(space)
    return result == "deleted"


def _key_of(selecting: Selecting) -> str:
    """The same for the same requirements, in whichever form and order they are written."""
    selector = some_selector(selecting)
    parts = {(r.key, r.operator, *sorted({*r.values})) for r in selector.match_expressions}
    parts.update((key, "In", value) for key, value in selector.match_labels.items())
    digest = hashlib.blake2b(msgspec.json.encode(sorted(parts)), digest_size=6).hexdigest()
    return f"{ClusterThrottle.kind}/{PAUSE_PREFIX}{digest}"

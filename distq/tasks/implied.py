"""Throttles that stand for a limit which a framework's own option has asked for."""

from __future__ import annotations

from typing import Any

from distq.manifests.parsing import parse_objects
from distq.manifests.shorthand import throttle
from distq.redis.keyspace import Keyspace
from distq.store.apply import write
from distq.store.fetch import fetch_common, snapshot_of
from distq.tasks.changing import catch_up


def lacks_implied_throttle(space: Keyspace, name: str) -> bool:
    return not space.client.hexists(space.key("versions"), f"ClusterThrottle/{name}")


def imply_throttle(space: Keyspace, name: str, **limits: Any) -> None:
    own = snapshot_of(fetch_common(space)).settings.throttler_name
    manifest = throttle(name, namespace=None, throttler_name=own, **limits)
    write(space, parse_objects([manifest]), is_implied=True)
    catch_up(space)

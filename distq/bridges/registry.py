"""The bridges that every partition has."""

from __future__ import annotations

from distq.bridges.celery.bridge import CeleryBridge
from distq.bridges.interface import Bridge, Health
from distq.bridges.kubernetes.bridge import KubernetesBridge
from distq.bridges.rq.bridge import RqBridge
from distq.clock import Clock
from distq.redis.keyspace import Client, Keyspace
from distq.redis.runtime import BLOCKING, Runtime
from distq.redis.transport import AsyncClient
from distq.store.partition import partition_keyspace
from distq.tasks.reading import stuck_warnings

BRIDGES: tuple[Bridge, ...] = (RqBridge(), CeleryBridge(), KubernetesBridge())


def bridge_named(name: str) -> Bridge:
    return next(bridge for bridge in BRIDGES if bridge.name == name)


def open_partition(
    client: Client | AsyncClient, name: str, clock: Clock | None = None, runtime: Runtime = BLOCKING
) -> Keyspace:
    own = "tasks.lua.lib.extension", "permits.lua.lib.extension"
    extensions = *own, *(bridge.lua_extension for bridge in BRIDGES)
    return partition_keyspace(client, name, clock, extensions, runtime)


def delivery_queues(partition: Keyspace) -> dict[str, Keyspace]:
    return {name: queue for bridge in BRIDGES for name, queue in bridge.queues(partition).items()}


def read_health(partition: Keyspace) -> Health:
    parts = [bridge.health(partition) for bridge in BRIDGES]
    stale = {kind: each for part in parts for kind, each in sorted(part.stale.items())}
    warnings = [warning for part in parts for warning in part.warnings]
    return Health(stale, partition.check().warnings + stuck_warnings(partition) + warnings)

"""The bridge's side of the interface. Its work is done by the threads in ``controller.py``."""

from __future__ import annotations

from distq.bridges.interface import Bridge, Health, Stale
from distq.bridges.kubernetes.requests import ReadHealth
from distq.redis.keyspace import Keyspace


class KubernetesBridge(Bridge):
    lua_extension = "bridges.kubernetes.lua.lib.extension"

    def queues(self, partition: Keyspace) -> dict[str, Keyspace]:
        return {"outbox": outbox_of(partition)}

    def health(self, partition: Keyspace) -> Health:
        read = partition.send(ReadHealth()).data
        stale = (read["stale"] or {}).items()
        kinds = {kind: Stale(each.get("since"), each["error"]) for kind, each in stale}
        return Health(kinds, list(read["warnings"]))


def outbox_of(partition: Keyspace) -> Keyspace:
    """The queue of keys whose state is to be written to the API server."""
    return partition.within("out_", ("bridges.kubernetes.lua.lib.inbox",))

"""The bridge's side of the interface. Its work is done by the threads in ``controller.py``."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from distq.bridges.interface import Bridge, Health, Object, ServiceFactory, Stale
from distq.bridges.kubernetes.requests import ReadHealth
from distq.errors import DistqError
from distq.redis.keyspace import Keyspace

if TYPE_CHECKING:
    from distq.admission.states import States
    from distq.store.excerpt import Excerpt
    from distq.store.informer import Informer

_NEEDS_EXTRA = "this needs the extra `kubernetes`: install distq[kubernetes]"


class KubernetesBridge(Bridge):
    name = "kubernetes"
    lua_extension = "bridges.kubernetes.lua.lib.extension"

    def services(self, **options: Any) -> list[ServiceFactory]:
        from distq.bridges.kubernetes.intake import Options

        checked = Options(**options)
        try:
            from distq.bridges.kubernetes.controller import Controller
        except ImportError:
            raise DistqError(_NEEDS_EXTRA) from None
        return [lambda informer, lease: Controller(informer, checked, lease=lease)]

    def render(
        self, source: Informer | Excerpt, states: States, key: str, objects: list[Object]
    ) -> list[Object]:
        from distq.bridges.kubernetes.rendering import render

        return render(source, states, key, objects[0], objects[1:])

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

"""An asyncio client for any topology, from one URL."""

from __future__ import annotations

import asyncio
from typing import Any

import redis
import redis.asyncio
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from distq.redis import connection
from distq.redis.executor import options_of
from distq.redis.transport import AsyncClient
from distq.redis.twins import twins


async def connect(url: str, **options: Any) -> AsyncClient:
    """As ``distq.connect``, with the same URLs and options."""
    # The blocking call checks the options, and finds out whether the server is part of a cluster.
    twin = await asyncio.to_thread(connection.connect, url, **options)
    _, addresses, service, settings = connection.parse(url)
    settings = connection.TIMEOUTS | options | settings | {"retry": Retry(NoBackoff(), 0)}
    for name in connection.OWN_OPTIONS:
        settings.pop(name, None)
    settings = connection.with_ssl_flag(settings)

    client: AsyncClient
    if isinstance(twin, redis.RedisCluster):
        nodes = [ClusterNode(node.host, node.port) for node in twin.get_primaries()]
        settings = {k: v for k, v in settings.items() if k not in ("host", "port", "db")}
        client = redis.asyncio.RedisCluster(
            startup_nodes=nodes, require_full_coverage=False, **settings
        )
    elif service:
        own = connection.take_sentinels_settings(settings)
        sentinel = redis.asyncio.Sentinel(addresses, sentinel_kwargs=own, **settings)
        client = sentinel.master_for(service)
    else:
        if "path" in settings:
            settings["unix_socket_path"] = settings.pop("path")
        client = redis.asyncio.Redis(**settings)
    vars(options_of(client)).update(vars(options_of(twin)))
    twins[client] = twin
    return client

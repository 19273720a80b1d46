"""A blocking client for the same Redis as an asyncio one, for the code that only ever blocks."""

from __future__ import annotations

import weakref
from typing import Any

import redis
import redis.asyncio
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode
from redis.retry import Retry

from distq.redis.transport import AsyncClient, Client

_SETTINGS = """host port path db username password credential_provider client_name protocol
    socket_timeout socket_connect_timeout socket_keepalive socket_keepalive_options encoding
    encoding_errors decode_responses"""

twins: weakref.WeakKeyDictionary[Any, Client] = weakref.WeakKeyDictionary()


def blocking_twin(client: Client | AsyncClient) -> Client:
    """A client's blocking twin, made on first use. For a cluster that takes a round trip."""
    if not isinstance(client, AsyncClient):
        return client
    if client not in twins:
        twins[client] = _twin(client)
    return twins[client]


def _twin(client: Any) -> Client:
    if isinstance(client, redis.asyncio.RedisCluster):
        known = client.get_nodes() or client.nodes_manager.startup_nodes.values()
        nodes = [ClusterNode(node.host, node.port) for node in known]
        options = client.connection_kwargs
        settings = _settings(options, options.get("connection_class"), "host", "port")
        remap = client.nodes_manager.address_remap
        return redis.RedisCluster(
            startup_nodes=nodes, require_full_coverage=False, address_remap=remap, **settings
        )
    pool = client.connection_pool
    settings = _settings(pool.connection_kwargs, pool.connection_class)
    if manager := getattr(pool, "sentinel_manager", None):
        pools = [sentinel.connection_pool for sentinel in manager.sentinels]
        addresses = [(p.connection_kwargs["host"], p.connection_kwargs["port"]) for p in pools]
        own = _settings(pools[0].connection_kwargs, pools[0].connection_class, "host", "port")
        sentinel = redis.Sentinel(addresses, sentinel_kwargs=own, **settings)
        return sentinel.master_for(pool.service_name)  # type: ignore[no-any-return]
    if pool.connection_class.__module__.startswith("fakeredis"):
        from fakeredis import FakeRedis

        return FakeRedis(server=pool.make_connection()._server, **settings)
    if "path" in settings:
        settings["unix_socket_path"] = settings.pop("path")
    return redis.Redis(**settings)


def _settings(options: dict[str, Any], kind: type | None, *without: str) -> dict[str, Any]:
    names = set(_SETTINGS.split()).difference(without)
    is_secure = kind is not None and issubclass(kind, redis.asyncio.SSLConnection)
    if is_secure and options.get("ssl_context"):
        raise TypeError("a client with an ssl_context cannot be copied: use distq.asyncio.connect")
    kept = {k: v for k, v in options.items() if k in names or (is_secure and k.startswith("ssl_"))}
    kept.pop("ssl_context", None)
    # distq retries by itself, for as long as is safe.
    return kept | {"retry": Retry(NoBackoff(), 0)} | ({"ssl": True} if is_secure else {})

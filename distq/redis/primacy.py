"""Whether a server whose replicas have gone quiet is still the primary."""

from __future__ import annotations

from typing import Any

import redis
from redis.utils import str_if_bytes

from distq.redis.request import LoseReplicas
from distq.redis.sentinels import Sentinels
from distq.redis.transport import Transport, ask_once

DEMOTED_WITHIN = 25.0
"""Sentinel takes up to 18 s to demote a replaced primary, and a cluster's stops after 15 s."""
SLOW_FOR = 5.0
"""A replica that is still connected could be promoted, so it is waited for this much longer."""


async def leave_to_go_on(
    transport: Transport,
    sentinels: Sentinels | None,
    seen: dict[str, Any],
    left: int,
    waited: float,
) -> LoseReplicas | None:
    """Return the request that has writes wait for only ``left`` replicas, if that is safe now.

    ``seen`` is the reply of ``probe.lua``.
    """
    if not seen["replicas"]:  # The server hides them.
        return LoseReplicas(left) if waited > DEMOTED_WITHIN else None
    if seen["connected_replicas"] > left and waited < SLOW_FOR:
        return None
    if sentinels:
        run_id = await sentinels.settled_primary(transport)
        return LoseReplicas(left, run_id) if run_id else None
    answers = [await _is_no_primary(transport, address) for address in seen["replicas"].split()]
    return LoseReplicas(left) if all(answers) or waited > DEMOTED_WITHIN else None


async def _is_no_primary(transport: Transport, address: str) -> bool:
    """Whether a replica is either down, or says that it is still a replica."""
    host, _, port = address.rpartition(":")
    try:
        (info,) = await ask_once(
            transport, None, ("INFO", "replication"), host=host, port=int(port)
        )
    except (redis.RedisError, TypeError) as error:  # A unix socket's client takes no host.
        return isinstance(error.__context__, ConnectionRefusedError)
    return "role:slave" in str_if_bytes(info)

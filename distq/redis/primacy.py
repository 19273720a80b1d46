"""Whether a server whose replicas have gone quiet is still the primary."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import redis
from redis.utils import str_if_bytes

from distq.redis.request import LoseReplicas
from distq.redis.transport import Transport

DEMOTED_WITHIN = 25.0
"""Sentinel takes up to 18 s to demote a replaced primary, and a cluster's stops after 15 s."""
SLOW_FOR = 5.0
"""A replica that is still connected could be promoted, so it is waited for this much longer."""


async def leave_to_go_on(
    transport: Transport, seen: dict[str, Any], left: int, waited: float
) -> LoseReplicas | None:
    """Return the request that has writes wait for only ``left`` replicas, if that is safe now.

    ``seen`` is the reply of ``probe.lua``.
    """
    if not seen["replicas"]:  # The server hides them.
        return LoseReplicas(left) if waited > DEMOTED_WITHIN else None
    if seen["connected_replicas"] > left and waited < SLOW_FOR:
        return None
    if reports := await transport.ask_sentinels():
        return LoseReplicas(left, run_id) if (run_id := agreed_primary(reports)) else None
    answers = [await _is_no_primary(transport, address) for address in seen["replicas"].split()]
    return LoseReplicas(left) if all(answers) or waited > DEMOTED_WITHIN else None


def agreed_primary(reports: Sequence[dict[str, Any] | None]) -> str | None:
    """Return the run id that most Sentinels name, if none knows of another or of a failover."""
    answers = [report for report in reports if report is not None]
    views = {(report["runid"], report["flags"]) for report in answers}
    if 2 * len(answers) <= len(reports) or len(views) != 1:
        return None
    ((run_id, flags),) = views
    return str(run_id) if run_id and flags == "master" else None


async def _is_no_primary(transport: Transport, address: str) -> bool:
    """Whether a replica is either down, or says that it is still a replica."""
    host, _, port = address.rpartition(":")
    connection = None
    try:
        connection = await transport.open(
            host=host, port=int(port), socket_timeout=1, socket_connect_timeout=1, retry=None
        )
        return "role:slave" in str_if_bytes(
            await transport.ask(connection, ("INFO", "replication"))
        )
    except (redis.RedisError, TypeError) as error:  # A unix socket's client takes no host.
        return isinstance(error.__context__, ConnectionRefusedError)
    finally:
        if connection is not None:
            with suppress(redis.RedisError):
                await transport.close(connection)

"""Telling an outage from a mistake, and pacing the tries in between."""

from __future__ import annotations

import random

import redis
from redis import exceptions

FAILURES = (redis.RedisError, exceptions.RedisClusterException)
"""All that redis-py raises. A cluster's errors have a root of their own."""

_PASSING = (
    redis.ConnectionError,
    redis.TimeoutError,
    exceptions.ReadOnlyError,  # The server was demoted.
    exceptions.AskError,  # The slot is moving, or has moved.
    exceptions.TryAgainError,
    exceptions.ClusterError,
    exceptions.SlotNotCoveredError,
    getattr(exceptions, "RedisClusterUnreachableError", exceptions.ClusterError),
)
_PASSING_WORDS = ("BUSY ", "NOREPLICAS ", "UNBLOCKED ")
_REFUSED = (exceptions.AuthenticationError, exceptions.AuthorizationError)

OUTAGE_PAUSE = 0.5
"""Between the tries of a loop that never gives up."""
_FIRST_PAUSE = 0.01


def is_outage(error: BaseException) -> bool:
    """Whether the same call may well succeed in a moment."""
    if isinstance(error, redis.ResponseError) and str(error).startswith(_PASSING_WORDS):
        return True
    if type(error) is exceptions.RedisClusterException:  # An older redis-py has only this class.
        return "cannot be connected" in str(error) and not isinstance(error.__cause__, _REFUSED)
    return isinstance(error, _PASSING) and not isinstance(error, _REFUSED)


def jittered(seconds: float) -> float:
    """So that the replicas do not all come back at once."""
    return seconds * random.uniform(0.5, 1.5)


def pause_after(failures: int) -> float:
    """None after the first, whose usual cause is one stale connection."""
    return jittered(min(_FIRST_PAUSE * 2.0 ** min(failures, 10), OUTAGE_PAUSE)) * (failures > 1)

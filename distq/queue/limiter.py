"""How long a key that failed must wait."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod

from distq.clock import Duration, seconds


class RateLimiter(ABC):
    """Subclass this and write ``delay``. The counts live in Redis, so replicas share them.

    With a ``rate``, all keys together also return no faster than that many a second, after a
    first ``burst``.
    """

    rate: float | None = None
    burst: int = 1

    @abstractmethod
    def delay(self, key: str, failures: int) -> Duration:
        """The wait for a key that has failed ``failures`` times before."""


class ExponentialBackoff(RateLimiter):
    """Wait ``base_delay``, then twice as long after each failure, up to ``max_delay``."""

    def __init__(
        self,
        base_delay: Duration,
        max_delay: Duration,
        *,
        rate: float | None = None,
        burst: int = 1,
    ) -> None:
        self._base = seconds(base_delay, "the first delay")
        self._max = seconds(max_delay, "the longest delay")
        if self._base < 0 or self._max < 0:
            raise ValueError(f"delays cannot be negative: {base_delay!r}, {max_delay!r}")
        if rate is not None and not (0 < rate < math.inf and burst >= 1):
            raise ValueError(f"rate must be positive and burst at least 1: {rate!r}, {burst!r}")
        self.rate, self.burst = rate, burst

    def delay(self, key: str, failures: int) -> float:
        return min(self._base * 2.0 ** min(failures, 128), self._max)

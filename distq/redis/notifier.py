"""Block until a script leaves a token on a list, or until this process cancels the wait."""

from __future__ import annotations

import _thread
import secrets
from contextlib import suppress

from distq.redis.executor import longest_block
from distq.redis.keyspace import Keyspace
from distq.redis.outage import FAILURES, is_outage

_SHORTEST_BLOCK = 0.002  # Redis reads a time-out that rounds to zero as "for ever".
_CANCEL_TTL = 10


class Notifier:
    def __init__(self, space: Keyspace, name: str) -> None:
        self.cancelled = False
        self._client = space.client
        self._shared = space.key(name)
        self._own = space.key(f"hush:{secrets.token_hex(8)}")
        self._waiting: set[object] = set()
        self._longest = longest_block(self._client)

    def wait(self, seconds: float = float("inf")) -> bool:
        """Say whether a token came. May return early, to stay inside the socket's time-out."""
        seconds = max(min(seconds, self._longest), _SHORTEST_BLOCK)
        waiter = object()
        self._waiting.add(waiter)
        try:
            if self.cancelled:
                return False
            popped = self._client.blpop([self._own, self._shared], timeout=seconds)
        except Exception as error:
            if self.cancelled:  # Its owner may have closed the client, which then raises anything.
                return False
            if not is_outage(error):
                raise
            return True  # A token may have been lost. The caller's next call finds out.
        finally:
            self._waiting.discard(waiter)
        return popped is not None and popped[0] not in (self._own, self._own.decode())

    def pass_on(self) -> None:
        """Leave a token again, for a waiter that took one and will not act on it."""
        with suppress(*FAILURES):
            self._client.rpush(self._shared, 1)

    def cancel(self) -> None:
        """End every wait, now and later. Takes no lock, so a signal handler may call it."""
        self.cancelled = True
        if self._waiting:
            _thread.start_new_thread(self._unblock, (len(self._waiting),))

    def _unblock(self, waiters: int) -> None:
        with suppress(Exception):  # Then the waits end at their own time-outs.
            pipeline = self._client.pipeline(transaction=False)
            pipeline.rpush(self._own, *[1] * waiters).expire(self._own, _CANCEL_TTL).execute()

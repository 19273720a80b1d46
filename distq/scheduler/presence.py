"""Tell Redis that this process is alive, for ``distq top``."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import redis

from distq.errors import DistqError
from distq.redis.identity import process_name
from distq.redis.keyspace import Keyspace
from distq.store.requests import Announce

_EVERY = 1.0


class Presence:
    def __init__(self, space: Keyspace, describe: Callable[[], dict[str, Any]]) -> None:
        self._space, self._describe = space, describe
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="distq-presence", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _run(self) -> None:
        self._say(json.dumps(self._describe()))
        while not self._stopped.wait(_EVERY):
            self._say(json.dumps(self._describe()))
        self._say(None)

    def _say(self, fields: str | None) -> None:
        with suppress(redis.RedisError, DistqError):  # The worker reports an outage.
            self._space.send(Announce(process_name(), fields))

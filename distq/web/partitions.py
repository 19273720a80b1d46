"""The partitions that a server follows."""

from __future__ import annotations

import logging
import threading
import time

from distq.bridges.registry import open_partition
from distq.clock import Clock
from distq.errors import DistqError, NotFound
from distq.redis.keyspace import Client
from distq.redis.outage import FAILURES
from distq.visibility.answers import Reused
from distq.visibility.catalog import read_catalog
from distq.visibility.view import View

log = logging.getLogger("distq")

_EVERY, _WHILE_BEHIND = 2.0, 0.4
_FORGOTTEN_AFTER = 600


class Partitions:
    """The default one is always followed, and any other from when it is asked for until nobody has
    looked at it for ten minutes. A ``clock`` is that of a finished simulation.
    """

    def __init__(self, client: Client, default: str, clock: Clock | None = None) -> None:
        self.client, self.default, self.clock = client, default, clock
        self.catalog = Reused(lambda: read_catalog(client))
        self._views = {default: self._open(default)}
        self._asked_at: dict[str, float] = {}
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="distq-views", daemon=True)

    def view(self, name: str) -> View:
        name = name or self.default
        if (view := self._views.get(name)) is None:
            if not self.client.exists((view := self._open(name)).space.key("meta")):
                raise NotFound(f"no partition is named {name!r}")
            view = self._views.setdefault(name, view)
        self._asked_at[name] = time.monotonic()
        return view

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()

    def _open(self, name: str) -> View:
        return View(open_partition(self.client, name, self.clock).fail_fast())

    def _follow(self) -> None:
        pause = 0.0
        while not self._stopped.wait(pause):
            pause, now = _EVERY, time.monotonic()
            for name, view in list(self._views.items()):
                if name != self.default and now - self._asked_at.get(name, now) > _FORGOTTEN_AFTER:
                    del self._views[name]
                    continue
                try:
                    pause = pause if view.catch_up() else _WHILE_BEHIND
                except (*FAILURES, DistqError):
                    pass  # Each request meets it too, and reports it.
                except Exception:
                    log.exception("could not follow the partition %r", name)

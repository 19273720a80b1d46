"""List and watch one kind, whatever becomes of the others."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from distq.bridges.kubernetes.client import Api, events
from distq.bridges.kubernetes.intake import Endpoint
from distq.bridges.kubernetes.protocol import ApiError, Object

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
_BREAKS_BEFORE_A_LIST = 3


class Listed(NamedTuple):
    endpoint: Endpoint
    items: list[Object] | None
    """None if the server has no such kind."""


class Changed(NamedTuple):
    endpoint: Endpoint
    item: Object
    exists: bool


class Health(NamedTuple):
    endpoint: Endpoint
    error: str | None
    """None once the watch goes on."""


Update = Listed | Changed | Health


class Watcher:
    """A watch that ends or breaks goes on from the last version that it saw."""

    def __init__(
        self, api: Api, versions: Sequence[Endpoint], silence: float, tell: Callable[[Update], None]
    ) -> None:
        """The first of the kind's API ``versions`` that is served is used."""
        self._api, self._versions, self._silence, self._tell = api, versions, silence, tell
        self._endpoint = versions[0]
        self._position: str | None = None
        self._breaks = 0
        """In a row, with no event between them. Only a list can then show that it is current."""
        self._response: Any = None
        self._stopped = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name="distq-watch", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        with suppress(Exception):
            self._response.shutdown()

    def _run(self) -> None:
        pause = 0.0
        while not self._stopped.wait(pause):
            began = time.monotonic()
            try:
                if self._position is None and not self._list():
                    pause = _LONGEST_PAUSE
                    continue
                self._watch()
            except Exception as error:
                if isinstance(error, ApiError) and error.status in (404, 410):
                    self._position = None  # Routine: the server keeps only recent history.
                else:
                    self._tell(Health(self._endpoint, str(error) or repr(error)))
                    began = time.monotonic()
            has_lasted = time.monotonic() - began > _LONGEST_PAUSE
            pause = 0 if has_lasted else min(2 * pause + _SHORTEST_PAUSE, _LONGEST_PAUSE)

    def _list(self) -> bool:
        """Returns whether the server has the kind."""
        for endpoint in self._versions:
            try:
                items, self._position = self._api.list(endpoint.path())
            except ApiError as error:
                if error.status == 404 or (error.status == 403 and not self._api.serves(endpoint)):
                    continue
                raise
            self._endpoint, self._breaks = endpoint, 0
            self._tell(Listed(endpoint, items))
            return True
        self._tell(Listed(self._endpoint, None))
        return False

    def _watch(self) -> None:
        endpoint = self._endpoint
        self._response = self._api.watch(endpoint.path(), self._position or "", self._silence)
        if self._stopped.is_set():
            self._response.close()
            return
        self._tell(Health(endpoint, None))
        try:
            for event in events(self._response):
                self._position, self._breaks = event["object"]["metadata"]["resourceVersion"], 0
                if event["type"] != "BOOKMARK":
                    self._tell(Changed(endpoint, event["object"], event["type"] != "DELETED"))
        except Exception as error:
            self._breaks += 1
            is_cut = isinstance(error, ApiError) and not error.status
            if not is_cut or self._breaks >= _BREAKS_BEFORE_A_LIST:
                self._position = None
        else:
            self._breaks = 0

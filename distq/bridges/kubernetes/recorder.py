"""Send Events in the background. As upstream, they neither delay nor fail a delivery."""

from __future__ import annotations

import logging
import threading
from contextlib import suppress
from queue import Full, Queue

from distq.bridges.kubernetes.client import Api
from distq.bridges.kubernetes.intake import Endpoint
from distq.bridges.kubernetes.protocol import Object
from distq.errors import DistqError

log = logging.getLogger("distq")

_MOST_WAITING = 10_000
_TIME_TO_FINISH = 2.0


class Recorder:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._waiting: Queue[Object | None] = Queue(_MOST_WAITING)
        self._thread = threading.Thread(target=self._run, name="distq-events", daemon=True)
        self._is_failing = False

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *error: object) -> None:
        with suppress(Full):
            self._waiting.put_nowait(None)
        self._thread.join(_TIME_TO_FINISH)

    def record(self, event: Object) -> None:
        try:
            self._waiting.put_nowait(event)
        except Full:
            self._drop("too many are waiting")

    def _run(self) -> None:
        while (event := self._waiting.get()) is not None:
            path = Endpoint("v1", "Event").path(event["metadata"]["namespace"])
            try:
                self._api.request("POST", path, event)
            except (DistqError, ValueError) as error:
                self._drop(str(error))
            else:
                self._is_failing &= not self._waiting.empty()

    def _drop(self, why: str) -> None:
        if not self._is_failing:
            log.warning("Events are being dropped: %s", why)
        self._is_failing = True

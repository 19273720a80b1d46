"""What the reflector tells the other processes: the kinds that are stale, and its warnings."""

from __future__ import annotations

import logging
from contextlib import suppress
from typing import Any

from distq.bridges.kubernetes.client import Api
from distq.bridges.kubernetes.intake import (
    OWN_NAME,
    QUEUE_IGNORED,
    Endpoint,
    Options,
    has_gate,
    scheduler_of,
)
from distq.bridges.kubernetes.protocol import ApiError
from distq.bridges.kubernetes.requests import ReadHealth, ReportHealth
from distq.bridges.kubernetes.watcher import Changed
from distq.model.share import QUEUE_LABEL
from distq.profiles.karmada.api import KarmadaCluster
from distq.redis.keyspace import Keyspace
from distq.store.apply import Fence, Superseded

log = logging.getLogger("distq")

_ESTIMATORS = "the hub has Karmada's estimator servers, which distq does not ask, so it may differ"
_STRANDED = (
    f"some bindings name the scheduler {OWN_NAME}, and nobody schedules them:"
    f" add --karmada-scheduler {OWN_NAME}"
)


class HubHealth:
    def __init__(self, space: Keyspace, options: Options) -> None:
        self._space, self._options = space, options
        self.listed: set[str] = set(space.send(ReadHealth()).data["listed"])
        """The kinds that this partition has ever had a whole list of."""
        self.has_news = True
        self._errors: dict[str, str] = {}
        self._stranded: set[str] = set()
        self._unqueued: set[str] = set()
        """Pods that had the gate, and whose queue distq ignores."""
        self._has_estimators = False

    def note_kind(self, kind: str, error: str | None) -> None:
        if error is not None and kind not in self._errors:
            log.warning("%s cannot be watched, and will be tried again: %s", kind, error)
        elif error is None and kind in self._errors:
            log.info("%s is current again", kind)
        self.has_news |= self._errors.pop(kind, None) != error
        if error is not None:
            self._errors[kind] = error

    def note_object(self, key: str, change: Changed | None) -> None:
        if not (change and change.exists):
            self._unqueued.discard(key)
        elif change.endpoint.kind == "Pod" and not (self._options.kueue or self._options.shadow):
            labels = change.item["metadata"].get("labels") or {}
            if labels.get(QUEUE_LABEL) and has_gate(change.item):
                if not self._unqueued:
                    log.warning("%s: %s", key, QUEUE_IGNORED)
                self._unqueued.add(key)
        is_taken = self._options.shadow or OWN_NAME in self._options.karmada_schedulers
        if is_taken or not (change and change.exists):
            self._stranded.discard(key)
        elif scheduler_of(change.endpoint, change.item) == OWN_NAME:
            if not self._stranded:
                log.warning("%s: %s", key, _STRANDED)
            self._stranded.add(key)

    def look_for_estimators(self, api: Api) -> None:
        """Estimators show only if their Services are on the hub, and the role may list those."""
        with suppress(ApiError):
            if KarmadaCluster.kind in self.listed:
                services = api.list(Endpoint("v1", "Service").path("karmada-system"))[0]
                self._has_estimators = any("estimator" in s["metadata"]["name"] for s in services)
        if self._has_estimators:
            log.warning(_ESTIMATORS)

    def report_first_list(self, fence: Fence) -> None:
        self._space.send(
            ReportHealth(fence.token, {"all": "its first list is being stored"}, [], [])
        )

    def report(self, fence: Fence, *more: str | None) -> dict[str, Any]:
        """Returns the reply of ``report_health.lua``. ``more`` are further warnings."""
        warnings = [_ESTIMATORS] * self._has_estimators + [_STRANDED] * bool(self._stranded)
        warnings += [QUEUE_IGNORED] * bool(self._unqueued)
        warnings += filter(None, more)
        errors = {kind: error[:500] for kind, error in self._errors.items()}
        request = ReportHealth(fence.token, errors, warnings, sorted(self.listed))
        reply: dict[str, Any] = self._space.send(request).data
        if reply.get("superseded"):
            raise Superseded
        self.has_news = False
        return reply

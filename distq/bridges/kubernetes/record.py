"""A ConfigMap with what a partition cannot list again once Redis has lost its data."""

from __future__ import annotations

import hashlib
import logging
import re
from typing import Any

import msgspec

from distq.bridges.kubernetes.intake import Endpoint
from distq.bridges.kubernetes.protocol import ApiError, Object, Server
from distq.bridges.kubernetes.requests import CloseRates
from distq.clock import millis
from distq.manifests.parsing import Manifest, parse_manifest
from distq.model.settings import SETTINGS_KEY, Settings
from distq.model.throttle import Throttle
from distq.model.times import time_if_any
from distq.queue.admin import Admin
from distq.redis.keyspace import Keyspace
from distq.redis.request import chunks
from distq.store.apply import write
from distq.store.fetch import fetch_rows

log = logging.getLogger("distq")

_FIELD = "record.json"
_REFUSED = (
    "the Settings and the rates would not outlast a loss of Redis's data, as distq may not keep "
    "the ConfigMap {}/{}: give it the chart's roles"
)


class _Kept(msgspec.Struct, rename="camel"):
    data_id: str
    """Redis has the same for as long as it has its data."""
    settings: Object | None = None
    has_other_limits: bool = False
    """Users have applied limits, such as pools, that the API server does not have."""
    lost_at: int = 0
    """When a loss was last noticed."""
    rated_until: int = 0
    """When the newest throttle that has had a rate was created."""
    spent_until: int = 0
    """What that was at the last loss."""


class HubRecord:
    """Only the replica that watches has one."""

    def __init__(self, api: Server, space: Keyspace, namespace: str) -> None:
        self._api, self._space, self._namespace = api, space, namespace
        self._maps = Endpoint("v1", "ConfigMap").path(namespace)
        is_plain = re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,60}[a-z0-9])?", space.name)
        suffix = space.name if is_plain else hashlib.sha256(space.name.encode()).hexdigest()[:16]
        self._name, self._version = f"partition-{suffix}", ""
        self._kept, self._settings_version = _Kept(""), ""
        self.warning: str | None = None

    def open(self, data_id: str, now: int) -> bool:
        """Return whether Redis has lost its data since. The Settings are then stored again."""
        try:
            found = self._api.request("GET", f"{self._maps}/{self._name}")
            self._version = found["metadata"]["resourceVersion"]
            self._kept = msgspec.json.decode(found["data"][_FIELD], type=_Kept)
        except (KeyError, msgspec.DecodeError):
            log.warning(
                "the ConfigMap %s/%s is damaged, and is replaced", self._namespace, self._name
            )
        except ApiError as error:
            if error.status not in (403, 404):
                raise
        if (kept := self._kept).data_id in ("", data_id):
            self._update(data_id=data_id)
            return False
        log.warning("Redis has lost the partition %r, which is rebuilt", self._space.name)
        if kept.settings and not next(fetch_rows(self._space, [SETTINGS_KEY])).version:
            manifest = parse_manifest(kept.settings, f"the ConfigMap {self._name}", SETTINGS_KEY)
            write(self._space, {SETTINGS_KEY: manifest})
        if not kept.has_other_limits and self._space.check().has_lost_limits:
            Admin(self._space).set_paused(False)
        self._update(data_id=data_id, lost_at=now, spent_until=kept.rated_until)
        return True

    def follow(self, settings_version: str, has_other_limits: bool) -> None:
        """Keep the Settings that Redis had at a moment when it still had its data."""
        if settings_version != self._settings_version or not settings_version:
            row = next(fetch_rows(self._space, [SETTINGS_KEY])) if settings_version else None
            if row is None or row.version == settings_version:
                self._update(settings=row.manifest() if row and row.resource else None)
                self._settings_version = settings_version
        self._update(has_other_limits=has_other_limits)

    def guard_rates(self, manifests: list[Manifest], now: int) -> None:
        """Call this before throttles are stored. A rate that Redis has forgotten may have been
        spent in full just before the loss, so it is closed for one interval.
        """
        kept, newest, closed = self._kept, self._kept.rated_until, []
        for throttle in (each.resource for each in manifests):
            if isinstance(throttle, Throttle) and (rates := throttle.options.rates):
                created_at = int(throttle.created_at or 0)
                newest, until = (
                    max(newest, created_at),
                    kept.lost_at + max(r.interval for r in rates),
                )
                if created_at <= kept.spent_until and now < until:
                    closed.append((throttle.key, until))
        for some in chunks(closed):
            self._space.send(CloseRates(dict(some)))
        self._update(rated_until=newest)

    def adopted_at(self, item: Object) -> int | None:
        """For an object that is older than the last loss: a time by which it had been admitted."""
        created_at = time_if_any(item["metadata"].get("creationTimestamp")) or 0
        return self._kept.lost_at if created_at < self._kept.lost_at else None

    def may_be_unreported(self, item: Object, settings: Settings, now: int) -> bool:
        """Whether a binding's reservation was lost, and its clusters may not show it yet."""
        since, status = now - millis(settings.status_lag), item.get("status") or {}
        is_observed = status.get("schedulerObservedGeneration") == item["metadata"].get(
            "generation"
        )
        scheduled_at = time_if_any(status.get("lastScheduledTime")) if is_observed else None
        # The API server's times are in whole seconds.
        return self._kept.lost_at > since and (scheduled_at or now) + 1000 > since

    def _update(self, **changes: Any) -> None:
        kept = msgspec.structs.replace(self._kept, **changes)
        if kept == self._kept:
            return
        try:
            self._store(kept)
            self.warning = None
        except ApiError as error:
            if not error.is_refusal:
                raise
            refused = _REFUSED.format(self._namespace, self._name)
            if self.warning is None:
                log.warning("%s (%s)", refused, error)
            self.warning = refused
        self._kept = kept

    def _store(self, kept: _Kept) -> None:
        metadata = {"name": self._name} | (
            {"resourceVersion": self._version} if self._version else {}
        )
        data = {_FIELD: msgspec.json.encode(kept).decode()}
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
        method, path = (
            ("PUT", f"{self._maps}/{self._name}") if self._version else ("POST", self._maps)
        )
        try:
            stored = self._api.request(method, path, body)
        except ApiError as error:
            if error.status != 404 or self._version:
                raise
            self._api.request("POST", "/api/v1/namespaces", {"metadata": {"name": self._namespace}})
            stored = self._api.request(method, path, body)
        self._version = stored["metadata"]["resourceVersion"]

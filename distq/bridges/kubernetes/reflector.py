"""Keep the partition equal to the API server: list everything, then follow its watches."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from distq.bridges.kubernetes.bridge import outbox_of
from distq.bridges.kubernetes.client import Api, events
from distq.bridges.kubernetes.intake import Endpoint, Options, endpoints, take
from distq.bridges.kubernetes.protocol import ApiError, Object
from distq.bridges.kubernetes.requests import Register, RequeueAfter
from distq.errors import InputError
from distq.manifests.kinds import kind_of
from distq.manifests.parsing import Manifest, parse_manifest
from distq.model.gang import PodGroup
from distq.model.resource import ObservedDecision, Resource
from distq.model.throttle import Throttle
from distq.model.workload import Workload
from distq.redis.request import chunks
from distq.store.apply import Fence, Superseded, write
from distq.store.codec import known_kind
from distq.store.informer import Informer

log = logging.getLogger("distq")

_DISCOVERY_EVERY = 5.0
_EVENTS_PER_WRITE = 1000
_ECHO_MS = 1000  # By then the watch has usually caught up with all that one delivery wrote.

Change = tuple[Endpoint, Object, bool]
"""An object, and whether it still exists."""


class Reflector:
    """Lasts until anything goes wrong. Then the next one starts again from a full list."""

    def __init__(self, api: Api, informer: Informer, options: Options) -> None:
        self._api, self._informer, self._options = api, informer, options
        self._space = informer.space
        self._fence = Fence()
        self._events: SimpleQueue[Change | Exception] = SimpleQueue()
        self._watches: dict[Endpoint, Any] = {}
        self._over = False

    def run(self, should_go_on: Callable[[], bool]) -> None:
        """Returns when told to, or when the server has a new kind."""
        lists: dict[Endpoint, tuple[list[Object], str]] = {}
        missing = []
        for endpoint in endpoints(self._options):
            if _kind(endpoint) not in map(_kind, lists):
                if (found := self._list(endpoint)) is None:
                    missing.append(endpoint)
                else:
                    lists[endpoint] = found
        if not should_go_on():
            return
        self._store_everything({endpoint: items for endpoint, (items, _) in lists.items()})
        log.info("watching %s", ", ".join(dict.fromkeys(endpoint.kind for endpoint in lists)))
        try:
            for endpoint, (_, version) in lists.items():
                threading.Thread(target=self._watch, args=(endpoint, version), daemon=True).start()
            next_look = 0.0
            del lists, found
            while should_go_on():
                self._store_events()
                if time.monotonic() >= next_look:
                    if self._any_served(missing):
                        return
                    next_look = time.monotonic() + _DISCOVERY_EVERY
        finally:
            self._over = True
            for response in list(self._watches.values()):
                with suppress(Exception):
                    response.shutdown()

    def _list(self, endpoint: Endpoint) -> tuple[list[Object], str] | None:
        try:
            return self._api.list(endpoint.path())
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def _any_served(self, missing: Iterable[Endpoint]) -> bool:
        for endpoint in missing:
            with suppress(ApiError):
                return bool(self._api.request("GET", endpoint.path(), limit=1))
        return False

    def _watch(self, endpoint: Endpoint, version: str) -> None:
        try:
            while not self._over:
                response = self._api.watch(endpoint.path(), version, self._options.silence)
                self._watches[endpoint] = response
                for event in events(response):
                    version = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        self._events.put((endpoint, event["object"], event["type"] != "DELETED"))
        except Exception as error:  # A 410 is routine: the server keeps only recent history.
            self._events.put(error)

    def _store_everything(self, lists: dict[Endpoint, list[Object]]) -> None:
        self._space.send(Register(self._options.mode, self._fence.token))
        with self._informer.lock:
            self._informer.sync()
            stored = list(self._informer.versions)
        # A kind that is not served is left alone: its absence may be a hiccup of the server's.
        listed = {_kind(endpoint) for endpoint in lists}
        gone = dict.fromkeys(key for key in stored if known_kind(key) in listed)
        found = [(endpoint, item, True) for endpoint, items in lists.items() for item in items]
        found.sort(key=lambda change: change[1]["metadata"].get("creationTimestamp") or "")
        self._store(found, gone)

    def _store_events(self) -> None:
        changes: list[Change] = []
        with suppress(Empty):
            while len(changes) < _EVENTS_PER_WRITE:
                event = self._events.get(block=not changes, timeout=0.5)
                if isinstance(event, Exception):
                    raise event
                changes.append(event)
        if changes:
            self._store(changes, {})
        elif self._space.send(Register()).data.get("fencing_token") != self._fence.token:
            raise Superseded

    def _store(self, changes: Iterable[Change], gone: dict[str, None]) -> None:
        manifests: dict[str, Manifest | None] = {}
        affected: set[str] = set()
        for endpoint, item, exists in changes:
            body, metadata = take(endpoint, item, self._options), item["metadata"]
            names = [_kind(endpoint).key_kind(), metadata.get("namespace"), metadata["name"]]
            gone.pop(key := "/".join(filter(None, names)), None)
            try:
                manifest = body and parse_manifest(body, "the API server", key, served=True)
            except InputError as error:
                log.warning("%s; what was stored of it stands", error)
                if not exists:
                    manifests[key] = None
                continue
            manifests[key] = manifest if manifest and exists else None
            affected.update(_affected(manifest.resource) if manifest else ())
        write(self._space, manifests | gone, fence=self._fence)
        # This is how a write that raced, or an edit by somebody else, is put right.
        for keys in () if self._options.shadow else chunks(sorted(affected)):
            outbox_of(self._space).send(RequeueAfter(keys, _ECHO_MS))


def _kind(endpoint: Endpoint) -> type[Resource]:
    kind = kind_of({"apiVersion": endpoint.api_version, "kind": endpoint.kind})
    assert kind is not None
    return kind


def _affected(resource: Resource | None) -> list[str]:
    """The keys whose deliveries write this object."""
    if isinstance(resource, ObservedDecision):
        return [resource.owner]
    return [resource.key] if isinstance(resource, Workload | Throttle | PodGroup) else []

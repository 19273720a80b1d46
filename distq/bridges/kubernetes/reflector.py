"""Keep the partition equal to the API server, from what a watcher for each kind reports."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue

from distq.bridges.kubernetes.bridge import outbox_of
from distq.bridges.kubernetes.client import Api
from distq.bridges.kubernetes.dependencies import Kind, held_for, needed
from distq.bridges.kubernetes.families import Families, needs_write
from distq.bridges.kubernetes.health import HubHealth
from distq.bridges.kubernetes.intake import Endpoint, Options, endpoints, is_family, take
from distq.bridges.kubernetes.record import HubRecord
from distq.bridges.kubernetes.requests import Register, RequeueAfter
from distq.bridges.kubernetes.watcher import Changed, Health, Listed, Update, Watcher
from distq.errors import InputError
from distq.manifests.lint import ignored_fields
from distq.manifests.parsing import Manifest, parse_manifest, report_warnings
from distq.model.gang import PodGroup
from distq.model.resource import Cluster, ObservedDecision, Resource
from distq.model.throttle import Throttle
from distq.model.workload import Workload
from distq.notes import warn
from distq.profiles.pods.api import Pod
from distq.redis.request import chunks
from distq.store.apply import Fence, write
from distq.store.informer import Informer

log = logging.getLogger("distq")

_EVENTS_PER_WRITE = 1000
_REPORT_EVERY = 0.5
_LAST_WRITES_LAND_WITHIN = 2.0  # Those that carry out decisions which Redis has lost.
_ECHO_MS = 1000  # By then the watch has usually caught up with all that one delivery wrote.


class Reflector:
    """Lasts until Redis fails it. Then the next one starts again from a full list."""

    def __init__(self, api: Api, informer: Informer, options: Options) -> None:
        self._api, self._informer, self._options = api, informer, options
        self._space = informer.space
        self._fence = Fence()
        self._updates: SimpleQueue[Update] = SimpleQueue()
        self._kinds: dict[Kind, list[Endpoint]] = {}
        for endpoint in endpoints(options):
            self._kinds.setdefault(endpoint.type, []).append(endpoint)
        watched = endpoints(options) if options.admits_jobs else []
        self._families = Families(options, watched, self._stored_workload)
        self._health = HubHealth(self._space, options)
        self._record, self._now = HubRecord(api, self._space, options.namespace), 0
        self._in_use: set[Kind] = set()
        self._warned: set[str] = set()
        self._missing: set[Kind] = set()
        """The kinds for which workloads are held back."""

    def run(self, should_go_on: Callable[[], bool]) -> None:
        """Returns when told to, or when other workloads are to be held back than before."""
        with ExitStack() as watchers:
            for versions in self._kinds.values():
                watcher = Watcher(self._api, versions, self._options.silence, self._updates.put)
                watchers.callback(watcher.stop)
                watcher.start()
            if not self._begin(should_go_on):
                return
            next_report = 0.0
            while should_go_on():
                if (updates := self._next_updates()) or self._families.is_due(self._now):
                    if self._note(updates) != self._missing:
                        return
                    self._store(updates)
                if self._health.has_news or time.monotonic() >= next_report:
                    reply = self._health.report(self._fence, self._record.warning)
                    self._now = reply["now"]
                    if not self._options.shadow:
                        self._record.follow(reply["settings"], reply["has_other_limits"])
                    next_report = time.monotonic() + _REPORT_EVERY

    def _begin(self, should_go_on: Callable[[], bool]) -> bool:
        """Nothing is stored until each kind has been listed, or has failed."""
        updates, unheard = list[Update](), set(self._kinds)
        while unheard and should_go_on():
            updates += (more := self._next_updates())
            unheard -= {update.endpoint.type for update in more}
        if not should_go_on():
            return False
        reply = self._space.send(Register(self._options.mode, self._fence.token)).data
        self._now = reply["now"]
        if not self._options.shadow and self._record.open(reply["data_id"], self._now):
            self._health.report_first_list(self._fence)
            settled_at = time.monotonic() + _LAST_WRITES_LAND_WITHIN
            while time.monotonic() < settled_at:
                updates += self._next_updates()
        stored = {key.partition("/")[0] for key in self._stored_keys()}
        self._in_use = {kind for kind in self._kinds if kind.key_kind() in stored}
        self._missing = self._note(updates)
        if not stored:
            self._health.report_first_list(self._fence)
        self._store(updates)
        self._health.look_for_estimators(self._api)
        listed = (u.endpoint.kind for u in updates if isinstance(u, Listed) and u.items is not None)
        log.info("watching %s", ", ".join(dict.fromkeys(listed)))
        return True

    def _next_updates(self) -> list[Update]:
        updates: list[Update] = []
        with suppress(Empty):
            while len(updates) < _EVENTS_PER_WRITE:
                updates.append(self._updates.get(block=not updates, timeout=_REPORT_EVERY))
        return updates

    def _note(self, updates: Iterable[Update]) -> set[Kind]:
        """Returns the kinds that workloads must now wait for."""
        health = self._health
        for update in updates:
            name = (kind := update.endpoint.type).key_kind()
            match update:
                case Health():
                    health.note_kind(name, update.error)
                case Listed(items=None):
                    # Deleting a CRD deletes its objects first, so this is a fault of the server's.
                    is_left = kind in self._in_use and self._stored_keys(f"{name}/")
                    health.note_kind(
                        name, "the API server no longer serves it" if is_left else None
                    )
                    # Without its clusters, all of a system's decisions would be withdrawn.
                    health.listed.update([] if issubclass(kind, Cluster) else [name])
                    if not is_left:
                        self._in_use.discard(kind)
                case Listed():
                    health.listed.add(name)
                    self._in_use.update([kind] if update.items else ())
                case Changed():
                    self._in_use.add(kind)
        return needed((k for k in self._kinds if k.key_kind() not in health.listed), self._in_use)

    def _stored_keys(self, prefix: str = "") -> list[str]:
        with self._informer.lock:
            self._informer.sync()
            keys = (key for key in self._informer.versions if key.startswith(prefix))
            return [key for key in keys if not self._informer.snapshot.throttles.is_pause(key)]

    def _stored_workload(self, key: str) -> Workload | None:
        with self._informer.lock:
            return self._informer.snapshot.workloads.get(key)

    def _store(self, updates: Iterable[Update]) -> None:
        latest: dict[str, Changed | None] = {}
        has_list, listed = False, set[str]()
        for update in updates:
            if isinstance(update, Changed):
                latest[_key(update)] = update
            elif isinstance(update, Listed) and update.items is not None:
                prefix, has_list = f"{update.endpoint.type.key_kind()}/", True
                earlier = [key for key in latest if key.startswith(prefix)]
                known = *self._stored_keys(prefix), *self._families.keys(prefix), *earlier
                found = (Changed(update.endpoint, item, True) for item in update.items)
                present = {_key(change): change for change in found}
                latest |= dict.fromkeys(known) | present
                listed.update(present)
        if self._options.admits_jobs:
            latest = self._families.follow(latest, listed, self._now)
        manifests: dict[str, Manifest | None] = {}
        affected, urgent, unreported = set[str](), set[str](), set[str]()
        settings = self._informer.snapshot.settings
        for key in sorted(latest, key=lambda key: _created(latest[key])) if has_list else latest:
            change = latest[key]
            self._health.note_object(key, change)
            try:
                manifest = change and self._manifest(key, change)
            except InputError as error:
                log.warning("%s; what was stored of it stands", error)
                if change and change.exists:
                    continue
                manifest = None
            manifests[key] = manifest if change and change.exists else None
            affected.update(_affected(manifest.resource) if manifest else ())
            urgent.update([key] if manifest and needs_write(manifest.body) else ())
            if (
                has_list
                and change
                and self._record.may_be_unreported(change.item, settings, self._now)
            ):
                unreported.add(key)
        if not self._options.shadow:
            self._record.guard_rates(list(filter(None, manifests.values())), self._now)
        if manifests:
            write(self._space, manifests, fence=self._fence, unreported=unreported)
        # Another look puts right a write that raced, or an edit by somebody else.
        for delay, due in ((0, urgent), (_ECHO_MS, affected - urgent)):
            for keys in () if self._options.shadow else chunks(sorted(due)):
                outbox_of(self._space).send(RequeueAfter(keys, delay))

    def _manifest(self, key: str, change: Changed) -> Manifest | None:
        is_taken = self._options.admits_jobs and is_family(change.endpoint)
        body = dict(change.item) if is_taken else take(change.endpoint, change.item, self._options)
        if body is None:
            return None
        is_undated = body.get("ungated") and not body.get("status", {}).get("startTime")
        if is_undated and (adopted_at := self._record.adopted_at(change.item)):
            body["adoptedAt"] = adopted_at
        manifest = parse_manifest(body, "the API server", key, served=True)
        report_warnings([manifest])
        # A newer server may have fields that distq does not know. Those of Pods are for nodes.
        kind, spec = change.endpoint.type, {"spec": change.item.get("spec")}
        for warning in () if kind is Pod or is_taken else ignored_fields(spec, kind):
            if warning not in self._warned:
                self._warned.add(warning)
                warn(f"{key}: {warning}")
        if kinds := held_for(manifest.resource, self._missing):
            return parse_manifest(body | {"heldFor": kinds}, "the API server", key, served=True)
        return manifest


def _key(change: Changed) -> str:
    metadata = change.item["metadata"]
    names = [change.endpoint.type.key_kind(), metadata.get("namespace"), metadata["name"]]
    return "/".join(filter(None, names))


def _created(change: Changed | None) -> str:
    return str(change.item["metadata"].get("creationTimestamp") or "") if change else ""


def _affected(resource: Resource | None) -> list[str]:
    """The keys whose deliveries write this object."""
    if isinstance(resource, ObservedDecision):
        return [resource.owner]
    return [resource.key] if isinstance(resource, Workload | Throttle | PodGroup) else []

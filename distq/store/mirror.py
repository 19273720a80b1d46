"""A process's copy of a partition, caught up from the change log."""

from __future__ import annotations

import logging
import threading
from dataclasses import dataclass, field
from typing import Any

import msgspec

from distq.hub.review import cause_of
from distq.hub.snapshot import POLICY, Snapshot
from distq.manifests.kinds import kind_of_key
from distq.model.gang import PodGroup
from distq.model.resource import Policy, Seed
from distq.model.workload import Workload
from distq.queue.scripts import chunks
from distq.scripting.keyspace import Keyspace
from distq.store.codec import Row, rows_of, spell_charges
from distq.store.memory import release_memory
from distq.store.scripts import CHANGES, ENTRIES_PER_CALL, RECOUNT, SCAN, new_nonce

log = logging.getLogger("distq")

_FEW = 1000  # Objects whose memory is not worth a reload.


@dataclass
class News:
    """What has happened since the leader last looked."""

    everything: bool = False
    aspects: dict[str, str] = field(default_factory=dict)
    """Each aspect that was touched, and by what."""
    commits: list[tuple[int, list[str]]] = field(default_factory=list)
    """How much of the log each commit's worker had seen, and the keys that it wrote."""


class Mirror:
    """Hold ``lock`` while using it, if threads share it."""

    def __init__(self, space: Keyspace) -> None:
        self.space = space
        self.lock = threading.Lock()
        self.snapshot = Snapshot()
        self.versions: dict[str, str] = {}
        self.position: str | None = None
        """The last log entry taken in, or None if the next sync must reload."""
        self._ahead: dict[str, list[str]] = {}
        self.news: News | None = None
        """Collected only while somebody has put one here."""
        self.loaded = False
        """Whether it has caught up since it last began to load."""
        self._most = 0
        # As of the last sync:
        self.now = 0
        self.epoch = ""
        self.counted = True
        self.cursor = ""
        self.tick = 0
        self.opened: dict[str, str] = {}
        self.usage: dict[str, str] = {}

    @property
    def seen(self) -> int:
        """How many changes it has taken in."""
        return int((self.position or "0").partition("-")[0])

    @property
    def furthest(self) -> str:
        """The last log entry that the snapshot rests on."""
        return next(reversed(self._ahead), self.position or "0-0")

    def sync(self, *, with_usage: bool = False, safe: bool = False) -> None:
        """Catch up. Afterwards the snapshot is exactly the store at one moment.

        With ``safe``, and a durable client, no failover can take that moment back.
        """
        while True:
            while self.position is None:
                self._reload()
            call = CHANGES(after=self.position, usage=with_usage, ahead=self._ahead)
            page, blobs = self.space.send(call, safe=safe)
            self.now = page["now"]
            if page.get("gap"):
                log.info("the change log of %r was trimmed or rewound: reloading", self.space.name)
                self.position = None
                continue
            position, self.position = self.position, None  # Half a page must not pass for whole.
            self._take_page(blobs)
            for position, changes in page["entries"]:
                if self.news is not None:
                    self._note(self.news, position, msgspec.json.decode(changes))
            self.position = position
            if position == page["head"] and page["objects"] != len(self.versions):
                self.position = None  # A scan skips keys if another server takes it over.
            elif position == page["head"]:
                self.epoch, self.counted = page["epoch"], page["counted"]
                self.cursor, self.tick = page["cursor"], page["tick"]
                self.snapshot.shadow, self.loaded = page["shadow"], True
                self._ahead = {}
                self.opened, self.usage = page["opened"] or {}, page["usage"] or {}
                if not self._has_shrunk():
                    return
                self.position = None  # A dict never gets smaller, so start with new ones.

    def run_ahead(self, entry_id: str, version: str, keys: list[str]) -> None:
        """The snapshot has these keys as a commit stored them, so the next sync need not fetch
        them. It does make sure that the log still has that commit's entry.
        """
        self._ahead.setdefault(entry_id, []).extend(keys)
        self.versions.update(dict.fromkeys(keys, version))

    def sync_and_recount(self) -> None:
        """Catch up and, if throttles now select other workloads, correct the ledger in Redis."""
        self.sync()
        while not self.counted:
            fixes = [
                {
                    "key": key,
                    "version": self.versions.get(key, ""),
                    "charges": spell_charges(charges),
                }
                for key, charges in self.snapshot.miscounted().items()
            ]
            batches, after = list(chunks(fixes, ENTRIES_PER_CALL)) or [[]], self.position
            for batch in batches:
                fields = {"epoch": self.epoch, "after": after, "last": batch is batches[-1]}
                reply = self.space.send(RECOUNT(nonce=new_nonce(), fixes=batch, **fields))
                if (after := reply.data.get("head")) is None:
                    break
            self.sync()

    def _has_shrunk(self) -> bool:
        return self._most > _FEW and len(self.versions) < self._most // 4

    def _reload(self) -> None:
        self.snapshot, self.versions, self.loaded = Snapshot(), {}, False
        self._ahead = {}
        if self._most > _FEW:
            release_memory()
        self._most = 0
        if self.news is not None:
            self.news.everything = True
        cursor, start, head = "0", None, None
        while True:
            page, blobs = self.space.send(SCAN(cursor=cursor, after=head))
            if page.get("gap"):
                return
            start, head, self.now = start or page["head"], page["head"], page["now"]
            self._take_page(blobs)
            if (cursor := page["next"]) == "0":
                self.position = start
                return

    def _take_page(self, blobs: list[bytes]) -> None:
        for row in rows_of(blobs):
            self._take(row)
        self._most = max(self._most, len(self.versions))

    def _take(self, row: Row) -> None:
        snapshot, key = self.snapshot, row.key
        if row.manifest or not row.version:
            old, new = snapshot.resources.get(key), row.resource()
            if (aspects := snapshot.put(key, new, self.now)) and self.news is not None:
                self.news.aspects |= dict.fromkeys(aspects, cause_of(old, new))
        if row.version:
            self.versions[key] = row.version
        else:
            self.versions.pop(key, None)
        snapshot.set_decision(key, row.decision())
        snapshot.ledger.set(key, row.claim())

    def _note(self, news: News, entry_id: str, changes: dict[str, Any]) -> None:
        if "seen" in changes:
            news.commits.append((changes["seen"], list(changes["touched"])))
        # An object that has changed again had a state that this mirror skipped, but that a worker
        # may have decided on. Comparing old with new says nothing about that one.
        nonce = entry_id.partition("-")[2]
        skipped = [key for key in changes["put"] if self.versions.get(key) != nonce]
        skipped += [key for key in changes["removed"] if key in self.versions]
        for kind in set(map(kind_of_key, skipped)):
            if issubclass(kind, Policy):
                news.aspects.setdefault(POLICY, "policy_changed")
            elif not issubclass(kind, Workload | Seed | PodGroup):
                aspects = self.snapshot.dialects[kind.dialect].aspects
                news.aspects = dict.fromkeys(aspects, "configuration_changed") | news.aspects

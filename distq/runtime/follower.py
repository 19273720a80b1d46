"""Follow the change log, and queue the workloads whose decisions it has outdated."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from distq.hub.gangs import look_at_gang
from distq.hub.review import Remedy, remedy, watched
from distq.queue.scripts import chunks
from distq.scheduler.extensions import load_entry_points
from distq.store.mirror import Mirror, News
from distq.store.scripts import RECHECK

log = logging.getLogger("distq")

_KEYS_PER_SLICE = 500  # A worker that shares the mirror gets it back between slices.


class Follower:
    """It compares each decision with the present, and never replays history. So a new leader
    needs only the cursor, and looking at a workload once too often queues nothing.
    """

    def __init__(self, mirror: Mirror) -> None:
        load_entry_points()
        self._mirror = mirror
        self._changed_at = 0
        """A commit from a snapshot older than this may have missed a change."""

    def step(self) -> None:
        mirror = self._mirror
        try:
            with mirror.lock:
                suspects, position = self._read_news(), mirror.position
            for keys in chunks(list(suspects.items()), _KEYS_PER_SLICE):
                with mirror.lock:
                    outdated = self._outdated(keys)
                if outdated:
                    mirror.space.send(RECHECK(keys=outdated))
            if position != mirror.cursor:
                mirror.space.send(RECHECK(keys=[], cursor=position))
        except BaseException:
            self.stand_down()  # The next step starts from the stored cursor.
            raise

    def stand_down(self) -> None:
        with self._mirror.lock:
            self._mirror.news = None

    def _read_news(self) -> dict[str, str]:
        """The keys to look at, each with the cause to count it under."""
        mirror = self._mirror
        mirror.sync_and_recount()
        news, mirror.news = mirror.news, News()
        taking_over = news is None
        news = news or News(everything=mirror.cursor != mirror.position)
        snapshot, suspects = mirror.snapshot, dict[str, str]()
        for seen, keys in news.commits:
            if seen < self._changed_at:
                suspects |= dict.fromkeys(keys, "changed_in_flight")
        if taking_over or news.everything or news.aspects:
            self._changed_at = mirror.seen
            for key in (*snapshot.workloads, *snapshot.gangs):
                if aspects := news.aspects and watched(snapshot, key, news.aspects.keys()):
                    suspects[key] = news.aspects[min(aspects)]
                elif news.everything:
                    suspects[key] = "resync"
        return suspects

    def _outdated(self, suspects: Sequence[tuple[str, str]]) -> list[tuple[object, ...]]:
        mirror, outdated = self._mirror, list[tuple[object, ...]]()
        if mirror.position is None:
            mirror.sync()
        snapshot = mirror.snapshot
        for key, cause in suspects:
            needed: Remedy | None
            try:
                needed = remedy(snapshot, key, mirror.now)
            except Exception as error:  # Let a worker meet it too, and record it.
                log.debug("%s: %s", key, error)
                needed = "cycle"
            if needed:
                gang = key in snapshot.gangs
                priority = look_at_gang(snapshot, key).priority if gang else snapshot.priority(key)
                outdated.append((key, mirror.versions[key], priority, cause, needed == "serve"))
        return outdated

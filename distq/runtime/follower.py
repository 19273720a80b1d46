"""Follow the change log, and queue the workloads whose decisions it has outdated."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from distq.hub.planning import is_outdated, is_watching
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
            for keys in chunks(suspects, _KEYS_PER_SLICE):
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

    def _read_news(self) -> list[str]:
        mirror = self._mirror
        mirror.sync_and_recount()
        news, mirror.news = mirror.news, News()
        taking_over = news is None
        news = news or News(everything=mirror.cursor != mirror.position)
        snapshot = mirror.snapshot
        suspects = [key for seen, keys in news.commits for key in keys if seen < self._changed_at]
        if taking_over or news.everything or news.aspects:
            self._changed_at = mirror.seen
        if news.everything:
            return list(snapshot.workloads)
        if news.aspects:
            suspects += (
                key for key in snapshot.workloads if is_watching(snapshot, key, news.aspects)
            )
        return list(dict.fromkeys(suspects))

    def _outdated(self, keys: Sequence[str]) -> list[tuple[str, str, int]]:
        mirror, outdated = self._mirror, []
        if mirror.position is None:
            mirror.sync()
        for key in keys:
            try:
                stale = key in mirror.snapshot.workloads and is_outdated(
                    mirror.snapshot, key, mirror.now
                )
            except Exception as error:  # Let a worker meet it too, and record it.
                log.debug("%s: %s", key, error)
                stale = True
            if stale:
                outdated.append((key, mirror.versions[key], mirror.snapshot.priority(key)))
        return outdated

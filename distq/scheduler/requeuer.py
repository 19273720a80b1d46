"""Read the change log, and queue the workloads whose decisions it has outdated."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence

from distq.admission.requeue import RequeueAction, requeue_action, watched
from distq.cache.gangs import queue_priority
from distq.cache.snapshot import POLICY, Snapshot
from distq.framework.extensions import load_entry_points
from distq.heartbeat import Task
from distq.model.decision import Misconfigured
from distq.queue.requests import ReadStates
from distq.redis.request import chunks
from distq.store.changes import ChangeSet
from distq.store.informer import Informer
from distq.store.requests import BeginResync, MoveCursor, Outdated, Requeue
from distq.store.upkeep import catch_up

log = logging.getLogger("distq")

_KEYS_PER_SLICE = 500  # A worker that shares the informer gets it back between slices.
_MOST_RESYNCS = 3


class Requeuer:
    """Compares each decision with the present, and never replays history. So a new leader
    needs only the cursor, and looking at a workload once too often queues nothing.
    """

    def __init__(self, informer: Informer) -> None:
        load_entry_points()
        self._informer, informer.with_tasks = informer, False
        self._changed_at = 0
        """A commit from a snapshot older than this may have missed a change."""
        self._needed_all: bool | None = None
        """While it leads: whether the informer would hold everything otherwise."""
        self._resyncs = 0
        """How many processes, up to this one, have begun a resync that is not finished yet."""

    def step(self) -> None:
        informer = self._informer
        try:
            with informer.lock:
                if self._needed_all is None:
                    self._needed_all, informer.needs_all = informer.needs_all, True
                candidates, position = self._candidates(), informer.position or "0-0"
            for some in chunks(list(candidates.items()), _KEYS_PER_SLICE):
                states = informer.space.send(ReadStates([key for key, _ in some])).data
                with informer.lock:
                    outdated = self._outdated(some, states)
                if outdated:
                    informer.space.send(Requeue(outdated))
            if position != informer.cursor:
                informer.space.send(MoveCursor(position))
            self._resyncs = 0
        except BaseException:
            with informer.lock:
                informer.changes = None  # The next step starts from the stored cursor.
            raise

    def stand_down(self) -> None:
        with self._informer.lock:
            self._informer.changes = None
            if self._needed_all is not None:
                self._informer.needs_all, self._needed_all = self._needed_all, None

    def _candidates(self) -> dict[str, str]:
        """The keys to look at, each with the cause to count it under."""
        informer = self._informer
        catch_up(informer)
        changes, informer.changes = informer.changes, ChangeSet()
        taking_over = changes is None
        changes = changes or ChangeSet(everything=informer.cursor != informer.position)
        if taking_over and changes.everything and not self._resyncs:
            self._resyncs = informer.space.send(BeginResync()).data["attempts"]
        snapshot, candidates = informer.snapshot, dict[str, str]()
        if changes.doubts_commits:
            self._changed_at = informer.seen
        for seen, keys in changes.commits:
            if seen < self._changed_at:
                candidates |= dict.fromkeys(keys, "changed_in_flight")
        gangs = {
            snapshot.workloads[k].gang or k for k in changes.affected if k in snapshot.workloads
        }
        for key in sorted(changes.affected | gangs):
            if (key in snapshot.workloads or key in snapshot.gangs) and watched(
                snapshot, key, {POLICY}
            ):
                candidates[key] = "policy_changed"
        if taking_over or changes.everything or changes.event_types:
            self._changed_at, causes = informer.seen, changes.event_types
            for key in (*_maybe_touched(snapshot, changes), *snapshot.gangs):
                if event_types := causes and watched(snapshot, key, causes.keys()):
                    candidates[key] = causes[min(event_types)]
                elif changes.everything:
                    candidates[key] = "resync"
        return candidates

    def _outdated(
        self, candidates: Sequence[tuple[str, str]], states: dict[str, str]
    ) -> list[Outdated]:
        informer, outdated = self._informer, []
        if informer.position is None:
            informer.sync()
        for key, cause in candidates:
            if key in informer.versions and (action := self._action(key, states.get(key))):
                priority = queue_priority(informer.snapshot, key)
                outdated.append(Outdated(key, informer.versions[key], priority, cause, action))
        return outdated

    def _action(self, key: str, state: str | None) -> RequeueAction | None:
        """This runs the plugins, so it keeps clear of cycles that may hang or crash a process."""
        snapshot = self._informer.snapshot
        if state == "dead" or key in snapshot.undecodable:
            return None
        if state in ("ready", "leased") and not snapshot.ledger.allocation(key).wait:
            return None  # A worker is about to decide, and a late commit comes back here.
        if self._resyncs > _MOST_RESYNCS:
            # Leaders keep dying here. Under its own lease the key at fault will die alone.
            return "cycle" if key in snapshot.gangs or snapshot.is_schedulable(key) else None
        try:
            with Task(key):
                return requeue_action(snapshot, key, self._informer.now)
        except Exception as error:  # Let a worker meet it too, and record it.
            log.debug("%s: %s", key, error)
            return "cycle"


def _maybe_touched(snapshot: Snapshot, changes: ChangeSet) -> Iterator[str]:
    if changes.everything or changes.untouched is None:
        yield from snapshot.workloads
        return
    for key, workload in snapshot.workloads.items() if changes.untouched else ():
        try:
            for profile, is_untouched in changes.untouched:
                if workload.profile == profile and not is_untouched(workload):
                    yield key
                    break
        except Misconfigured:
            yield key

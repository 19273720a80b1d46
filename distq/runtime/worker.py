"""The worker: pop a batch, catch up, decide, commit."""

from __future__ import annotations

import logging
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import ExitStack

import redis

from distq.clock import Duration, positive_millis
from distq.errors import QueueClosed
from distq.hub.proposals import Proposal, propose
from distq.hub.serving import hopeful, serve
from distq.queue.consumer import Consumer
from distq.queue.item import Item
from distq.scheduler.extensions import load_entry_points
from distq.scripting.outage import OUTAGE_PAUSE, jittered
from distq.store.commit import Commit, Result
from distq.store.mirror import Mirror
from distq.store.scripts import BRIDGE_KEY, LINE_KEY, QUEUE

log = logging.getLogger("distq")

BATCH = 200
_KEYS_PER_COMMIT = 50
_LAPSES_WHILE_SERVING = 2
_IDLE_SYNC = 2.0


class Worker:
    def __init__(self, mirror: Mirror, *, lease: Duration = 30, batch: int = BATCH) -> None:
        load_entry_points()
        self.results: Counter[Result] = Counter()
        """How each cycle ended, and how often the lines were served."""
        self.conflicts = 0
        self.on_pop: Callable[[Item, int], None] | None = None
        """Told of each item once its batch is done, with the time of the snapshot."""
        self._mirror = mirror
        self._batch = batch
        self._contended = False
        self._consumer = Consumer(mirror.space, positive_millis(lease, "lease"), QUEUE)

    @property
    def cycles(self) -> int:
        results = self.results.copy()  # Other threads ask too.
        return results.total() - results["served"]

    def run(self) -> None:
        """Work until stopped, riding out trouble with Redis."""
        failing = False
        while not self._consumer.closed:
            try:
                # An idle worker catches up too, so that new work seldom waits for that.
                with self._mirror.lock:
                    self._mirror.sync()
                failing = False
                while self.step(timeout=_IDLE_SYNC):
                    pass
            except QueueClosed:
                break
            except redis.RedisError as error:
                if not failing:
                    log.warning("Redis failed, and will be tried again: %s", error)
                failing = True
                time.sleep(jittered(OUTAGE_PAUSE))

    def stop(self) -> None:
        """Commit what is decided and hand back the rest. Safe in a signal handler."""
        self._consumer.close()

    def step(self, timeout: float | None = 0) -> int:
        """Work on one batch, and return its size."""
        items = self._consumer.pop(self._batch, timeout)
        with self._consumer.leases.hold(items), self._consumer.leases.excusing(items):
            if left := deque(item for item in items if item.key != BRIDGE_KEY):
                with self._mirror.lock:
                    while left:
                        self._work_on(left)
            for item in items:
                if item.key == BRIDGE_KEY:
                    self._run_bridge(item)
                elif self.on_pop is not None:
                    self.on_pop(item, self._mirror.now)
        return len(items)

    def _work_on(self, items: deque[Item]) -> None:
        """Catch up, then decide and commit items from the front for as long as all goes as assumed.

        Redis runs each commit while the next is being decided.
        """
        try:
            self._mirror.sync_and_recount()
        except redis.RedisError as error:
            log.warning("could not read the change log: %s", error)
            commit = Commit(self._mirror)
            while items:
                commit.failed(items.popleft(), f"could not read the change log: {error}")
            self._send(commit)
            return

        drafts: list[Commit] = []  # The one that is to be sent next, if any.
        with ExitStack() as assumptions:

            def draft() -> None:
                if items and not drafts:
                    drafts.append(commit := Commit(self._mirror))
                    assumptions.enter_context(commit.assume)
                    while items and len(commit.items) < _KEYS_PER_COMMIT and not commit.is_full:
                        self._decide(items.popleft(), commit)

            draft()
            while drafts:
                # Conflicts come in runs, and each would waste a draft.
                self._send(commit := drafts.pop(), meanwhile=None if self._contended else draft)
                self._contended = commit.conflicts > 0
                if drafts and self._contended:
                    items.extendleft(reversed(drafts.pop().items))

    def _run_bridge(self, item: Item) -> None:
        from distq.bridges.rq.bridge import ROUND_EVERY_MS, run_round

        try:
            pause = run_round(self._mirror.space)
        except Exception as error:  # The next round tries again.
            log.warning("could not compare the jobs with RQ: %s", error, exc_info=True)
            pause = ROUND_EVERY_MS
        again = {"to": "parked", "backoff": 0, "timeout": pause, "cause": "round", "timer": "round"}
        self._consumer.leases.end([item], {"to": "done"} if pause is None else again)

    def _decide(self, item: Item, commit: Commit) -> None:
        if self._consumer.closed or item.lost:
            commit.not_tried(item)
        elif self._mirror.snapshot.shadow:
            commit.proposed(item, Proposal(item.key))
        elif item.key == LINE_KEY:
            self._serve(item, commit)
        else:
            try:
                proposal = propose(self._mirror.snapshot, item.key, self._mirror.now)
            except Exception as error:  # It fails its own key, and not the batch.
                log.warning("%s: %s", item.key, error, exc_info=item.attempts == 1)
                commit.failed(item, str(error) or repr(error))
            else:
                commit.proposed(item, proposal)

    def _serve(self, item: Item, commit: Commit) -> None:
        mirror, failed = self._mirror, []
        if item.attempts > _LAPSES_WHILE_SERVING:
            # Some waiter's cycle may be what kills workers. Under its own lease it will die alone.
            commit.served(item, hopeful(mirror.snapshot, mirror.opened, mirror.now), whole=True)
            return
        for found in serve(mirror.snapshot, mirror.opened, mirror.now):
            if isinstance(found, str):
                failed.append(found)
            else:
                commit.proposed(item, found)
            if commit.is_full:
                break
        commit.served(item, failed, whole=not commit.is_full)

    def _send(self, commit: Commit, meanwhile: Callable[[], None] | None = None) -> None:
        leases = self._consumer.leases
        began = leases.now()
        results = commit.send(meanwhile)
        if lost := {keys[0] for keys, result in results if result == "lost"}:
            log.warning("%d leases passed on before the commit: is --lease too short?", len(lost))
            leases.excuse((item for item in commit.items if item.key in lost), if_held_at=began)
        leases.ended(commit.items)
        self.conflicts += commit.conflicts
        self.results.update(result for _, result in results)
        stored = (key for keys, result in results if result == "stored" for key in keys)
        if deliveries := {k: commit.deliveries[k] for k in stored if k in commit.deliveries}:
            from distq.bridges.rq.bridge import release

            release(self._mirror.space, deliveries)

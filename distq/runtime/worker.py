"""The worker: pop a batch, catch up, decide, commit."""

from __future__ import annotations

import logging
import random
import time
from collections import Counter

import redis

from distq.clock import Duration, positive_millis
from distq.errors import QueueClosed
from distq.hub.ledger import Claim
from distq.hub.planning import make_plan
from distq.model.decision import Decision
from distq.queue.consumer import Consumer
from distq.queue.item import Item
from distq.scheduler.extensions import load_entry_points
from distq.store.commit import Commit, Result
from distq.store.mirror import Mirror

log = logging.getLogger("distq")

BATCH = 100
_IDLE_SYNC = 2.0
_OUTAGE_PAUSE = 0.5

Undo = dict[str, tuple[Decision | None, Claim]]


class Worker:
    def __init__(self, mirror: Mirror, *, lease: Duration = 30, batch: int = BATCH) -> None:
        load_entry_points()
        self.results: Counter[Result] = Counter()
        """How each cycle ended."""
        self._mirror = mirror
        self._batch = batch
        self._consumer = Consumer(mirror.space, positive_millis(lease, "lease"))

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
                time.sleep(_OUTAGE_PAUSE * random.uniform(0.5, 1.5))

    def stop(self) -> None:
        """Commit what is decided and hand back the rest. Safe in a signal handler."""
        self._consumer.close()

    def step(self, timeout: float | None = 0) -> int:
        """Work on one batch, and return its size."""
        items = self._consumer.pop(self._batch, timeout)
        if items:
            with self._consumer.leases.hold(items), self._mirror.lock:
                self._work_on(items)
        return len(items)

    def _work_on(self, items: list[Item]) -> None:
        mirror = self._mirror
        try:
            mirror.sync_and_recount()
        except redis.RedisError as error:
            log.warning("could not read the change log: %s", error)
            commit = Commit()
            for item in items:
                commit.failed(item, f"could not read the change log: {error}")
            self._send(commit)
            return

        commit, undo = Commit(epoch=mirror.epoch, seen=mirror.seen, now=mirror.now), Undo()
        try:
            for item in items:
                self._decide(item, commit, undo)
            for item, result in zip(commit.items, self._send(commit), strict=True):
                if result == "stored":
                    undo.pop(item.key, None)
        finally:
            # What was stored after all, unknown to this process, comes back with the log.
            for key, (decision, claim) in undo.items():
                mirror.snapshot.set_decision(key, decision)
                mirror.snapshot.ledger.set(key, claim)

    def _decide(self, item: Item, commit: Commit, undo: Undo) -> None:
        snapshot, key = self._mirror.snapshot, item.key
        version = self._mirror.versions.get(key, "")
        if self._consumer.closed or item.lost:
            commit.not_tried(item)
        elif not snapshot.is_schedulable(key):
            commit.nothing_to_decide(item, version)
        else:
            try:
                plan = make_plan(snapshot, key, self._mirror.now)
            except Exception as error:  # It fails its own key, and not the batch.
                log.warning("%s: %s", key, error, exc_info=item.attempts == 1)
                commit.failed(item, str(error) or repr(error))
                return
            commit.decided(item, version, snapshot.priority(key), plan)
            if not plan.refusals:  # The next cycle of the batch must see this one.
                undo[key] = snapshot.decisions.get(key), snapshot.ledger.claim(key)
                snapshot.set_decision(key, plan.decision)
                snapshot.ledger.set(key, Claim(plan.charges))

    def _send(self, commit: Commit) -> list[Result]:
        results = commit.send(self._mirror.space)
        self._consumer.leases.ended(commit.items)
        self.results.update(results)
        if lost := results.count("lost"):
            log.warning("%d leases had passed on before the commit: is --lease too short?", lost)
        return results

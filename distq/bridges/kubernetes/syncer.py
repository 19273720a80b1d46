"""Every replica takes keys from the outbox, and writes the API server to match.

A sync compares the stored copies of the objects with the latest decision, which it reads after
them. Each write names the version that it compared. So an older decision cannot overwrite a newer
one: it fails, and is tried again once the watch has caught up.
"""

from __future__ import annotations

import logging
import time
from concurrent.futures import ThreadPoolExecutor

import redis

from distq.admission.states import States
from distq.bridges.kubernetes.bridge import outbox_of
from distq.bridges.kubernetes.client import Api
from distq.bridges.kubernetes.intake import Options
from distq.bridges.kubernetes.protocol import ApiError
from distq.bridges.kubernetes.recorder import Recorder
from distq.bridges.kubernetes.requests import CountInFlight, Gather
from distq.bridges.kubernetes.writers import GATED, WRITERS
from distq.bridges.kubernetes.writers.context import SyncContext, Write
from distq.clock import millis
from distq.errors import DistqError, LeaseLost, QueueClosed
from distq.heartbeat import Task
from distq.queue.consumer import Consumer
from distq.queue.item import Item
from distq.queue.limiter import ExponentialBackoff
from distq.queue.requests import DONE, HAND_BACK, Ending
from distq.redis.outage import OUTAGE_PAUSE, jittered
from distq.redis.runtime import complete
from distq.store.codec import decode_rows
from distq.store.informer import Informer

log = logging.getLogger("distq")

_BATCH, _THREADS = 48, 8
_BACKOFF = ExponentialBackoff(0.25, 30)


class Syncer:
    def __init__(
        self, api: Api, recorder: Recorder, informer: Informer, options: Options, lease_ms: int
    ) -> None:
        self._api, self._recorder, self._informer, self._options = api, recorder, informer, options
        self._consumer = Consumer(outbox_of(informer.space), lease_ms)

    def run(self) -> None:
        leases = self._consumer.leases
        with self._recorder, ThreadPoolExecutor(_THREADS, "distq-write") as pool:
            while True:
                try:
                    items = complete(self._consumer.pop(_BATCH, None))
                    with leases.hold(items), leases.forgiving(items):
                        list(pool.map(self._sync, items, self._prepare(items)))
                except QueueClosed:
                    return
                except (redis.RedisError, DistqError) as error:  # The leases will lapse.
                    log.warning("could not deliver: %s", error)
                    time.sleep(jittered(OUTAGE_PAUSE))

    def stop(self) -> None:
        self._consumer.close()

    def abandon(self, culprit: str | None, reason: str) -> None:
        complete(self._consumer.leases.abandon(culprit, reason))

    def _prepare(self, items: list[Item]) -> list[Write | Exception | None]:
        informer = self._informer
        reply, blobs = informer.space.send(Gather([item.key for item in items]))
        rows = {row.key: row for row in decode_rows(blobs) if row.resource}
        writes: list[Write | Exception | None] = []
        with informer.lock:
            informer.sync(durable=True)  # A write to the API server cannot be taken back.
            snapshot, states = informer.snapshot, States(informer.snapshot, informer.now, {})
            for item in items:
                resource, row = snapshot.resources.get(item.key), rows.get(item.key)
                writer = WRITERS.get(resource.key_kind()) if resource else None
                if row is None or resource is None or writer is None or item.key in reply["due"]:
                    if (
                        resource is None
                        and item.key not in informer.versions
                        and item.key.partition("/")[0] in GATED
                    ):
                        informer.space.send(CountInFlight(item.key))
                    writes.append(None)
                    continue
                observed = [rows[key] for key in snapshot.observed_keys(item.key) if key in rows]
                body, *others = (r.manifest() for r in (row, *observed))
                context = SyncContext(
                    self._api,
                    informer.space,
                    item,
                    row.version,
                    informer.now,
                    body,
                    others,
                    informer.epoch,
                    self._options,
                    self._recorder.record,
                )
                try:
                    # If the row has changed since, what changed it has asked for another sync.
                    current = informer.versions.get(item.key) == row.version
                    with Task(item.key):
                        writes.append(writer(context, snapshot, states) if current else None)
                except Exception as error:
                    writes.append(error)
        return writes

    def _sync(self, item: Item, write: Write | Exception | None) -> None:
        ending = HAND_BACK if self._consumer.closed else DONE
        try:
            if isinstance(write, Exception):
                raise write
            if write is not None and not self._consumer.closed:
                write()
        except LeaseLost:
            return
        except Exception as error:  # The error fails its own key, and not the batch.
            reason = None
            if not (isinstance(error, ApiError) and error.is_stale and item.attempts < 4):
                reason = str(error)[:1000]
                log.warning("%s: %s", item.key, error, exc_info=not isinstance(error, ApiError))
            ending = Ending(
                "backoff", millis(_BACKOFF.delay(item.key, item.attempts - 1)), reason=reason
            )
        complete(self._consumer.leases.end([item], ending))

"""Every replica takes keys from the outbox, and writes the API server to match.

A delivery compares the stored copies of the objects with the latest decision, which it reads after
them. Each write names the version that it compared. So an older decision cannot overwrite a newer
one: it fails, and is tried again once the watch has caught up.
"""

from __future__ import annotations

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgpack
import redis

from distq.bridges.kubernetes.client import Api
from distq.bridges.kubernetes.protocol import ApiError
from distq.bridges.kubernetes.scripts import DOUBT, GATHER, OUTBOX
from distq.bridges.kubernetes.writers import WRITERS
from distq.bridges.kubernetes.writers.parcel import Parcel, Write
from distq.clock import millis
from distq.errors import DistqError, LeaseLost, QueueClosed
from distq.hub.states import States
from distq.queue.consumer import Consumer
from distq.queue.item import Item
from distq.queue.limiter import ExponentialBackoff
from distq.scripting.outage import OUTAGE_PAUSE, jittered
from distq.store.codec import rows_of
from distq.store.mirror import Mirror
from distq.store.scripts import outbox_of

log = logging.getLogger("distq")

_BATCH, _THREADS = 48, 8
_BACKOFF = ExponentialBackoff(0.25, 30)


class Courier:
    def __init__(self, api: Api, mirror: Mirror, lease_ms: int) -> None:
        self._api, self._mirror = api, mirror
        self._consumer = Consumer(outbox_of(mirror.space), lease_ms, OUTBOX)

    def run(self) -> None:
        leases = self._consumer.leases
        with ThreadPoolExecutor(_THREADS, "distq-write") as pool:
            while True:
                try:
                    items = self._consumer.pop(_BATCH, None)
                    with leases.hold(items), leases.excusing(items):
                        list(pool.map(self._deliver, items, self._prepare(items)))
                except QueueClosed:
                    return
                except (redis.RedisError, DistqError) as error:  # The leases will lapse.
                    log.warning("could not deliver: %s", error)
                    time.sleep(jittered(OUTAGE_PAUSE))

    def stop(self) -> None:
        self._consumer.close()

    def _prepare(self, items: list[Item]) -> list[Write | Exception | None]:
        mirror = self._mirror
        reply, blobs = mirror.space.send(GATHER(keys=[item.key for item in items]))
        rows = {row.key: row for row in rows_of(blobs) if row.manifest}
        writes: list[Write | Exception | None] = []
        with mirror.lock:
            mirror.sync(safe=True)  # A write to the API server cannot be taken back.
            snapshot, states = mirror.snapshot, States(mirror.snapshot, mirror.now, {})
            for item in items:
                resource, row = snapshot.resources.get(item.key), rows.get(item.key)
                writer = WRITERS.get(resource.kind) if resource else None
                if row is None or resource is None or writer is None or item.key in reply["due"]:
                    if resource is None and item.key.startswith("Pod/"):
                        mirror.space.send(DOUBT(key=item.key))
                    writes.append(None)
                    continue
                seeds = [rows[key] for key in snapshot.seed_keys(item.key) if key in rows]
                body, *others = (msgpack.unpackb(r.manifest) for r in (row, *seeds))
                parcel = Parcel(
                    self._api, mirror.space, item, row.version, mirror.now, body, others
                )
                try:
                    # If it has changed since, what changed it has asked for another delivery.
                    current = mirror.versions.get(item.key) == row.version
                    writes.append(writer(parcel, snapshot, states) if current else None)
                except Exception as error:
                    writes.append(error)
        return writes

    def _deliver(self, item: Item, write: Write | Exception | None) -> None:
        plan: dict[str, Any] = {"to": "back" if self._consumer.closed else "done"}
        try:
            if isinstance(write, Exception):
                raise write
            if write is not None and not self._consumer.closed:
                write()
        except LeaseLost:
            return
        except Exception as error:  # It fails its own key, and not the batch.
            plan = {"to": "backoff", "backoff": millis(_BACKOFF.delay(item.key, item.attempts - 1))}
            if not (isinstance(error, ApiError) and error.is_stale and item.attempts < 4):
                plan["reason"] = str(error)[:1000]
                log.warning("%s: %s", item.key, error, exc_info=not isinstance(error, ApiError))
        self._consumer.leases.end([item], plan)

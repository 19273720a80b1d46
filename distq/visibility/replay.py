"""Each tenant's real waits, beside those that it would have had under other limits."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date, datetime, timedelta
from math import inf
from typing import Any

from distq.bridges.registry import open_partition
from distq.errors import InputError
from distq.forecasts.reading import add_tenants, read_limits
from distq.forecasts.replay import keeps_its_wait, waits_under, workers_in
from distq.forecasts.routing import Router
from distq.histories.moments import moment_of
from distq.histories.records import Filter, search
from distq.manifests.kinds import checked_key
from distq.manifests.parsing import Objects, parse_objects
from distq.model.settings import Settings, StoredSettings
from distq.model.tenant import Tenant
from distq.model.throttle import Namespace, Throttle
from distq.profiles.jobs.api import Pool
from distq.redis.keyspace import Client
from distq.store.names import check_names, check_tenants
from distq.store.partition import DEFAULT_PARTITION
from distq.text import some
from distq.visibility.totals import check_by

log = logging.getLogger("distq")


def replay(
    client: Client,
    objects: Objects = (),
    *,
    by: str = "customer",
    since: datetime | date | timedelta | float | None = None,
    settings: Settings | None = None,
    without: str | Sequence[str] = (),
    workers: Mapping[str, int] | None = None,
    partition: str = DEFAULT_PARTITION,
) -> dict[str, Any]:
    """Run the recorded history again in a simulation, and change nothing.

    The proposal is the present limits with ``objects`` applied, the keys in ``without`` deleted,
    and so many ``workers`` on the queues that it names. For each value of the label ``by``, and for
    all together, it returns the waits that were real, under the present limits, and as proposed.
    """
    check_by(by)
    space, manifests = open_partition(client, partition), parse_objects(objects, settings)
    for key, manifest in manifests.items():
        if not isinstance(manifest.resource, Throttle | Tenant | Pool | StoredSettings | Namespace):
            raise InputError(
                f"{key} cannot be replayed: only throttles, tenants, pools and settings"
            )
    check_names(space, manifests, list)
    check_tenants(space, manifests)
    found = search(space, Filter(since=moment_of(since) or 0))
    records = [record for record in found if record.ran is not None][::-1]
    counts = _checked_counts(workers or {}, {record.queue for record in records if record.workers})
    snapshot, now = read_limits(space)
    labels = [record.labels or {} for record in records]
    add_tenants(space, snapshot, labels, now)
    present = waits_under(Router(snapshot, workers_in(records, {})), records)
    for key, manifest in manifests.items():
        snapshot.put(key, new := manifest.resource, now)
        if isinstance(new, Tenant) and all(own.get(new.label) != new.value for own in labels):
            log.warning("%s changes nothing, as no recorded task has its label and value", key)
    add_tenants(space, snapshot, labels, now)
    for key in map(checked_key, [without] if isinstance(without, str) else without):
        if key not in snapshot.resources:
            raise InputError(f"{key} is not a limit that bears on the recorded work")
        snapshot.put(key, None, now)
    proposed = waits_under(Router(snapshot, workers_in(records, counts)), records)

    rows = defaultdict[str | None, list[tuple[float, float, float]]](list)
    for own, record, *waits in zip(labels, records, present, proposed, strict=True):
        rows[own.get(by)].append((record.waited, waits[0], waits[1]))
    return {
        "by": by,
        "since": min((record.due_at / 1000 for record in records), default=None),
        "notSimulated": sum(map(keeps_its_wait, records)),
        "all": _compared([row for each in rows.values() for row in each]) if records else None,
        "tenants": {value: _compared(each) for value, each in rows.items()},
    }


def _checked_counts(workers: Mapping[str, int], queues: set[str]) -> Mapping[str, int]:
    for queue, count in workers.items():
        if queue not in queues:
            raise InputError(f"no recorded work ran on {queue!r}, only on {some(sorted(queues))}")
        if type(count) is not int or count < 1:
            raise InputError(f"the workers on {queue!r} must be a whole number from 1 up")
    return workers


def _compared(rows: Sequence[tuple[float, float, float]]) -> dict[str, Any]:
    columns = zip(("real", "present", "proposed"), zip(*rows, strict=True), strict=True)
    return {"count": len(rows)} | {name: _summary(waits) for name, waits in columns}


def _summary(waits: Sequence[float]) -> dict[str, float | None]:
    """The figures are for the tasks that start at all."""
    started = sorted(wait / 1000 for wait in waits if wait < inf)
    figures = {
        "meanSeconds": sum(started) / len(started) if started else None,
        "p95Seconds": started[min(len(started) * 95 // 100, len(started) - 1)] if started else None,
    }
    return {n: x and round(x, 3) for n, x in figures.items()} | {"never": len(waits) - len(started)}

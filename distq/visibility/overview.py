"""A partition at a glance, without loading its workloads."""

from __future__ import annotations

import json
from typing import Any

from distq.clock import epoch_millis
from distq.queue.admin import Admin, read_moves
from distq.redis.keyspace import Keyspace
from distq.store.backlog import read_backlog
from distq.store.codec import decode_usage
from distq.store.fetch import read_policies
from distq.store.requests import ListProcesses


def overview(space: Keyspace) -> dict[str, Any]:
    present, policies = space.send(ListProcesses()).data, read_policies(space)
    usage, now, throttles = present["usage"] or {}, epoch_millis(None), {}
    for key, throttle in sorted(policies.throttles.by_key.items()):
        if throttle.spec.throttler_name == policies.settings.throttler_name:
            stored = decode_usage(usage.get(key))
            throttles[key] = stored.used if stored else {}, policies.throttles.limits(key, now)
    processes = present["processes"] or {}
    return Admin(space).inspect() | {
        "undelivered": read_backlog(space).undelivered,
        "moves": read_moves(space),
        "processes": {name: json.loads(text) for name, text in processes.items()},
        "throttles": throttles,
        "undecodable": sorted(policies.undecodable),
    }

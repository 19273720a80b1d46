"""A partition at a glance, without loading its workloads."""

from __future__ import annotations

import json
from typing import Any

from distq.clock import epoch_millis
from distq.queue.admin import Admin
from distq.queue.base import read_moves
from distq.scripting.keyspace import Keyspace
from distq.store.codec import read_usage
from distq.store.draft import read_policies
from distq.store.reading import read_progress
from distq.store.scripts import PRESENT


def overview(space: Keyspace) -> dict[str, Any]:
    present, policies = space.send(PRESENT()).data, read_policies(space)
    usage, now = present["usage"] or {}, epoch_millis(None)
    return Admin(space).inspect() | {
        "undelivered": read_progress(space).undelivered,
        "moves": read_moves(space),
        "processes": {
            name: json.loads(text) for name, text in (present["processes"] or {}).items()
        },
        "throttles": {
            key: (
                read_usage(usage.get(key, "{}")).get("used", {}),
                policies.throttles.limits(key, now),
            )
            for key, throttle in sorted(policies.throttles.by_key.items())
            if throttle.spec.throttler_name == policies.settings.throttler_name
        },
    }

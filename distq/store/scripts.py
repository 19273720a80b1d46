"""The store's scripts. Each file's header gives its request and its reply."""

import secrets

from distq.clock import Clock
from distq.queue.scripts import KEYS
from distq.scripting.keyspace import Client, Keyspace
from distq.scripting.script import Script

COMMIT = Script("store/lua/commit.lua")
WRITE = Script("store/lua/write.lua", effect="adds")
REMOVE = Script("store/lua/write.lua")
RECHECK = Script("store/lua/recheck.lua")
RECOUNT = Script("store/lua/recount.lua", repeatable=True)
TICK = Script("store/lua/tick.lua", repeatable=True)
CHANGES = Script("store/lua/changes.lua", effect="reads")
SCAN = Script("store/lua/scan.lua", effect="reads")
FETCH = Script("store/lua/fetch.lua", effect="reads")
PROGRESS = Script("store/lua/progress.lua", effect="reads")
TROUBLES = Script("store/lua/troubles.lua", effect="reads")
PRESENCE = Script("store/lua/presence.lua", repeatable=True)
PRESENT = Script("store/lua/presence.lua", effect="reads")
AUDIT = Script("store/lua/audit.lua", effect="reads")

QUEUE = KEYS._replace(pop=KEYS.pop.including("store/lua/jobs.lua"))

DEFAULT_PARTITION = "default"
ENTRIES_PER_CALL = 250
LINE_KEY = "Line"
"""Is in the queue while there are lines to serve."""
BRIDGE_KEY = "Jobs"
"""Is in the queue while there are jobs to compare with RQ."""


def open_partition(client: Client, partition: str, clock: Clock | None = None) -> Keyspace:
    """A partition's keys. Its queue shares them, so that one script can change both."""
    return Keyspace(client, "partition", partition, clock)


def outbox_of(partition: Keyspace) -> Keyspace:
    """The queue of keys whose state is to be written to an API server."""
    return partition.within("out_")


def new_nonce() -> str:
    """Random, because a counter repeats itself after a failover. Decimal, to fit a stream's id."""
    return str(secrets.randbits(62))

"""Check that each of a queue's keys is in exactly one place."""

from collections.abc import Iterable, Iterator

from distq.queue.scripts import AUDIT
from distq.scripting.keyspace import Keyspace
from distq.scripting.script import Script

_PARTS = ("entries", "ready", "leased", "backoff", "parked", "waiting", "dead", "waiters")


def audit_queue(space: Keyspace) -> list[str]:
    return sorted(set(breaches(space, AUDIT, _PARTS)))


def breaches(space: Keyspace, script: Script, parts: Iterable[str]) -> Iterator[str]:
    """Run an audit script over every page of each part."""
    for part in parts:
        for page in space.pages(script, part=part):
            yield from page["breaches"]

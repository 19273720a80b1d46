"""Check that each of a queue's keys is in exactly one state."""

from distq.queue.requests import AuditQueue
from distq.redis.keyspace import Keyspace

_PARTS = (
    "entries",
    "ready",
    "leased",
    "backoff",
    "parked",
    "waiting",
    "dead",
    "waiters",
    "grouped",
)


def audit_queue(space: Keyspace) -> list[str]:
    """One line for each violation."""
    pages = (page for part in _PARTS for page in space.pages(AuditQueue(part)))
    return sorted({violation for page in pages for violation in page["violations"]})

"""distq for asyncio: the same calls, awaited, on a client of ``redis.asyncio``.

A handle of either kind can share a queue with the other. The names in ``__all__`` are public.
"""

from distq.asyncio.clients import connect
from distq.asyncio.partition import apply, delete, pause, resume, status, submit, submit_many
from distq.asyncio.permits import permit, settle
from distq.asyncio.queues import BinderQueue, SchedulingQueue, WorkQueue

__all__ = [
    "BinderQueue",
    "SchedulingQueue",
    "WorkQueue",
    "apply",
    "connect",
    "delete",
    "pause",
    "permit",
    "resume",
    "settle",
    "status",
    "submit",
    "submit_many",
]

"""Find the held jobs that RQ's own calls have cancelled, without asking after every job."""

from __future__ import annotations

import json
from typing import Any

from rq.job import Job
from rq.registry import CanceledJobRegistry
from rq.utils import as_text

from distq.bridges.rq.hooks import FIELD
from distq.bridges.rq.job import HELD_ORIGIN

_PAGE = 1000
_LATE_SECONDS = 2  # RQ dates them by the caller's clock. Any later one is left to the slow checks.


def read_cancellations(client: Any, position: str | None, now: int) -> tuple[list[str], str | None]:
    """The next ones' keys, and the position after them: a second, and how many of it are read."""
    registry = CanceledJobRegistry(HELD_ORIGIN, connection=client).key
    until = now // 1000 - _LATE_SECONDS
    second, offset = map(int, (position or "0 0").split())
    page = client.zrangebyscore(registry, second, until, start=offset, num=_PAGE, withscores=True)
    if not page:
        return [], None
    with client.pipeline(transaction=False) as pipeline:
        for job_id, _ in page:
            pipeline.hget(Job.key_for(as_text(job_id)), FIELD)
        keys = [json.loads(link)["key"] for link in pipeline.execute() if link]
    last = int(page[-1][1])
    if len(page) < _PAGE:
        return keys, f"{last + 1} 0"
    return keys, f"{last} {sum(at == last for _, at in page) + offset * (last == second)}"

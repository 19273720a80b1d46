"""Make the link by which a job's callbacks find their way back to distq."""

from __future__ import annotations

from typing import Any
from urllib.parse import quote

from distq.bridges.rq import hooks
from distq.bridges.rq.requests import Report
from distq.redis.keyspace import Keyspace


def link_to(space: Keyspace, key: str) -> hooks.Link:
    partition = quote(space.name, safe="")
    return {"key": key, "partition": partition, "report": space.address_of(Report.script)}


def wrap_callbacks(fields: dict[str, Any], link: hooks.Link, earlier: hooks.Link) -> None:
    """Put distq's callbacks in RQ's ``fields``, and move the names of the user's to the link."""
    for callback, field in hooks.CALLBACKS.items():
        own = f"{hooks.__name__}.{callback}"
        if name := earlier.get(callback) if fields.get(field) == own else fields.get(field):
            link[callback] = name
        fields[field] = own

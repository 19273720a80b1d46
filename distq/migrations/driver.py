"""Run a migration's steps from wherever it has got to.

The file ``format_N.py`` lists the ``STEPS`` that lead from format N to the next. They are for
partitions, as a queue needs only the new number.

The *position* is stored in ``meta`` as "<format>/<step's name>/<cursor>". While there is one, Redis
runs only the requests that name it. So nobody sees data that is half migrated, any number of
processes may help, and one that has fallen behind writes nothing.
"""

from __future__ import annotations

import copy
import logging
from collections.abc import Callable, Iterator
from importlib import import_module
from urllib.parse import quote, unquote

import redis

from distq import heartbeat
from distq.errors import FormatError
from distq.redis.keyspace import FORMAT, Keyspace, Unmigrated
from distq.redis.outage import is_outage
from distq.redis.request import Request
from distq.redis.script import Script

log = logging.getLogger("distq")

Step = Callable[[Keyspace, str], Iterator[str]]
"""Takes the partition and the last cursor that it yielded, or "". It sends ordinary requests, and
yields a cursor after each bounded batch. A batch may run twice, also in two processes at once.
"""


class Advance(Request):
    """A full Redis refuses this, so it stays with the older release, which can drain it."""

    script = Script("migrations.lua.commands.advance", "adds", idempotent=True)
    position: str


class Finish(Request):
    script = Script("migrations.lua.commands.advance", idempotent=True)


async def migrate(space: Keyspace, position: str) -> None:
    """Return once the keyspace is in the present format."""
    own, older = copy.copy(space), position.partition("/")[0]
    log.info("migrating %r from format %s to %d", space.name, older, FORMAT)
    while position:
        own.migrating = position
        try:
            for reached in _run_steps(own, position) if own.family == "partition" else ():
                await own.call(Advance(reached))
                own.migrating = reached
                heartbeat.beat()
            await own.call(Finish())
            return
        except Unmigrated as moved:
            position = moved.position
        except redis.ResponseError as error:
            if is_outage(error):
                raise
            raise FormatError(
                f"{space.name!r} must be migrated from format {older} before this distq can use "
                f"it, but Redis refuses to write: {error}"
            ) from error


def _run_steps(space: Keyspace, start: str) -> Iterator[str]:
    """Yield each position after ``start``, once the work that precedes it is done."""
    older, name, cursor = start.split("/") if "/" in start else (start, "", "")
    steps: dict[str, Step] = {
        step.__name__: step
        for number in range(int(older), FORMAT)
        for step in import_module(f"distq.migrations.format_{number}").STEPS
    }
    names = list(steps)
    for step in names[names.index(name) if name else 0 :]:
        if step != name:
            cursor = ""
            yield f"{older}/{step}/"
        for reached in steps[step](space, unquote(cursor)):
            yield f"{older}/{step}/{quote(reached, safe='')}"

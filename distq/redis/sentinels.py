"""What a client's Sentinels say of its primary, while a split network may make them differ."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from redis.utils import str_if_bytes

from distq.redis.outage import FAILURES
from distq.redis.transport import Transport, ask_once

_VOUCHED_FOR = 0.5
_HEARD_WITHIN_MS = 1500  # A Sentinel pings its primary every second.
_OF_A_FAILOVER = {"o_down", "failover_in_progress"}


class View(NamedTuple):
    """One Sentinel's."""

    run_id: str
    """The primary's."""
    epoch: int
    """Each failover raises it."""
    fails_over: bool
    silent_for_ms: int
    sentinels: int
    """How many watch the primary, with this one."""


class Sentinels:
    def __init__(self, pool: Any) -> None:
        self._manager, self._service = pool.sentinel_manager, pool.service_name
        self._listed = list(self._manager.sentinels)
        self._vouched = "", -math.inf

    @classmethod
    def of(cls, client: Any) -> Sentinels | None:
        pool = getattr(client, "connection_pool", None)
        if not hasattr(pool, "sentinel_manager"):
            return None
        sentinels: Sentinels = vars(pool).setdefault("_distq_sentinels", cls(pool))
        return sentinels

    async def settled_primary(self, transport: Transport) -> str | None:
        """All are asked, since any one of them may have begun a failover."""
        return settled_primary(await self._survey(transport, is_enough=lambda views: False))

    async def vouch_for(self, run_id: str, transport: Transport) -> bool:
        """Whether most of them named this primary a moment ago."""
        now, (named, asked_at) = time.monotonic(), self._vouched
        if named != run_id or now > asked_at + _VOUCHED_FOR:
            if agreed_primary(await self._survey(transport, is_enough=agreed_primary)) != run_id:
                return False
            self._vouched = run_id, now
        return True

    async def prefer_the_newest(self, transport: Transport) -> None:
        """redis-py believes the first that answers, though that may have missed a failover."""
        await self._survey(transport, is_enough=agreed_primary)

    async def _survey(
        self, transport: Transport, is_enough: Callable[[list[View]], object]
    ) -> list[View]:
        views: dict[str, View] = {}  # By each Sentinel's id, as two addresses may lead to one.
        epochs: dict[Any, int] = {}
        for sentinel in self._listed:
            if not is_enough([*views.values()]):
                epochs[sentinel] = -1
                for own_id, view in await self._ask(transport, sentinel.connection_pool):
                    views[own_id], epochs[sentinel] = view, view.epoch
        # redis-py gets a copy, since threads that reorder its list at once can drop a Sentinel.
        self._listed = sorted(self._listed, key=lambda each: -epochs.get(each, 0))
        self._manager.sentinels = list(self._listed)

        # Those that the client does not list can fail over by themselves.
        is_short = any(view.sentinels > len(views) for view in views.values())
        if is_short and not is_enough([*views.values()]):
            pool = self._listed[0].connection_pool
            for peer in await self._peers(transport, pool):
                if peer["runid"] not in views and not is_enough([*views.values()]):
                    address = {"host": peer["ip"], "port": int(peer["port"])}
                    views.update(await self._ask(transport, pool, **address))
        return [*views.values()]

    async def _peers(self, transport: Transport, pool: Any) -> list[dict[str, str]]:
        """Those that this Sentinel itself still hears."""
        try:
            (peers,) = await ask_once(transport, pool, ("SENTINEL", "SENTINELS", self._service))
        except FAILURES:
            return []
        return [p for p in map(_fields, peers) if int(p["last-ok-ping-reply"]) < _HEARD_WITHIN_MS]

    async def _ask(self, transport: Transport, pool: Any, **address: Any) -> list[tuple[str, View]]:
        """The Sentinel's id and view, or nothing if it has no answer."""
        commands = ("SENTINEL", "MYID"), ("SENTINEL", "MASTERS")
        try:
            own_id, services = await ask_once(transport, pool, *commands, **address)
        except FAILURES:
            return []
        ours = (each for each in map(_fields, services) if each["name"] == self._service)
        return [(str_if_bytes(own_id), _view(each)) for each in ours]


def agreed_primary(views: Sequence[View]) -> str | None:
    """Return the run id of the primary that most Sentinels name, and still hear from.

    By default a Sentinel calls a primary well for 30 s after it last heard from it.
    """
    current = _newest(views)
    named = [v.run_id for v in current if v.silent_for_ms < _HEARD_WITHIN_MS and not v.fails_over]
    if len(set(named)) != 1 or not named[0]:
        return None
    # The one that has promoted a replica names the old primary until all the others follow.
    votes = len(named) + sum(view.fails_over and view.run_id != named[0] for view in current)
    return named[0] if 2 * votes > max(view.sentinels for view in views) else None


def settled_primary(views: Sequence[View]) -> str | None:
    """The same, unless any Sentinel knows of a failover."""
    return None if any(view.fails_over for view in _newest(views)) else agreed_primary(views)


def _newest(views: Sequence[View]) -> list[View]:
    newest = max((view.epoch for view in views), default=0)
    return [view for view in views if view.epoch == newest]


def _view(fields: dict[str, str]) -> View:
    return View(
        fields["runid"],
        int(fields["config-epoch"]),
        not _OF_A_FAILOVER.isdisjoint(fields["flags"].split(",")),
        int(fields["last-ok-ping-reply"]),
        int(fields["num-other-sentinels"]) + 1,
    )


def _fields(reply: Any) -> dict[str, str]:
    pairs = reply.items() if isinstance(reply, dict) else zip(reply[::2], reply[1::2], strict=True)
    return {str_if_bytes(name): str_if_bytes(value) for name, value in pairs}

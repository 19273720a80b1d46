"""Look into a queue, and change it by hand."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from distq.queue.scripts import ADMINISTER, INSPECT, JOIN, PUSH, chunks
from distq.scripting.keyspace import Keyspace

PLACES = ("ready", "leased", "backoff", "parked", "waiting", "delayed", "dead")

_UNITS = "queue/lua/units.lua"


def holder_of(token: str) -> str:
    """The process behind a lease's token, or a leader's id."""
    return token.rpartition("/")[0]


class Admin:
    """``hooks`` is the Lua file that must hear of a removal, if the queue is a part of more."""

    def __init__(self, space: Keyspace, hooks: str | None = None) -> None:
        self.space = space
        self.has_units = space.client.hget(space.key("meta"), "kind") in ("binder", b"binder")
        hooks = _UNITS if self.has_units else hooks
        self._script = ADMINISTER.including(hooks) if hooks else ADMINISTER

    def inspect(self, limit: int = 0) -> dict[str, Any]:
        """Times are in seconds from now: an age is positive, and so is a wait that is left."""
        found = self.space.send(INSPECT(limit=limit)).data
        now, keys = found["now"], {}
        for place, rows in found["keys"].items():
            sign = -1 if place in ("ready", "waiting", "dead") else 1
            keys[place] = [
                {
                    "key": self._shown(key),
                    "priority": priority,
                    "attempts": attempts,
                    "seconds": sign * (time - now) / 1000,
                    "holder": holder_of(token) or None,
                    "reason": reason or None,
                }
                for key, priority, attempts, time, token, reason in rows
            ]
        return {
            "paused": found["paused"],
            "leader": holder_of(found.get("leader", "")) or None,
            "depth": {place: found["depth"][place] for place in PLACES},
            "oldestSeconds": (now - found["oldest"]) / 1000 if "oldest" in found else None,
            "keys": {place: keys[place] for place in PLACES if keys.get(place)},
        }

    def add(self, keys: Sequence[str], priority: int, unit: str | None = None) -> None:
        for chunk in chunks(list(dict.fromkeys(keys)), 250):
            if self.has_units:
                self.space.send(JOIN(members=chunk, unit=unit, priority=priority, again=True))
            else:
                self.space.send(PUSH(keys=chunk, priorities=[priority] * len(chunk)))

    def set_paused(self, paused: bool) -> None:
        self.space.send(self._script(paused="1" if paused else "0"))

    def act_on_keys(self, action: str, keys: Sequence[str]) -> list[str]:
        """Retry or remove them. Returns those that it applied to."""
        stored = [prefix + key for key in keys for prefix in ("um" if self.has_units else [""])]
        replies = (self.space.send(self._script(action=action, keys=c)) for c in chunks(stored))
        return [self._shown(key) for reply in replies for key in reply.data["changed"]]

    def act_on_place(self, action: str, place: str) -> int:
        """Retry or remove about as many keys as the place has now, however many come meanwhile."""
        count, depth = 0, self.inspect()["depth"][place]
        while count < depth:
            reply = self.space.send(self._script(action=action, place=place)).data
            count += len(reply["changed"])
            if not reply["more"]:
                break
        return count

    def _shown(self, key: str) -> str:
        return key[1:] if self.has_units else key

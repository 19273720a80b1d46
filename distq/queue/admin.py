"""Look into a queue, and change it by hand."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from distq.queue.requests import (
    UNITS,
    AddMembers,
    Administer,
    Inspect,
    Look,
    Push,
    ReadReasons,
    Remove,
    Retry,
    Revive,
    SetPaused,
)
from distq.redis.keyspace import Keyspace
from distq.redis.request import chunks

STATES = ("ready", "leased", "backoff", "parked", "waiting", "delayed", "dead")

Action = Literal["retry", "revive", "remove"]
_REQUESTS: dict[Action, type[Administer]] = {"retry": Retry, "revive": Revive, "remove": Remove}


def holder_of(token: str) -> str:
    """The process behind a lease's token, or a leader's id."""
    return token.rpartition("/")[0]


def read_moves(space: Keyspace) -> dict[str, dict[str, int]]:
    """How many keys have ever moved to each state, by cause."""
    return moves_in(space.send(Look(moves=True)).data)


def moves_in(reply: dict[str, Any]) -> dict[str, dict[str, int]]:
    moves: dict[str, dict[str, int]] = {}
    for field, count in sorted((reply["moves"] or {}).items()):
        state, _, cause = field.partition(" ")
        moves.setdefault(state, {})[cause] = int(count)
    return moves


def read_reasons(space: Keyspace, state: Literal["backoff", "dead"]) -> dict[str, str]:
    """Why keys are in this state, for those that have a reason."""
    pages = space.pages(ReadReasons(state))
    return {key: text for page in pages for key, text in (page["reasons"] or {}).items()}


class Affected(NamedTuple):
    changed: list[str]
    protected: list[str]
    """Control keys, which were left alone."""


class Admin:
    def __init__(self, space: Keyspace) -> None:
        self.has_units = space.client.hget(space.key("meta"), "kind") in ("binder", b"binder")
        self.space = space.within("", (UNITS,)) if self.has_units else space

    def inspect(self, limit: int = 0) -> dict[str, Any]:
        """Times are in seconds from now: an age is positive, and so is a wait that is left."""
        found = self.space.send(Inspect(limit)).data
        now, keys = found["now"], {}
        for state, rows in found["keys"].items():
            sign = -1 if state in ("ready", "waiting", "dead") else 1
            keys[state] = [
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
            "depth": {state: found["depth"][state] for state in STATES},
            "oldestSeconds": (now - found["oldest"]) / 1000 if "oldest" in found else None,
            "keys": {state: keys[state] for state in STATES if keys.get(state)},
        }

    def add(self, keys: Sequence[str], priority: int, unit: str | None = None) -> None:
        for chunk in chunks(list(dict.fromkeys(keys)), 250):
            if self.has_units:
                self.space.send(AddMembers(chunk, priority, unit, rerun=True))
            else:
                self.space.send(Push(chunk, [priority] * len(chunk)))

    def set_paused(self, paused: bool) -> None:
        while self.space.send(SetPaused(paused)).data["more"]:
            pass

    def act_on_keys(self, action: Action, keys: Sequence[str]) -> Affected:
        stored = [prefix + key for key in keys for prefix in ("um" if self.has_units else [""])]
        replies = [self.space.send(_REQUESTS[action](keys=chunk)).data for chunk in chunks(stored)]
        return Affected(
            changed=[self._shown(key) for reply in replies for key in reply["changed"]],
            protected=[key for reply in replies for key in reply["protected"]],
        )

    def act_on_state(self, action: Action, state: str) -> int:
        """Act on about as many keys as the state has now, however many come meanwhile."""
        count, depth = 0, self.inspect()["depth"][state]
        while count < depth:
            reply = self.space.send(_REQUESTS[action](state=state)).data
            count += len(reply["changed"])
            if not reply["more"]:
                break
        return count

    def _shown(self, key: str) -> str:
        return key[1:] if self.has_units else key

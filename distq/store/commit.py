"""A batch of results on their way to ``commit.lua``."""

from __future__ import annotations

from typing import Any, Literal

from distq.clock import millis
from distq.hub.planning import Plan
from distq.model.decision import Decision
from distq.queue.item import Item
from distq.queue.limiter import ExponentialBackoff
from distq.scripting.keyspace import Keyspace
from distq.store.codec import pack_decision, spell_charges
from distq.store.scripts import COMMIT, new_nonce

Result = Literal["stored", "waiting", "refused", "lost", "ended"]

# Karmada's figures.
_BACKOFF = ExponentialBackoff(1, 10)
_MAX_UNSCHEDULABLE_MS = 300_000


class Commit:
    def __init__(self, *, epoch: str = "", seen: int | None = None, now: int = 0) -> None:
        self.items: list[Item] = []
        self._epoch, self._seen, self._now = epoch, seen, now
        self._entries: list[dict[str, Any]] = []
        self._blobs: list[bytes] = []

    def decided(self, item: Item, version: str, priority: int, plan: Plan) -> None:
        self._blobs.append(pack_decision(plan.decision))
        fields = {"decision": len(self._blobs) - 1, "plan": self._afterwards(item, plan.decision)}
        if plan.charges:
            fields |= {"charges": spell_charges(plan.charges), "wait": _parked(item)}
        self._add(item, version=version, priority=priority, **fields)

    def nothing_to_decide(self, item: Item, version: str) -> None:
        self._add(item, version=version, priority=item.priority, plan={"to": "done"})

    def failed(self, item: Item, reason: str) -> None:
        """An error is not a verdict: the key backs off, and is tried again."""
        text = reason.encode(errors="backslashreplace").decode()[:1000]
        self._add(item, plan={"to": "backoff", "backoff": _backoff(item), "reason": text})

    def not_tried(self, item: Item) -> None:
        self._add(item, plan={"to": "back"})

    def send(self, space: Keyspace) -> list[Result]:
        call = COMMIT(
            self._blobs,
            nonce=new_nonce(),
            epoch=self._epoch,
            seen=self._seen,
            entries=self._entries,
        )
        return list(space.send(call).data["outcomes"])

    def _afterwards(self, item: Item, decision: Decision) -> dict[str, Any]:
        if decision.recheck_at is None:
            return _parked(item) if decision.unsatisfied else {"to": "done"}
        left = max(decision.recheck_at - self._now, 1)
        if decision.unsatisfied:
            return _parked(item) | {"timeout": min(left, _MAX_UNSCHEDULABLE_MS)}
        return {"to": "parked", "backoff": 0, "timeout": millis(left / 1000)}

    def _add(self, item: Item, **fields: Any) -> None:
        self.items.append(item)
        self._entries.append({"key": item.key, "token": item._token, **fields})


def _backoff(item: Item) -> int:
    return millis(_BACKOFF.delay(item.key, item.attempts - 1))


def _parked(item: Item) -> dict[str, Any]:
    return {"to": "parked", "backoff": _backoff(item), "timeout": _MAX_UNSCHEDULABLE_MS}

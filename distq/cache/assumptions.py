"""Let later cycles see decisions that are not committed yet."""

from __future__ import annotations

from distq.cache.snapshot import Snapshot
from distq.model.decision import Decision
from distq.quota.ledger import Allocation


class Assumptions:
    """On exit it forgets all that was assumed and not confirmed."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._before: dict[str, tuple[Decision | None, Allocation]] = {}

    def __enter__(self) -> Assumptions:
        return self

    def __exit__(self, *error: object) -> None:
        for key, (decision, allocation) in self._before.items():
            self.snapshot.set_decision(key, decision)
            self.snapshot.ledger.set(key, allocation)

    def assume(self, key: str, decision: Decision, allocation: Allocation) -> None:
        snapshot = self.snapshot
        self._before.setdefault(key, (snapshot.decisions.get(key), snapshot.ledger.allocation(key)))
        snapshot.set_decision(key, decision)
        snapshot.ledger.set(key, allocation)

    def confirm(self, key: str) -> bool:
        """It was stored, so it is not to be forgotten. Says whether anything was assumed."""
        return self._before.pop(key, None) is not None

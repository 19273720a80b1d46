"""Let later cycles see decisions that are not committed yet."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import count

from msgspec.structs import replace

from distq.cache.snapshot import Snapshot
from distq.limits.ledger import Allocation, Eviction, Preemption
from distq.model.decision import Decision
from distq.model.quantity import Amounts, Charges

_sequence = count(2**47)
"""Stands in for Redis's sequence numbers, and is later than any of those."""


class Assumptions:
    """A context that, on exit, forgets all that was assumed and not confirmed."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._before: dict[str, tuple[Decision | None, Allocation]] = {}
        self._spent: list[tuple[str, Amounts]] = []

    def __enter__(self) -> Assumptions:
        return self

    def __exit__(self, *error: object) -> None:
        for key, (decision, allocation) in self._before.items():
            self.snapshot.set_decision(key, decision)
            self.snapshot.ledger.set(key, allocation)
        for account, amounts in self._spent:
            self.snapshot.ledger.assume_spent(account, amounts, -1)

    def assume(self, key: str, decision: Decision | None, allocation: Allocation) -> None:
        snapshot = self.snapshot
        earlier = snapshot.ledger.allocation(key)
        self._before.setdefault(key, (snapshot.decisions.get(key), earlier))
        snapshot.set_decision(key, decision)
        if allocation is not earlier:
            snapshot.ledger.set(key, allocation)

    def assume_spent(self, account: str, amounts: Amounts) -> None:
        """Never confirmed: the stored meters, with Redis's own time, come with the log."""
        self._spent.append((account, amounts))
        self.snapshot.ledger.assume_spent(account, amounts, 1)

    def assume_turn(self, keys: Iterable[str]) -> None:
        snapshot, turn = self.snapshot, next(_sequence)
        for key in keys:
            if (wait := (allocation := snapshot.ledger.allocation(key)).wait) is not None:
                after = replace(allocation, wait=replace(wait, turn=turn))
                self.assume(key, snapshot.decisions.get(key), after)

    def assume_evictions(self, by: str, victims: dict[str, str], kept: Charges | None) -> None:
        decisions, ledger = self.snapshot.decisions, self.snapshot.ledger
        for key, reason in victims.items():
            mark = Eviction(by, reason, priority=self.snapshot.priority(key))
            marked = replace(ledger.allocation(key), eviction=mark)
            self.assume(key, decisions.get(key), marked)
        if kept is not None and (wait := ledger.allocation(by).wait) is not None:
            wait = replace(wait, preemption=Preemption(kept, victims))
            self.assume(by, decisions.get(by), replace(ledger.allocation(by), wait=wait))

    def confirm(self, key: str) -> bool:
        """Keep what was assumed for a key, which is now stored. Returns whether there was any."""
        return self._before.pop(key, None) is not None

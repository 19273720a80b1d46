"""Who holds how much of each account, and who waits for it. Redis keeps the one that counts."""

from __future__ import annotations

from collections.abc import Callable

import msgspec

from distq.model.quantity import Amounts, Charges, add_charges
from distq.quota.wait_queues import Position, Wait, WaitQueues


class Allocation(msgspec.Struct, frozen=True, gc=False):
    """What one workload or gang holds, and what it waits for. It is stored as its "claim"."""

    held: Charges = {}
    reserved: Charges = {}
    """On clusters whose status does not show it yet."""
    wait: Wait | None = None


NO_ALLOCATION = Allocation()
_NOTHING: Amounts = {}


class Ledger:
    def __init__(self, on_change: Callable[[str], None]) -> None:
        self.allocations: dict[str, Allocation] = {}
        self.used: Charges = {}
        self.reserved: Charges = {}
        self.wait_queues = WaitQueues()
        self._on_change = on_change
        self._long_waiters: dict[str, list[Position]] = {}
        self._long_since = 0

    def allocation(self, key: str) -> Allocation:
        return self.allocations.get(key, NO_ALLOCATION)

    def held(self, key: str) -> Charges:
        return self.allocation(key).held

    def taken(self, account: str, resource: str) -> int:
        used, reserved = self.used.get(account, _NOTHING), self.reserved.get(account, _NOTHING)
        return used.get(resource, 0) + reserved.get(resource, 0)

    def set(self, key: str, allocation: Allocation) -> None:
        if (old := self.allocation(key)) == allocation:
            return
        if allocation == NO_ALLOCATION:
            del self.allocations[key]
        else:
            self.allocations[key] = allocation
        for totals, before, after in (
            (self.used, old.held, allocation.held),
            (self.reserved, old.reserved, allocation.reserved),
        ):
            if before != after:
                add_charges(totals, before, -1)
                add_charges(totals, after)
                for account in before | after:
                    self._on_change(account)
        for wait, change in (
            (old.wait, self.wait_queues.remove),
            (allocation.wait, self.wait_queues.add),
        ):
            if wait is not None:
                change(key, wait)
                if wait.since <= self._long_since:
                    self._long_waiters.clear()

    def long_waiters(self, throttle: str, since: int) -> list[Position]:
        """The first of each group that has waited since then or longer, best first."""
        if since != self._long_since:
            self._long_waiters, self._long_since = {}, since
        if throttle not in self._long_waiters:
            firsts = (group[0] for group in self.wait_queues.groups(throttle))
            waits = ((position, self.allocations[position[1]].wait) for position in firsts)
            self._long_waiters[throttle] = sorted(
                p for p, wait in waits if wait and wait.since <= since
            )
        return self._long_waiters[throttle]

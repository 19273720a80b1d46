"""Who holds how much of each account, and who waits for it. Redis keeps the one that counts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec

from distq.limits.meters import Meters
from distq.limits.observer import Observer
from distq.model.quantity import Amounts, Charges, add_amounts, add_charges, excess, growth


class Preemption(msgspec.Struct, frozen=True, gc=False):
    """A nomination that is stored: room that everybody must leave while its victims end."""

    kept: Charges
    victims: dict[str, str] = {}
    """With the reasons. Empty if the preemptor counts on room that others are giving up anyway."""


class Wait(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """What a waiter waits for, and its rank. Stored under the fields' older names."""

    requested: Charges = msgspec.field(default={}, name="ask")
    """What the waiter needs of its throttles and share, beyond what it holds."""
    cluster_kinds: tuple[str, ...] = msgspec.field(default=(), name="rooms")
    """The kinds of cluster on which the waiter needs room."""
    gang_with_spares: str = msgspec.field(default="", name="like")
    """The waiter's own key if it has spare members, and so may fit with others than it chose."""
    rank: str
    since: int
    turn: int = 0
    """The sequence number of the tenant's last turn. One waiter records it for its like."""
    preemption: Preemption | None = None
    queue: str = ""
    """For a task that needs no cycle, the queue of which it needs a worker. It is not stored."""
    on_pool: Charges = {}
    """What such a task needs of its pool."""
    is_behind: bool = False
    """It must wait for an earlier task of an ordered throttle."""

    @property
    def wait_queues(self) -> list[str]:
        return [*self.requested, *self.cluster_kinds]


class Eviction(msgspec.Struct, frozen=True, gc=False):
    """A victim's mark, which stays until the victim is admitted again."""

    by: str
    """The preemptor, or a queue that is being drained."""
    reason: str
    begun: bool = False
    """A bridge is stopping the victim, and will not go back on that."""
    refusal: str = ""
    """Why the victim could not be evicted. It is then left alone ``until`` that time."""
    until: int = 0
    priority: int = 2**31
    """The victim's, when it was chosen."""


class Allocation(msgspec.Struct, frozen=True, gc=False):
    """What one workload or gang holds, and what it waits for. Stored as its "claim"."""

    held: Charges = {}
    reserved: Charges = {}
    """Room on clusters whose status does not show the workload yet, or a task's part of rates."""
    wait: Wait | None = None
    arrival: int = 0
    """For a workload that names a share: its place in line, which preemption does not change."""
    eviction: Eviction | None = None
    reserved_at: dict[str, int] = {}
    """When each reservation was last added to. Only Lua knows, so an assumed one lacks it."""
    vacated: bool = False
    """A task's worker seems to be gone, so it holds no slot of its pool."""


NO_ALLOCATION = Allocation()
_NOTHING: Amounts = {}


class Waiters:
    """The stored waits, and their totals. ``waiting/`` puts them in order."""

    def __init__(self) -> None:
        self.waits: dict[str, Wait] = {}
        self.lengths: Counter[str] = Counter()
        """The length of each wait queue."""
        self.largest: Charges = {}
        """No waiter asks more than this of an account."""
        self.oldest: int | None = None
        """Nobody has waited since before this."""

    def set(self, key: str, wait: Wait | None) -> None:
        old = self.waits.pop(key, None)
        if wait is not None:
            self.waits[key] = wait
            for name in wait.wait_queues:
                self.lengths[name] += 1
            for account, amounts in wait.requested.items():
                most = self.largest.setdefault(account, amounts)
                if most != amounts and excess(amounts, most):
                    self.largest[account] = most | {r: amounts[r] for r in excess(amounts, most)}
            self.oldest = wait.since if self.oldest is None else min(self.oldest, wait.since)
        elif not self.waits:
            self.oldest = None
        for name in old.wait_queues if old else ():
            self.lengths[name] -= 1
            if not self.lengths[name]:
                del self.lengths[name]
                self.largest.pop(name, None)


class Ledger:
    def __init__(self, on_change: Callable[[str], None]) -> None:
        """``on_change`` is called with each account whose usage changes."""
        self.observer = Observer()
        self.allocations: dict[str, Allocation] = {}
        self.used: Charges = {}
        self.reserved: Charges = {}
        self.holders: dict[str, dict[str, None]] = {}
        self.meters = Meters()
        self.waiters = Waiters()
        self.preemptions: dict[str, Preemption] = {}
        self.nominated: Charges = {}
        """The room that is kept for all the preemptors."""
        self.refused: set[str] = set()
        """The workloads whose eviction was refused."""
        self.supposed: Charges | None = None
        self._kept: Charges = {}
        self._on_change = on_change

    def allocation(self, key: str) -> Allocation:
        return self.allocations.get(key, NO_ALLOCATION)

    def held(self, key: str) -> Charges:
        return self.allocation(key).held

    def usage(self, account: str) -> Amounts:
        """What is held, and what is kept for preemptors. Read-only."""
        used = self.used.get(account, _NOTHING)
        if account in self.nominated or (self.supposed and account in self.supposed):
            add_amounts(used := dict(used), self.nominated.get(account, _NOTHING))
            add_amounts(used, (self.supposed or {}).get(account, _NOTHING))
        return used

    @contextmanager
    def supposing_freed(self, charges: Charges) -> Iterator[None]:
        """Within the block, this much less is taken, and no room is kept for long waiters."""
        outer = self.supposed
        self.supposed = {account: dict(amounts) for account, amounts in (outer or {}).items()}
        add_charges(self.supposed, charges, -1)
        for account in (accounts := list(charges)):
            self._on_change(account)
        try:
            yield
        finally:
            self.supposed = outer
            for account in accounts:
                self._on_change(account)

    def taken(self, account: str, resource: str) -> int:
        taken = 0
        for totals in (self.used, self.reserved, self.nominated, self.supposed, self._kept):
            if totals and account in totals:
                taken += totals[account].get(resource, 0)
        return taken

    @contextmanager
    def keeping(self, kept: Charges) -> Iterator[None]:
        """Within the block, exactly this room on clusters counts as taken too."""
        outer = self._kept
        self._keep(kept)
        try:
            yield
        finally:
            self._keep(outer)

    def _keep(self, kept: Charges) -> None:
        changed, self._kept = self._kept | kept, kept
        for account in changed:
            self._on_change(account)

    def set(self, key: str, allocation: Allocation) -> None:
        if (old := self.allocation(key)) == allocation:
            return
        if allocation == NO_ALLOCATION:
            del self.allocations[key]
        else:
            self.allocations[key] = allocation
        if old.held != allocation.held:
            self._move(self.used, old.held, allocation.held)
            self._move_holder(key, old.held, allocation.held)
        if old.reserved != allocation.reserved:
            self._move(self.reserved, old.reserved, allocation.reserved)
        if old.wait is not None or allocation.wait is not None:
            self.waiters.set(key, allocation.wait)
            for name in old.wait.wait_queues if old.wait else ():
                self.observer.room_freed(name)  # Room may have been kept for the waiter.
            self._set_preemption(key, allocation.wait.preemption if allocation.wait else None)
        if old.eviction is not None or allocation.eviction is not None:
            is_refused = allocation.eviction and allocation.eviction.refusal
            (self.refused.add if is_refused else self.refused.discard)(key)
        self.observer.key_changed(key)

    def set_totals(self, account: str, used: Amounts, reserved: Amounts) -> None:
        """For a copy that has only some of the allocations: what all of them come to."""
        for totals, amounts in ((self.used, used), (self.reserved, reserved)):
            if amounts:
                totals[account] = amounts
            else:
                totals.pop(account, None)
        self._on_change(account)
        self.observer.room_freed(account)

    def _set_preemption(self, key: str, new: Preemption | None) -> None:
        if (old := self.preemptions.get(key)) == new:
            return
        if new is None:
            del self.preemptions[key]
        else:
            self.preemptions[key] = new
        self._move(self.nominated, old.kept if old else {}, new.kept if new else {})

    def set_meters(self, account: str, text: str) -> None:
        self.meters.put(account, text)
        self.observer.room_freed(account)

    def assume_spent(self, account: str, amounts: Amounts, sign: int) -> None:
        self.meters.assume(account, amounts, sign)
        self.observer.room_taken()
        if sign < 0:
            self.observer.room_freed(account)

    def _move(self, totals: Charges, before: Charges, after: Charges) -> None:
        if before:
            add_charges(totals, before, -1)
        add_charges(totals, after)
        for account in before | after:
            self._on_change(account)
        self.observer.room_taken()
        for account in growth(before, after) if before else ():
            self.observer.room_freed(account)
            self.observer.room_freed(account.partition("/")[0])

    def _move_holder(self, key: str, before: Charges, after: Charges) -> None:
        holders = self.holders
        for account in before:
            del holders[account][key]
            if not holders[account]:
                del holders[account]
        for account in after:
            holders.setdefault(account, {})[key] = None

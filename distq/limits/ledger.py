"""Who holds how much of each account, and who waits for it. Redis keeps the one that counts."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec

from distq.limits.rate import Admission, Admissions
from distq.model.quantity import Amounts, Charges, add_amounts, add_charges, growth
from distq.waiting.waiters import Waiters


class Preemption(msgspec.Struct, frozen=True, gc=False):
    """A nomination that is stored: room that everybody must leave while its victims end."""

    kept: Charges
    victims: dict[str, str] = {}
    """With the reasons. It has none if it counts on room that others are giving up anyway."""


class Wait(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """It is stored under the fields' older names."""

    requested: Charges = msgspec.field(default={}, name="ask")
    """What it needs of its throttles, beyond what it holds."""
    cluster_kinds: tuple[str, ...] = msgspec.field(default=(), name="rooms")
    """The kinds of cluster on which it needs room."""
    gang_with_spares: str = msgspec.field(default="", name="like")
    """The waiter's own key if it has spare members, and so may fit with others than it chose."""
    rank: str
    since: int
    turn: int = 0
    """The sequence number at which its tenant last had a turn. One waiter holds it for a group."""
    preemption: Preemption | None = None

    @property
    def wait_queues(self) -> list[str]:
        return [*self.requested, *self.cluster_kinds]


class Eviction(msgspec.Struct, frozen=True, gc=False):
    """A victim's mark. It stays until the victim is admitted again."""

    by: str
    """Its preemptor, or a queue that is being drained."""
    reason: str
    begun: bool = False
    """A bridge is stopping it, and will not go back on that."""
    refusal: str = ""
    """Why it could not be evicted. It is then left alone ``until`` that time."""
    until: int = 0


class Allocation(msgspec.Struct, frozen=True, gc=False):
    """What one workload or gang holds, and what it waits for. It is stored as its "claim"."""

    held: Charges = {}
    reserved: Charges = {}
    """On clusters whose status does not show it yet."""
    wait: Wait | None = None
    arrival: int = 0
    """For a workload that names a share: its place in line, which preemption does not change."""
    eviction: Eviction | None = None
    reserved_at: dict[str, int] = {}
    """When each reservation was last added to. Only Lua knows, so an assumed one lacks it."""


NO_ALLOCATION = Allocation()
_NOTHING: Amounts = {}


class Ledger:
    def __init__(
        self, on_change: Callable[[str], None], on_allocation: Callable[[str], None]
    ) -> None:
        """They are told of each account whose usage changes, and each key whose allocation does."""
        self.allocations: dict[str, Allocation] = {}
        self.used: Charges = {}
        self.reserved: Charges = {}
        self.holders: dict[str, dict[str, None]] = {}
        self.admissions = Admissions()
        self.waiters = Waiters()
        self.preemptions: dict[str, Preemption] = {}
        self.nominated: Charges = {}
        """The room that is kept for all the preemptors."""
        self.refused: set[str] = set()
        """Those whose eviction was."""
        self.supposed: Charges | None = None
        self._kept: Charges = {}
        self._on_change, self._on_allocation = on_change, on_allocation

    def allocation(self, key: str) -> Allocation:
        return self.allocations.get(key, NO_ALLOCATION)

    def held(self, key: str) -> Charges:
        return self.allocation(key).held

    def usage(self, account: str) -> Amounts:
        """What is held, and what is kept for preemptors. Do not change it."""
        used = self.used.get(account, _NOTHING)
        if account in self.nominated or (self.supposed and account in self.supposed):
            add_amounts(used := dict(used), self.nominated.get(account, _NOTHING))
            add_amounts(used, (self.supposed or {}).get(account, _NOTHING))
        return used

    @contextmanager
    def supposing_freed(self, charges: Charges) -> Iterator[None]:
        """Meanwhile this much less counts as taken, and no room is kept for long waiters."""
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
        used, reserved = self.usage(account), self.reserved.get(account, _NOTHING)
        kept = self._kept.get(account, _NOTHING)
        return used.get(resource, 0) + reserved.get(resource, 0) + kept.get(resource, 0)

    @contextmanager
    def keeping(self, kept: Charges) -> Iterator[None]:
        """Meanwhile, exactly this room on clusters counts as taken besides what is allocated."""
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
            self._set_preemption(key, allocation.wait.preemption if allocation.wait else None)
        if old.eviction is not None or allocation.eviction is not None:
            is_refused = allocation.eviction and allocation.eviction.refusal
            (self.refused.add if is_refused else self.refused.discard)(key)
        self._on_allocation(key)

    def set_totals(self, account: str, used: Amounts, reserved: Amounts) -> None:
        """For a copy that has only some of the allocations: what all of them come to."""
        for totals, amounts in ((self.used, used), (self.reserved, reserved)):
            if amounts:
                totals[account] = amounts
            else:
                totals.pop(account, None)
        self._on_change(account)
        self.waiters.changed(account)

    def _set_preemption(self, key: str, new: Preemption | None) -> None:
        if (old := self.preemptions.get(key)) == new:
            return
        if new is None:
            del self.preemptions[key]
        else:
            self.preemptions[key] = new
        self._move(self.nominated, old.kept if old else {}, new.kept if new else {})

    def admit(self, account: str, admission: Admission) -> None:
        self.admissions.add(account, admission)
        self.waiters.nominees.clear()

    def forget_admissions(self, account: str, first: Admission, last: Admission) -> None:
        self.admissions.remove(account, first, last)
        self.waiters.changed(account)

    def _move(self, totals: Charges, before: Charges, after: Charges) -> None:
        if before:
            add_charges(totals, before, -1)
        add_charges(totals, after)
        for account in before | after:
            self._on_change(account)
        self.waiters.nominees.clear()
        for account in growth(before, after) if before else ():
            self.waiters.changed(account)
            self.waiters.changed(account.partition("/")[0])

    def _move_holder(self, key: str, before: Charges, after: Charges) -> None:
        holders = self.holders
        for account in before:
            del holders[account][key]
            if not holders[account]:
                del holders[account]
        for account in after:
            holders.setdefault(account, {})[key] = None

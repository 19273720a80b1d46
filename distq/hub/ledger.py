"""Who holds how much of each account, and who waits for it. Redis keeps the one that counts."""

from __future__ import annotations

from collections.abc import Mapping

import msgspec

from distq.model.quantity import Amounts, add_amounts

Charges = dict[str, Amounts]
"""Amounts by account. An account is named by its object's key."""


class Wait(msgspec.Struct, frozen=True):
    ask: Charges
    """What it needs beyond what it holds."""
    account: str
    """The account in whose line it stands, for want of ``resource``."""
    resource: str
    rank: str
    """Sorts the best waiter first."""
    since: int
    turn: bool = False
    """Room was freed for it, and is promised until its next commit."""


class Claim(msgspec.Struct, frozen=True):
    held: Charges = {}
    wait: Wait | None = None


NO_CLAIM = Claim()


class Ledger:
    def __init__(self) -> None:
        self.claims: dict[str, Claim] = {}
        self.used: Charges = {}
        self.promised: Charges = {}

    def claim(self, key: str) -> Claim:
        return self.claims.get(key, NO_CLAIM)

    def set(self, key: str, claim: Claim) -> None:
        self._count(self.claims.pop(key, NO_CLAIM), -1)
        if claim.held or claim.wait:
            self.claims[key] = claim
            self._count(claim, 1)

    def taken(self, account: str, key: str) -> Amounts:
        """What is used, or promised to others than ``key``."""
        taken = dict(self.used.get(account, {}))
        add_amounts(taken, self.promised.get(account, {}))
        if (wait := self.claim(key).wait) and wait.turn:
            add_amounts(taken, wait.ask.get(account, {}), -1)
        return taken

    def _count(self, claim: Claim, sign: int) -> None:
        _add_charges(self.used, claim.held, sign)
        if claim.wait and claim.wait.turn:
            _add_charges(self.promised, claim.wait.ask, sign)


def growth(charges: Charges, held: Charges) -> Charges:
    more: Charges = {}
    for account, amounts in charges.items():
        for resource, amount in amounts.items():
            if (extra := amount - held.get(account, {}).get(resource, 0)) > 0:
                more.setdefault(account, {})[resource] = extra
    return more


def _add_charges(total: Charges, charges: Mapping[str, Amounts], sign: int) -> None:
    for account, amounts in charges.items():
        add_amounts(total.setdefault(account, {}), amounts, sign)
        if not total[account]:
            del total[account]

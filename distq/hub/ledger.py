"""Who holds how much of each account, and who waits for it. Redis keeps the one that counts."""

from __future__ import annotations

from collections.abc import Callable

import msgspec

from distq.hub.lines import Lines, Place, Wait
from distq.model.quantity import Amounts, Charges, add_charges


class Claim(msgspec.Struct, frozen=True, gc=False):
    held: Charges = {}
    reserved: Charges = {}
    """On clusters whose status does not show it yet."""
    wait: Wait | None = None


NO_CLAIM = Claim()
_NOTHING: Amounts = {}


class Ledger:
    def __init__(self, on_change: Callable[[str], None]) -> None:
        self.claims: dict[str, Claim] = {}
        self.used: Charges = {}
        self.reserved: Charges = {}
        self.lines = Lines()
        self._on_change = on_change
        self._starving: dict[str, list[Place]] = {}
        self._starving_since = 0

    def claim(self, key: str) -> Claim:
        return self.claims.get(key, NO_CLAIM)

    def held(self, key: str) -> Charges:
        return self.claim(key).held

    def taken(self, account: str, resource: str) -> int:
        used, reserved = self.used.get(account, _NOTHING), self.reserved.get(account, _NOTHING)
        return used.get(resource, 0) + reserved.get(resource, 0)

    def set(self, key: str, claim: Claim) -> None:
        if (old := self.claim(key)) == claim:
            return
        if claim == NO_CLAIM:
            del self.claims[key]
        else:
            self.claims[key] = claim
        for totals, before, after in (
            (self.used, old.held, claim.held),
            (self.reserved, old.reserved, claim.reserved),
        ):
            if before != after:
                add_charges(totals, before, -1)
                add_charges(totals, after)
                for account in before | after:
                    self._on_change(account)
        for wait, change in ((old.wait, self.lines.remove), (claim.wait, self.lines.add)):
            if wait is not None:
                change(key, wait)
                if wait.since <= self._starving_since:
                    self._starving.clear()

    def starving(self, throttle: str, since: int) -> list[Place]:
        """The first of each group that has waited since then or longer, best first."""
        if since != self._starving_since:
            self._starving, self._starving_since = {}, since
        if throttle not in self._starving:
            firsts = (group[0] for group in self.lines.groups(throttle))
            waits = ((place, self.claims[place[1]].wait) for place in firsts)
            self._starving[throttle] = sorted(
                p for p, wait in waits if wait and wait.since <= since
            )
        return self._starving[throttle]

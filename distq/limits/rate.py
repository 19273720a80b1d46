"""The recent admissions that rates count. ``store/lua/lib/admissions.lua`` has the stored ones."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import KeysView

Admission = tuple[int, int]
"""Its time, and a number that tells it from others of that millisecond."""


class Admissions:
    def __init__(self) -> None:
        self._by_account: dict[str, list[Admission]] = {}

    @property
    def accounts(self) -> KeysView[str]:
        return self._by_account.keys()

    def add(self, account: str, admission: Admission) -> None:
        """A second time changes nothing, as a reload may meet one again in the log."""
        admissions = self._by_account.setdefault(account, [])
        at = bisect_left(admissions, admission)
        if admissions[at : at + 1] != [admission]:
            admissions.insert(at, admission)

    def remove(self, account: str, first: Admission, last: Admission) -> None:
        admissions = self._by_account.get(account, [])
        end = bisect_left(admissions, (last[0], last[1] + 1))
        del admissions[bisect_left(admissions, first) : end]
        if not admissions:
            self._by_account.pop(account, None)

    def count(self, account: str, after: int) -> int:
        admissions = self._by_account.get(account, ())
        return len(admissions) - bisect_left(admissions, (after + 1,))

    def latest(self, account: str, number: int) -> int:
        """The time of the latest one if ``number`` is 1, of the one before if 2, and so on."""
        return self._by_account[account][-number][0]

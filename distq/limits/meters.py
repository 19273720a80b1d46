"""What each account has spent of its rates lately. ``lua/lib/meters.lua`` has the layout."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, KeysView
from functools import cached_property
from itertools import accumulate, pairwise

from distq.model.quantity import Amounts, Charges, add_charges
from distq.model.rate import Rate

_TIME_WIDTH, _BUCKET_WIDTH = 11, 24


class Meter:
    """One resource's buckets, each with a time and an amount, oldest first."""

    def __init__(self, paced_until: float = 0, buckets: str = "") -> None:
        self.paced_until = paced_until
        each = [buckets[at : at + _BUCKET_WIDTH] for at in range(0, len(buckets), _BUCKET_WIDTH)]
        self._times = [int(bucket[:_TIME_WIDTH], 16) for bucket in each]
        self._sums = [0, *accumulate(int(bucket[_TIME_WIDTH:], 16) for bucket in each)]

    def buckets(self) -> Iterator[tuple[int, int]]:
        amounts = (later - earlier for earlier, later in pairwise(self._sums))
        return zip(self._times, amounts, strict=True)

    def spent_after(self, time: int) -> int:
        return self._sums[-1] - self._sums[bisect_right(self._times, time)]

    def first_after(self, time: int) -> int | None:
        return next(iter(self._times[bisect_right(self._times, time) :]), None)

    def latest_beyond(self, amount: float) -> int | None:
        """The time of the bucket that must expire for no more than ``amount`` to be left."""
        position = bisect_right(self._sums, self._sums[-1] - amount - 0.5)
        return self._times[position - 1] if position else None


class Record:
    """One account's meters. Most records are replaced before anybody reads them."""

    def __init__(self, text: str = "0") -> None:
        first, *self._lines = text.split("\n")
        self.closed_until = int(first)

    @cached_property
    def _meters(self) -> dict[tuple[str, int], Meter]:
        lines = (line.split(" ") for line in self._lines)
        return {(r, int(ms)): Meter(float(paced), buckets) for r, ms, _, paced, buckets in lines}

    def meter(self, rate: Rate) -> Meter:
        """After a change of interval, the longest meter of that resource stands in."""
        meters = self._meters
        like = max((key for key in meters if key[0] == rate.resource), default=rate[:2])
        return meters.get(rate[:2]) or meters.get(like) or _UNUSED


_UNUSED, _NO_RECORD = Meter(), Record()


class Meters:
    def __init__(self) -> None:
        self._records: dict[str, Record] = {}
        self.assumed: Charges = {}
        """What decisions that are not committed yet will spend."""
        self.closed: set[str] = set()
        """The accounts that are backing off, or were lately."""

    @property
    def accounts(self) -> KeysView[str]:
        return self._records.keys()

    def of(self, account: str) -> Record:
        return self._records.get(account, _NO_RECORD)

    def put(self, account: str, text: str) -> None:
        """An empty text removes the record."""
        if text:
            self._records[account] = Record(text)
        else:
            self._records.pop(account, None)
        (self.closed.add if self.of(account).closed_until else self.closed.discard)(account)

    def assume(self, account: str, amounts: Amounts, sign: int) -> None:
        add_charges(self.assumed, {account: amounts}, sign)

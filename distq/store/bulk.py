"""Simple decisions, which ``bulks.lua`` stores in bulk."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate

import msgspec

from distq.admission.plans import Plan
from distq.model.quantity import Charges, add_charges
from distq.queue.requests import Ending
from distq.redis.request import Blob
from distq.store.codec import encode_charges, pack_decision
from distq.store.requests import DecideInBulk

_NOW = b"\1"
"""Stands for Redis's time in an allocation. JSON never has this byte."""
_RAW_NOW = msgspec.Raw(_NOW)

_encode = msgspec.json.Encoder().encode
_decode_index = msgspec.json.Decoder(tuple[list[str], list[int]]).decode


class Bulk:
    def __init__(self, token: str, attempts: int, ending_if_waiting: Ending) -> None:
        self.token, self.attempts, self._ending_if_waiting = token, attempts, ending_if_waiting
        self.keys: list[str] = []
        self.destinations: dict[str, str] = {}
        self.relies_on: dict[str, str] = {}
        self._versions: list[str] = []
        self._priorities: list[int] = []
        self._blobs: list[bytes] = []
        self._used: Charges = {}
        self._reserved: Charges = {}
        self._reservers: dict[str, list[int]] = {}
        self._overcommits: dict[str, bool] = {}

    def add(self, plan: Plan, version: str, priority: int) -> None:
        self.keys.append(plan.key)
        self._versions.append(version)
        self._priorities.append(priority)
        outcome, allocation = plan.outcome, dict[str, object]()
        if plan.charges:
            allocation["held"] = encode_charges(plan.charges)
            add_charges(self._used, plan.charges)
        if outcome.reserve:
            allocation["reserved"] = encode_charges(outcome.reserve)
            allocation["reserved_at"] = dict.fromkeys(outcome.reserve, _RAW_NOW)
            add_charges(self._reserved, outcome.reserve)
            if outcome.overcommit:
                self._overcommits[plan.key] = True
            for cluster in outcome.reserve:
                self._reservers.setdefault(cluster, []).append(len(self.keys))
        self._blobs += pack_decision(plan.decision), _encode(allocation) if allocation else b""
        if outcome.destination is not None:
            self.destinations[plan.key] = outcome.destination

    def operation(self) -> DecideInBulk:
        return DecideInBulk(
            self.token,
            Blob(_encode((self.keys, list(map(len, self._blobs))))),
            Blob(b"".join(self._blobs)),
            self._versions,
            self._priorities,
            encode_charges(self._used) or None,
            encode_charges(self._reserved) or None,
            self._reservers or None,
            self._overcommits or None,
            self.relies_on or None,
            self.destinations or None,
            self._ending_if_waiting,
        )


def rows_in_bulk(index: bytes, rows: bytes, version: bytes, time: bytes) -> Iterator[bytes]:
    """The rows of a bulk, without their manifests, as ``decode_rows`` takes them."""
    keys, sizes = _decode_index(index)
    ends, start = accumulate(sizes), 0
    for key, middle, end in zip(keys, ends, ends, strict=True):
        allocation = rows[middle:end].replace(_NOW, time)
        yield from (key.encode(), version, b"", rows[start:middle], allocation)
        start = end

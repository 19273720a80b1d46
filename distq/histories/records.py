"""The records of ended tasks, and the search among them."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from distq.histories.requests import FindLatest, Search
from distq.model.quantity import Amounts
from distq.model.selector import Selector
from distq.model.throttle import PAUSE_PREFIX, ClusterThrottle
from distq.redis.keyspace import Keyspace
from distq.redis.request import KEYS_PER_CALL, chunks
from distq.store.codec import queue_of

log = logging.getLogger("distq")

_MOST_VALUES = 20
"""A requirement with more values than this is checked, but does not lead the search."""


class Record(msgspec.Struct, array_like=True, gc=False):
    """``tasks/lua/lib/history.lua`` writes it. Times are in ms, and amounts in thousandths."""

    key: str
    outcome: str
    at: int
    labels: dict[str, str] | None
    waited: int
    waited_for: str
    """An account, or else "Pause", "Pool", or the key of a LocalQueue or a gang."""
    ran: int | None
    """None if it never started."""
    requests: dict[str, str] | None
    cost: dict[str, float] | None
    runner: str
    prefix: str
    """That of the keys in which its runner may still have a record."""
    queue: str
    work: str = ""
    priority: int = 0
    lag: int = 0
    """The part of its wait in which it had its room already."""
    workers: int = 0
    crew: str = ""
    """If its workers served other queues too, the same name for all of those."""
    position: int = 1
    """That of its queue, in the order in which those workers look at theirs."""
    error: str = ""
    description: str = ""
    """Empty if its runner's own record describes it."""
    number: str = ""

    @property
    def amounts(self) -> Amounts:
        return {name: int(amount) for name, amount in (self.requests or {}).items()}

    @property
    def settled(self) -> Amounts:
        return {name: int(amount) for name, amount in (self.cost or {}).items()}

    @property
    def used(self) -> Amounts:
        """What it settled, and otherwise what it requested."""
        return {} if self.ran is None else self.amounts | self.settled

    @property
    def cause(self) -> str:
        """``waited_for``, as users see it."""
        account = self.waited_for
        if account.startswith(f"{ClusterThrottle.kind}/{PAUSE_PREFIX}"):
            return "Pause"
        return f"Workers/{queue_of(account)}" if account.startswith("Queue/") else account

    @property
    def due_at(self) -> int:
        return self.at - self.waited - (self.ran or 0)


class Filter(NamedTuple):
    selector: Selector = Selector()
    key: str = ""
    """A whole key, or only its last part."""
    failed: bool = False
    since: int = 0

    def matches(self, record: Record) -> bool:
        return (
            self.key in ("", record.key, record.key.rpartition("/")[2])
            and (record.outcome == "failed" or not self.failed)
            and self.selector.matches(record.labels or {})
        )

    def request(self, count: int, before: str | None) -> Search:
        selector = self.selector
        labels: list[tuple[str, Sequence[str]]] = [
            (r.key, sorted({*r.values}))
            for r in selector.match_expressions
            if r.operator == "In" and len(r.values) <= _MOST_VALUES
        ]
        labels += ((key, [value]) for key, value in selector.match_labels.items())
        return Search(count, before, self.key or None, self.failed, labels)

    @property
    def is_indexed(self) -> bool:
        """Whether the index alone gives the very records that match."""
        terms = len(self.request(0, None).labels)
        if "/" in self.key or self.since or terms < len(self.selector.label_keys()):
            return False
        return terms + bool(self.key) + self.failed <= 1


class Batch(NamedTuple):
    records: list[Record]
    """Those that match, of the ones that were looked at."""
    last: str | None
    """The number of the last one that was looked at, unless there are no more."""
    total: int
    """How many there are to look at, in all batches together."""


_decode = msgspec.json.Decoder(Record).decode


def read_batch(space: Keyspace, wanted: Filter, count: int, before: str | None = None) -> Batch:
    reply, texts = space.send(wanted.request(count, before))
    numbers, records = reply.get("numbers") or [], list[Record]()
    for number, text in zip(numbers, texts, strict=True):
        try:
            record = _decode(text)
        except (msgspec.DecodeError, UnicodeError) as error:
            log.warning("record %s of the history does not decode: %s", number, error)
            continue
        if record.at < wanted.since:
            return Batch(records, None, reply["total"])
        if wanted.matches(record):
            record.number = number
            records.append(record)
    return Batch(records, numbers[-1] if len(numbers) == count else None, reply["total"])


def search(space: Keyspace, wanted: Filter, expected: int = KEYS_PER_CALL) -> Iterator[Record]:
    """Yield the latest first. ``expected`` is how many the caller is likely to take."""
    batch = read_batch(space, wanted, max(min(expected, KEYS_PER_CALL), 1))
    yield from batch.records
    while batch.last:
        batch = read_batch(space, wanted, KEYS_PER_CALL, batch.last)
        yield from batch.records


def latest_among(space: Keyspace, keys: Iterable[str]) -> set[str]:
    """Return the numbers of these keys' latest records, unless they have been submitted again."""
    requests = map(FindLatest, chunks(list(set(keys)), 200))
    return {number for request in requests for number in space.send(request).data["numbers"]}

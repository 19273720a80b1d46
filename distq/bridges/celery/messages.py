"""A task's message as distq stores it, and the queue that it is bound for."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from kombu import Producer, Queue
from kombu.common import Broadcast
from kombu.utils import json

from distq.errors import InputError

OPTIONS = "distq"
"""The header that has a task's options, as JSON."""
MARK = "distq_mark"
"""The header of a message that distq has published."""


class Mark(NamedTuple):
    epoch: str
    """It changes if Redis loses its data."""
    uid: str
    key: str

    def __str__(self) -> str:
        return " ".join(self)

    @classmethod
    def parse(cls, header: str) -> Mark:
        return cls(*header.split(" "))


@dataclass(slots=True)
class Message:
    body: bytes
    """Serialized, but not compressed."""
    headers: dict[str, Any]
    options: dict[str, Any]
    """The rest of what ``Producer.publish`` takes."""
    expires_at: int | None = None

    def encode(self) -> bytes:
        try:
            head: str = json.dumps([self.headers, self.options, self.expires_at])
        except (TypeError, ValueError) as error:
            raise InputError(f"distq cannot store a header or an option: {error}") from None
        return b"\n".join((head.encode(), self.body))

    @classmethod
    def decode(cls, stored: bytes) -> Message:
        head, _, body = stored.partition(b"\n")
        return cls(body, *json.loads(head))

    def publish(self, producer: Producer, mark: Mark, **more: Any) -> None:
        # A message that has expired must still reach a worker, which records that.
        left = (self.expires_at or 0) / 1000 - time.time()
        options = self.options | {"expiration": left if left > 1 else None} | more
        producer.publish(self.body, headers=self.headers | {MARK: str(mark)}, **options)


def destination(queues: Iterable[Queue], exchange: str, routing_key: str) -> str | None:
    """The one queue among these that a message goes to. None if it may go to several, or none."""
    if not exchange:
        return routing_key
    bound = [
        (queue, binding.exchange.type)
        for queue in queues
        for binding in queue.bindings or [queue]
        if binding.exchange and binding.exchange.name == exchange and _takes(binding, routing_key)
    ]
    names = {queue.name for queue, _ in bound}
    is_sure = all(kind in ("direct", "topic") and not isinstance(q, Broadcast) for q, kind in bound)
    return names.pop() if is_sure and len(names) == 1 else None


def _takes(binding: Any, routing_key: str) -> bool:
    if binding.exchange.type != "topic":
        return bool(binding.exchange.type != "direct" or binding.routing_key == routing_key)
    wild = {"*": r"\.[^.]*", "#": r"(\.[^.]*)*"}
    words = (wild.get(word) or re.escape(f".{word}") for word in binding.routing_key.split("."))
    return re.fullmatch("".join(words), f".{routing_key}") is not None

"""A serializer for RQ that, unlike pickle, runs no code when it reads."""

from __future__ import annotations

from typing import Any

import msgpack


class MsgpackSerializer:
    """Give it to ``submit``, and to the workers as ``rq worker -S distq.MsgpackSerializer``.

    Tuples come back as lists, and a datetime needs a time zone.
    """

    @staticmethod
    def dumps(value: Any) -> bytes:
        """RQ calls this to store a job or a result."""
        return bytes(msgpack.packb(value, datetime=True))

    @staticmethod
    def loads(data: bytes) -> Any:
        """RQ calls this to read one."""
        return msgpack.unpackb(data, strict_map_key=False, timestamp=3)

"""What the writers share with the client. Unlike it, they work without the extra."""

from __future__ import annotations

from typing import Any, Protocol

from distq.errors import DistqError

Object = dict[str, Any]
Body = Object | list[Object] | None
"""A list is a JSON patch."""


class ApiError(DistqError):
    def __init__(self, status: int, message: str, reason: str = "") -> None:
        super().__init__(f"the API server: {f'{status} ' if status else ''}{message}")
        self.status = status
        """0 if there was no answer."""
        self.message, self.reason = message, reason

    @property
    def is_refusal(self) -> bool:
        """The same request would be refused again."""
        return self.status in (400, 403, 422)

    @property
    def is_stale(self) -> bool:
        """The request rested on a version of the object that is no longer the latest."""
        return self.status in (404, 409, 410)


class Server(Protocol):
    def request(self, method: str, path: str, body: Body = None, **query: Any) -> Object: ...

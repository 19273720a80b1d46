"""What all answers share. The command line, the metrics and the web API show the same ones."""

from __future__ import annotations

import base64
import threading
import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Annotated, Generic, TypeVar, cast

import msgspec

from distq.errors import InputError

T = TypeVar("T")

PAGE_SIZE, LARGEST_PAGE = 50, 1000

_NEGLIGIBLE = 0.01
_REST = 40  # So that an answer that is asked for all the time takes a fortieth of a core.


class Answer(msgspec.Struct, rename="camel", kw_only=True):
    """An answer's fields are public as JSON: add to them, but never rename one."""


class Page(Answer, Generic[T], kw_only=True):
    items: list[T]
    total: int
    """On all pages together."""
    next: str | None = msgspec.field(name="continue")


class Paging(Answer, kw_only=True):
    limit: Annotated[
        int, msgspec.Meta(ge=1, le=LARGEST_PAGE, description="The most items on the page.")
    ] = PAGE_SIZE
    after: Annotated[str, msgspec.Meta(description="The token that the page before gave.")] = (
        msgspec.field(default="", name="continue")
    )

    @property
    def position(self) -> str:
        try:
            return base64.b64decode(self.after + "==", "-_", validate=False).decode()
        except ValueError:
            raise _bad_token() from None

    def page_of(self, items: Sequence[T]) -> Page[T]:
        """For items whose order may change from one page to the next."""
        position = self.position or "0"
        if not (position.isascii() and position.isdecimal() and len(position) < 10):
            raise _bad_token()
        start, end = int(position), int(position) + self.limit
        more = token_for(str(end)) if end < len(items) else None
        return Page(items=list(items[start:end]), total=len(items), next=more)

    def key_before(self) -> str:
        """For items in the order of their keys."""
        if self.after and "/" not in self.position:
            raise _bad_token()
        return self.position


def token_for(position: str) -> str:
    return base64.urlsafe_b64encode(position.encode()).decode().rstrip("=")


def _bad_token() -> InputError:
    return InputError("continue must be the token that the page before gave")


class Reused(Generic[T]):
    """For an answer that takes a look at everything. The longer that took, the longer it stands."""

    def __init__(self, work_out: Callable[[], T]) -> None:
        self._work_out = work_out
        self._known: tuple[float, T] | None = None

    def __call__(self) -> T:
        known, began = self._known, time.monotonic()
        if known is None or known[0] <= began:
            answer = self._work_out()
            took = time.monotonic() - began
            known = self._known = began + (_REST * took if took > _NEGLIGIBLE else 0), answer
        return known[1]


class ReusedByName(Generic[T]):
    """Likewise for many answers, of which the last hundred are kept."""

    def __init__(self) -> None:
        self._reused = lru_cache(100)(lambda name: Reused(lambda: self._asked.work_out()))
        self._asked = threading.local()

    def of(self, name: str, work_out: Callable[[], T]) -> T:
        self._asked.work_out = work_out
        return cast(T, self._reused(name)())

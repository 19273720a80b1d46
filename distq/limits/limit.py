"""The one meaning of "does it fit?". Each type of limit is a subclass, in a file of its own."""

from __future__ import annotations

from abc import ABC, abstractmethod

from distq.model.quantity import Amounts


class Limit(ABC):
    """One account's room, as far as a snapshot can tell. The commit has the last word."""

    __slots__ = ()

    @abstractmethod
    def room(self, resource: str) -> float:
        """How much more fits now: infinite with no limit, and negative if over the limit."""

    @abstractmethod
    def room_when_empty(self, resource: str) -> float:
        """How much would fit if nothing were held."""

    @property
    def frees_at(self) -> int | None:
        """When time alone next frees some room, if it ever does."""
        return None

    def waits_for_time(self, resource: str) -> bool:
        """Whether it is time that frees the resource, and not the end of other work."""
        return False

    def short(self, request: Amounts) -> list[str]:
        """The resources with too little room. A request fits if there are none."""
        short = []
        for resource, amount in request.items():
            if amount > self.room(resource):
                short.append(resource)
        return short

    def lacking(self, request: Amounts) -> Amounts:
        """How much has to be freed for the request to fit."""
        return {name: int(request[name] - self.room(name)) for name in self.short(request)}

    def too_large(self, request: Amounts, held: Amounts | None = None) -> list[str]:
        """The resources that would not fit even beside nothing but the requester's ``held``."""
        own = held or {}
        return [r for r, n in request.items() if n + own.get(r, 0) > self.room_when_empty(r)]

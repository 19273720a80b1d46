"""Taints and tolerations, which the three cluster APIs spell alike."""

from __future__ import annotations

from distq.model.resource import Facet, Shape
from distq.model.times import Time

TAINT = "taint"


class Taint(Shape, frozen=True):
    key: str
    effect: str
    value: str = ""
    time_added: Time | None = None

    @property
    def facet(self) -> Facet:
        # Without its time, so that the clusters which share a taint are judged together.
        return TAINT, Taint(self.key, self.effect, self.value)


class Toleration(Shape, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def matches(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        return self.operator == "Exists" or (
            self.operator in ("", "Equal") and self.value == taint.value
        )

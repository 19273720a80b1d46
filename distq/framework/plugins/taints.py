"""Taints, judged once for all the clusters that share them."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

from distq.framework.table import Bits, Table
from distq.model.taint import TAINT, Toleration


def untolerated(
    table: Table[Any], tolerations: Iterable[Toleration], effects: Collection[str] | None = None
) -> Bits:
    """The clusters with a taint (of these effects, if given) that no toleration matches."""
    bits = 0
    for taint, tainted in table.values(TAINT).items():
        if effects is not None and taint.effect not in effects:
            continue
        if not any(toleration.matches(taint) for toleration in tolerations):
            bits |= tainted
    return bits

"""Which clusters an expression matches. Each pair is evaluated once, until the cluster changes."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from distq.framework.table import Bits, Table
from distq.model.decision import Misconfigured
from distq.profiles.ocm.api import AddOnPlacementScore, ManagedCluster
from distq.profiles.ocm.cel.document import document

if TYPE_CHECKING:
    from distq.profiles.ocm.cel.evaluator import Evaluator

ScoresOf = Callable[[str, str], AddOnPlacementScore | None]
"""By a cluster's name and the object's."""

_UNKNOWN, _NO, _YES = range(3)


class CelUnavailable(Misconfigured):
    """The placement may be fine, so its decision must not be withdrawn."""


class CelSelectors:
    def __init__(self, table: Table[ManagedCluster], scores: ScoresOf) -> None:
        self._table, self._scores = table, scores

    def matching(self, expression: str, among: Bits) -> Bits:
        program, table = self._evaluator.compile(expression), self._table
        answers = table.column(("cel", expression), lambda _: _UNKNOWN, np.int8)
        for row in table.rows(among & table.bits(answers == _UNKNOWN)).tolist():
            answers[row] = _YES if self._evaluator.holds(program, document(table.at(row))) else _NO
        return among & table.bits(answers == _YES)

    def scores_changed(self, cluster: str) -> None:
        self._table.refresh_family("cel", cluster)

    @cached_property
    def _evaluator(self) -> Evaluator:
        try:
            from distq.profiles.ocm.cel.evaluator import Evaluator
        except ImportError:
            message = "CEL selectors need the extra `cel`: install distq[cel]"
            raise CelUnavailable(message, "CELNotInstalled") from None
        return Evaluator(self._scores)

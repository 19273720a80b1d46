"""Which clusters an expression matches. Each pair is evaluated once, until the cluster changes."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from distq.framework.table import Bits, Table
from distq.heartbeat import beat
from distq.model.decision import Misconfigured
from distq.profiles.ocm.api import AddOnPlacementScore, ManagedCluster
from distq.profiles.ocm.cel.document import document

if TYPE_CHECKING:
    from distq.profiles.ocm.cel.evaluator import Evaluator

log = logging.getLogger("distq")

ScoresOf = Callable[[str, str], AddOnPlacementScore | None]
"""By a cluster's name and the object's."""

_UNKNOWN, _NO, _YES = range(3)
_MOST_FOR_ALL = 100_000_000


class CelUnavailable(Misconfigured):
    """The placement may be fine, so its decision must not be withdrawn."""


class CelSelectors:
    def __init__(self, table: Table[ManagedCluster], scores: ScoresOf) -> None:
        self._table, self._scores = table, scores

    def matching(self, expression: str, among: Bits, one_of: int = 1) -> Bits:
        """A cluster on which it could cost too much does not match, as upstream.

        ``one_of`` is how many expressions its placement has, which share one limit.
        """
        evaluator, table = self._evaluator, self._table
        program, rows = evaluator.compile(expression), table.rows(among)
        costs = table.column(("cel", "cost", expression), lambda _: _UNKNOWN, np.float64)
        left = (limit := _MOST_FOR_ALL // one_of) - costs[rows].sum()
        for row in rows[costs[rows] == _UNKNOWN].tolist() if left >= 0 else ():
            costs[row] = 1 + evaluator.cost(program, document(table.at(row)))
            if (left := left - costs[row]) < 0:
                break
            beat()
        if left < 0:
            raise _too_costly(expression, f"{limit:,} for all its clusters")
        if len(rows) and costs[rows].min() > evaluator.limit:
            raise _too_costly(expression, f"{evaluator.limit:,} for a cluster")
        answers = table.column(("cel", expression), lambda _: _UNKNOWN, np.int8)
        for row in rows[answers[rows] == _UNKNOWN].tolist():
            cluster, answers[row] = table.at(row), _NO
            if costs[row] > evaluator.limit:
                log.warning(
                    "%s is left out: the CEL expression %.200r could cost too much there",
                    cluster.key,
                    expression,
                )
            elif evaluator.holds(program, document(cluster)):
                answers[row] = _YES
            beat()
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


def _too_costly(expression: str, limit: str) -> Misconfigured:
    return Misconfigured(f"the CEL expression {expression!r:.200} could cost more than {limit}")

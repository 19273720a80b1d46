"""KubeFleet's topology spread, which is not Kubernetes' formula."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from distq.framework.cycle import Scores
from distq.framework.table import Bits, Rows, Table
from distq.model.resource import LABEL
from distq.profiles.fleet.api import MemberCluster, SpreadConstraint

_VIOLATION_SCORE = -1000


class Spread:
    """One constraint, and how many picks each of its domains has."""

    def __init__(
        self, table: Table[MemberCluster], constraint: SpreadConstraint, picked: Bits
    ) -> None:
        self._constraint = constraint
        domains = table.values((LABEL, constraint.topology_key)).values()
        self._counts = np.array([(members & picked).bit_count() for members in domains], np.int64)
        self._domain_of = np.full(len(table.names), -1)  # -1 for a cluster without the label
        for index, members in enumerate(domains):
            self._domain_of[table.mask(members)] = index

    def count(self, row: int) -> None:
        if self._domain_of[row] >= 0:
            self._counts[self._domain_of[row]] += 1

    def judge(self, rows: Rows) -> tuple[Scores, NDArray[np.bool_]]:
        """The score of picking each row next, and whether it may be picked."""
        counts = self._counts
        most, least = counts.max(initial=0), counts.min(initial=2**62)
        change = (counts == most).astype(np.int64)
        if least < most and (counts == least).sum() == 1:
            change[counts == least] = -1
        violates = most - least + change > self._constraint.max_skew
        allowed = ~violates | (self._constraint.when_unsatisfiable == "ScheduleAnyway")
        scores = np.where(violates, _VIOLATION_SCORE, -change)
        domains = self._domain_of[rows]
        return np.append(scores, 0)[domains], np.append(allowed, True)[domains]


def judge_all(spreads: Iterable[Spread], rows: Rows) -> tuple[Scores, NDArray[np.bool_]]:
    totals, allowed = np.zeros(len(rows), np.int64), np.ones(len(rows), np.bool_)
    for spread in spreads:
        scores, passes = spread.judge(rows)
        totals += scores
        allowed &= passes
    return totals, allowed

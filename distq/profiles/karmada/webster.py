"""Webster's method of sharing out seats."""

from __future__ import annotations

import heapq

import numpy as np
from numpy.typing import NDArray


def share(
    seats: int, weights: NDArray[np.int64], tie_break: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Each seat goes to the greatest weight / (2 * given + 1). Ties go to the party with fewer
    seats, then to the lower ``tie_break``.
    """
    result = np.zeros(len(weights), np.int64)
    # A party's first seat comes after those of all who weigh more, so most are out at once.
    parties = np.lexsort((tie_break, -weights))[: min(seats, np.count_nonzero(weights))]
    votes: list[int] = weights[parties].tolist()
    # Everybody is sure of the rounded-down share of slightly fewer seats.
    sure, total = max(seats - len(votes), 0), sum(votes)
    given = [vote * sure // total for vote in votes]
    heap = [
        (-vote / (2 * count + 1), count, tie, party)
        for party, (vote, count, tie) in enumerate(
            zip(votes, given, tie_break[parties].tolist(), strict=True)
        )
    ]
    heapq.heapify(heap)
    for _ in range(seats - sum(given) if heap else 0):
        _, count, tie, party = heap[0]
        given[party] = count = count + 1
        heapq.heapreplace(heap, (-votes[party] / (2 * count + 1), count, tie, party))
    result[parties] = given
    return result

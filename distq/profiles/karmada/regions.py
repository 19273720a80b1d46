"""Which regions a binding spreads over.

Upstream lists the regions from small to large, and tries every subset that has enough regions and
clusters only once its last one is added. The heaviest wins, then the largest, then the first.
That is a knapsack problem, so a table gives the same answer without trying them.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from distq.framework.table import Rows
from distq.model.decision import Misconfigured

_MOST_CELLS = 20_000_000


class Region(NamedTuple):
    name: str
    weight: int
    members: Rows
    """Positions among the offers, best first."""


def best_regions(regions: list[Region], fewest: int, most: int, clusters: int) -> list[Region]:
    """Heaviest first. It is empty if no ``most`` of them have so many ``clusters``."""
    regions = sorted(regions, key=_listing)
    most = min(most, len(regions), max(fewest, clusters))
    if most < fewest or _size(regions[len(regions) - most :]) < clusters:
        return []

    def is_tried(subset: list[Region]) -> bool:
        def is_enough(some: list[Region]) -> bool:
            return len(some) >= fewest and _size(some) >= clusters

        return is_enough(subset) and not is_enough(sorted(subset, key=_listing)[:-1])

    best = _heaviest(regions, fewest, most, clusters) if len(regions) > fewest else regions
    best.sort(key=lambda region: (-region.weight, region.name))
    # Fewer regions are better, if they are the best of the same ones.
    fewer = [best[:count] for count in range(max(fewest, 1), len(best))]
    for subset in sorted(filter(is_tried, fewer), key=_worth, reverse=True):
        best = min(best, subset, key=len)
    return best


def _heaviest(regions: list[Region], fewest: int, most: int, clusters: int) -> list[Region]:
    clusters *= clusters > fewest  # Otherwise it holds by itself.
    if len(regions) * (most + 1) * (clusters + 1) > _MOST_CELLS:
        raise Misconfigured(
            f"choosing up to {most} of {len(regions)} regions with {clusters} clusters takes over"
            f" {_MOST_CELLS:,} steps: narrow them"
        )
    scale = _size(regions) + 1
    values = [region.weight * scale + len(region.members) for region in regions]
    impossible = -2 * sum(map(abs, values)) - 1
    # The most that the regions still to come can add, by how many regions and clusters it has.
    gain = np.full((most + 1, clusters + 1), impossible, object if impossible < -(2**61) else int)
    gain[fewest:, clusters] = 0
    takes, counts = [], np.arange(clusters + 1)
    for region, value in zip(reversed(regions), reversed(values), strict=True):
        with_it = gain[1:, np.minimum(counts + len(region.members), clusters)] + value
        take = with_it >= gain[:-1]
        take[fewest:, clusters] = False
        gain[:-1][take] = with_it[take]
        takes.append(take)
    chosen, size = list[Region](), 0
    for region, take in zip(regions, reversed(takes), strict=True):
        if len(chosen) < most and take[len(chosen), min(size, clusters)]:
            chosen.append(region)
            size += len(region.members)
    return chosen


def _listing(region: Region) -> tuple[int, int, str]:
    return len(region.members), -region.weight, region.name


def _worth(regions: list[Region]) -> tuple[int, int]:
    return sum(region.weight for region in regions), _size(regions)


def _size(regions: list[Region]) -> int:
    return sum(len(region.members) for region in regions)

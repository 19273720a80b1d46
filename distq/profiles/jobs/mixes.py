"""Pools that are each fine, but are likely to surprise together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from distq.profiles.jobs.api import Pool


def unlimited_beside_listed(pools: Sequence[Pool]) -> Iterator[str]:
    """Every machine has some CPU and memory, but not every one has a GPU."""
    special = {r for p in pools for r, n in p.limits.items() if n and ("/" in r or "gpu" in r)}
    for pool in sorted(pools, key=lambda pool: pool.name) if special else ():
        if unlimited := sorted(name for name in special if pool.size(name) is None):
            yield (
                f"{pool.key} has no capacity, so it takes jobs that ask for any amount of "
                f"{' or '.join(unlimited)}. If it has none, give it without={unlimited}"
            )

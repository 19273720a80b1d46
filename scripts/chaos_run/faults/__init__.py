"""The faults. Each is a method, and a class's ``weights`` says how often each of its own comes."""

from __future__ import annotations

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from chaos_run.processes import Processes


@dataclass
class Faults(ABC):
    chance: random.Random
    processes: Processes

    @abstractmethod
    def weights(self) -> dict[str, int]:
        """By the name of each fault's method."""


def in_order(
    groups: Sequence[Faults], total: int, chance: random.Random, only: Sequence[str] = ()
) -> Iterator[Callable[[], None]]:
    """Every kind comes at least once, if there is room for that. A weight of 0 means just once."""
    weights = {getattr(g, name): weight for g in groups for name, weight in g.weights().items()}
    if only:
        if unknown := set(only) - {fault.__name__ for fault in weights}:
            raise ValueError(f"this scenario has no such fault: {', '.join(sorted(unknown))}")
        weights = {fault: 1 for fault in weights if fault.__name__ in only}
    each = chance.sample(list(weights), min(total, len(weights)))
    faults = each + chance.choices(list(weights), list(weights.values()), k=total - len(each))
    chance.shuffle(faults)
    return iter(faults)

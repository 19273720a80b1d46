"""Label selectors, evaluated on every cluster at once."""

from __future__ import annotations

from typing import Any

from distq.framework.table import Bits, Table
from distq.model.decision import Misconfigured
from distq.model.resource import LABEL
from distq.model.selector import Selector, requirement_problem


def matching(table: Table[Any], selector: Selector, family: str = LABEL) -> Bits:
    """The clusters whose labels (or another family of facets, such as claims) match."""
    bits = table.all
    for key, value in selector.match_labels.items():
        bits &= table.remembered((family, key, "In", (value,)), _meeting)
    for term in selector.match_expressions:
        bits &= table.remembered((family, term.key, term.operator, term.values), _meeting)
    return bits


def _meeting(table: Table[Any], requirement: tuple[str, str, str, tuple[str, ...]]) -> Bits:
    family, key, operator, values = requirement
    if problem := requirement_problem(key, operator, values):
        raise Misconfigured(problem)
    found = table.where((family, key), *values) if values else table.having((family, key))
    return found if operator in ("In", "Exists") else table.all & ~found

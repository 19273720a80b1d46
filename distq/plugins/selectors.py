"""Label selectors, evaluated on every cluster at once."""

from __future__ import annotations

from typing import Any

from distq.model.decision import Misconfigured
from distq.model.resource import LABEL
from distq.model.selector import Selector
from distq.scheduler.table import Bits, Table


def matching(table: Table[Any], selector: Selector, family: str = LABEL) -> Bits:
    """The clusters whose labels (or another family of facets, such as claims) match."""
    if problem := selector.problem():
        raise Misconfigured(problem)
    bits = table.all
    for key, value in selector.match_labels.items():
        bits &= table.where((family, key), value)
    for requirement in selector.match_expressions:
        facet = family, requirement.key
        found = (
            table.where(facet, *requirement.values) if requirement.values else table.having(facet)
        )
        bits &= found if requirement.operator in ("In", "Exists") else ~found
    return bits

"""Cluster properties, for selecting and for sorting."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distq.framework.table import Bits, Table
from distq.model.decision import Misconfigured
from distq.model.quantity import Quantity, parse_quantity
from distq.profiles.fleet.api import MemberCluster, PropertyRequirement, PropertySorter

_RESOURCE_PREFIX = "resources.kubernetes-fleet.io/"
_USAGE_FIELDS = {"total": "capacity", "allocatable": "allocatable", "available": "available"}
_OPERATORS: dict[str, Callable[[Any, int], Any]] = {
    name: getattr(operator, name.lower()) for name in ("Gt", "Ge", "Lt", "Le", "Eq", "Ne")
}
_MISSING, _UNREADABLE = -np.inf, np.inf


def satisfying(table: Table[MemberCluster], requirement: PropertyRequirement, among: Bits) -> Bits:
    name = requirement.name
    if requirement.operator not in _OPERATORS or len(requirement.values) != 1:
        raise Misconfigured(f"{name} needs one value and one of {', '.join(_OPERATORS)}")
    try:
        wanted = parse_quantity(requirement.values[0])
    except ValueError as error:
        raise Misconfigured(f"{name}: {error}") from None
    present = table.bits(np.isfinite(_approximate(table, name, among)))

    def exact(cluster: MemberCluster) -> int:
        value = _read(cluster, name)
        return value.nanos if isinstance(value, Quantity) else 0

    values = table.column(("exact", name), exact, object)
    return among & present & table.bits(_OPERATORS[requirement.operator](values, wanted.nanos))


def normalized(table: Table[MemberCluster], sorter: PropertySorter) -> NDArray[np.float64]:
    """From 0 for the worst to 1 for the best of all members, whether feasible or not."""
    if sorter.sort_order not in ("Ascending", "Descending"):
        raise Misconfigured(
            f"{sorter.sort_order!r} is not a sortOrder: use Ascending or Descending"
        )
    values = _approximate(table, sorter.name, table.all)
    present = np.isfinite(values) & table.mask(table.all)
    result = np.zeros(len(values))
    if present.any() and (least := values[present].min()) < (most := values[present].max()):
        fraction = (values[present] - least) / (most - least)
        result[present] = fraction if sorter.sort_order == "Descending" else 1 - fraction
    return result


def _approximate(table: Table[MemberCluster], name: str, among: Bits) -> NDArray[np.float64]:
    def approximate(cluster: MemberCluster) -> float:
        value = _read(cluster, name)
        return value.approximate if isinstance(value, Quantity) else value

    if name.startswith(_RESOURCE_PREFIX) and _usage_of(name)[0] not in _USAGE_FIELDS:
        raise Misconfigured(f"{name} must name a total, allocatable or available resource")
    values = table.column(("approximate", name), approximate, np.float64)
    if unreadable := table.bits(values == _UNREADABLE) & among:
        first = min(table.names_at(table.rows(unreadable)))
        raise Misconfigured(f"the property {name} of {first} is not a quantity")
    return values


def _usage_of(name: str) -> tuple[str, str]:
    kind, _, resource = name.removeprefix(_RESOURCE_PREFIX).partition("-")
    return kind, resource


def _read(cluster: MemberCluster, name: str) -> Quantity | float:
    if name.startswith(_RESOURCE_PREFIX):
        kind, resource = _usage_of(name)
        usage: dict[str, Quantity] = getattr(cluster.status.resource_usage, _USAGE_FIELDS[kind])
        return usage.get(resource, _MISSING)
    if name not in cluster.status.properties:
        return _MISSING
    try:
        return parse_quantity(cluster.status.properties[name].value)
    except ValueError:
        return _UNREADABLE

"""Decision groups: the chosen clusters, cut into the waves of a rollout."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

from distq.framework.table import Table
from distq.model.decision import Misconfigured
from distq.profiles.ocm.api import GroupStrategy, ManagedCluster
from distq.profiles.ocm.filters import selected

Group = dict[str, Any]

_ONE_GROUP = GroupStrategy()
_SIZE = re.compile(r"([0-9]{1,9})(%?)")


def make_groups(
    table: Table[ManagedCluster], strategy: GroupStrategy, chosen: Sequence[str]
) -> tuple[list[Group], str | None]:
    """The groups in order, and what is wrong with the strategy. Groups before a fault stand."""
    if strategy == _ONE_GROUP:
        return [{"name": "", "clusters": list(chosen)}], None
    groups: list[Group] = []
    rest = list(chosen)

    def add(name: str, members: list[str]) -> None:
        for start in range(0, len(members), size):
            groups.append({"name": name, "clusters": members[start : start + size]})

    try:
        size = _size(strategy.clusters_per_decision_group, len(chosen))
        for group in strategy.decision_groups:
            matches = table.mask(selected(table, group.group_cluster_selector))
            add(group.group_name, [name for name in rest if matches[table.row_of[name]]])
            rest = [name for name in rest if not matches[table.row_of[name]]]
    except Misconfigured as error:
        return groups, f"decisionStrategy: {error}"
    add("", rest)
    return groups or [{"name": "", "clusters": []}], None


def _size(setting: int | str, total: int) -> int:
    if isinstance(setting, str):
        match = _SIZE.fullmatch(setting or "100%")
        if match is None:
            raise Misconfigured(f"{setting!r} is neither a number of clusters nor a percentage")
        setting = math.ceil(int(match[1]) / 100 * total) if match[2] else int(match[1])
    return setting if setting > 0 else max(total, 1)

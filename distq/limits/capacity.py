"""The limit of one cluster or pool. ``framework/capacity.py`` keeps these figures by column."""

from __future__ import annotations

from collections.abc import Callable
from math import inf

from distq.limits.limit import Limit
from distq.model.resource import Cluster


class CapacityLimit(Limit):
    __slots__ = ("_account", "_cluster", "_taken")

    def __init__(self, account: str, cluster: Cluster, taken: Callable[[str, str], int]) -> None:
        self._account, self._cluster, self._taken = account, cluster, taken

    def room(self, resource: str) -> float:
        """The commit does not limit an unlisted resource, even where the cluster has none."""
        limit = self._cluster.limits.get(resource)
        return inf if limit is None else limit - self._taken(self._account, resource)

    def room_when_empty(self, resource: str) -> float:
        size = self._cluster.size(resource)
        return inf if size is None else size

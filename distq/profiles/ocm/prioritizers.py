"""OCM's prioritizers. The arithmetic is upstream's, in doubles and in its order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from distq.framework.cycle import MAX_SCORE, Prioritizer, Scores
from distq.framework.extensions import user_prioritizers
from distq.framework.table import Bits, Rows, Table
from distq.model.decision import Misconfigured
from distq.profiles.ocm.api import AddOnPlacementScore, ManagedCluster, Placement, PrioritizerPolicy
from distq.profiles.ocm.filters import OcmCycle

_NEVER = 2**62


def steady(cycle: OcmCycle, rows: Rows) -> Scores:
    """Favour the clusters already chosen, so that a small change in score moves nothing."""
    if not cycle.previous.clusters:
        return np.zeros(len(rows), np.int64)
    row_of, scores = cycle.table.row_of, np.zeros(len(cycle.table.names), np.int8)
    scores[[row_of[name] for name in cycle.previous.clusters if name in row_of]] = MAX_SCORE
    return scores.take(rows).astype(np.int64)


class Balance:
    """Favour the clusters that other placements use least."""

    def __init__(self, table: Table[ManagedCluster]) -> None:
        self._table = table
        self._chosen: dict[str, Sequence[str]] = {}
        # By name, because a cluster that is gone still counts towards the busiest.
        self._uses: dict[str, int] = {}
        self._clusters_with = [0]
        """How many have each number of uses, up to the busiest. The first means nothing."""

    def track(self, key: str, clusters: Sequence[str]) -> None:
        before = self._chosen.pop(key, ())
        if clusters:
            self._chosen[key] = clusters
        if before != clusters:
            if before:
                self._count(before, -1)
            self._count(clusters, 1)

    def score(self, cycle: OcmCycle, rows: Rows) -> Scores:
        if not (own := self._chosen.get(cycle.workload.key)):
            return self._scores().take(self._column().take(rows))
        self._count(own, -1)
        scores = self._scores().take(self._column().take(rows))
        self._count(own, 1)
        return scores

    def _scores(self) -> Scores:
        """For each number of uses."""
        return _balance_scores(max(len(self._clusters_with) - 1, 1))

    def _column(self) -> NDArray[np.intp]:
        return self._table.column("uses", self._uses_of, np.intp)

    def _uses_of(self, cluster: ManagedCluster) -> int:
        return self._uses.get(cluster.name, 0)

    def _count(self, names: Sequence[str], step: int) -> None:
        uses, clusters_with = self._uses, self._clusters_with
        column, row_of = self._column(), self._table.row_of
        for name in names:
            before = uses.get(name, 0)
            uses[name] = after = before + step
            if after == len(clusters_with):
                clusters_with.append(0)
            clusters_with[before] -= 1
            clusters_with[after] += 1
            if not after:
                del uses[name]
            if name in row_of:
                column[row_of[name]] = after
        while len(clusters_with) > 1 and not clusters_with[-1]:
            clusters_with.pop()


@lru_cache(maxsize=4)
def _balance_scores(busiest: int) -> Scores:
    halves: Scores = (MAX_SCORE * (0.5 - np.arange(busiest + 1) / busiest)).astype(np.int64)
    return 2 * halves


def _allocatable(resource: str, cycle: OcmCycle) -> NDArray[np.float64]:
    def read(cluster: ManagedCluster) -> float:
        quantity = cluster.status.allocatable.get(resource)
        known = quantity is not None and resource in cluster.status.capacity
        return quantity.approximate if quantity and known else np.nan

    return cycle.table.column(("allocatable", resource), read, np.float64)


def _most_allocatable(name: str, resource: str) -> Prioritizer:
    def score(cycle: OcmCycle, rows: Rows) -> Scores:
        amounts = _allocatable(resource, cycle).take(rows)
        least, most = amounts.item(amounts.argmin()), amounts.item(amounts.argmax())
        if some_lack := math.isnan(least):  # To argmin, nothing is less than NaN.
            least, most = np.fmin.reduce(amounts), np.fmax.reduce(amounts)
        if not least < most:
            return np.where(np.isnan(amounts), 0, MAX_SCORE).astype(np.int64)
        amounts -= least
        amounts /= most - least
        amounts -= 0.5
        amounts *= 2 * MAX_SCORE  # Doubling is exact, so this is as if in two steps.
        if some_lack:
            amounts[np.isnan(amounts)] = 0
        return amounts.astype(np.int64)

    def covers(cycle: OcmCycle) -> Bits:
        return cycle.table.bits(~np.isnan(_allocatable(resource, cycle)))

    return Prioritizer(name, score, covers=covers)


class AddOnScores:
    """Scores that an agent publishes in its cluster's namespace."""

    def __init__(self, table: Table[ManagedCluster]) -> None:
        self._table = table
        self._objects: dict[tuple[str, str], AddOnPlacementScore] = {}

    def put(self, scores: AddOnPlacementScore, exists: bool) -> None:
        old = self._objects.pop((scores.namespace, scores.name), scores)
        if exists:
            self._objects[scores.namespace, scores.name] = scores
        self._table.refresh(("valid until", scores.name), scores.namespace)
        for score in old.status.scores + scores.status.scores:
            self._table.refresh(("score", scores.name, score.name), scores.namespace)

    def get(self, cluster: str, name: str) -> AddOnPlacementScore | None:
        return self._objects.get((cluster, name))

    def score(self, resource: str, name: str, cycle: OcmCycle, rows: Rows) -> Scores:
        def value(cluster: ManagedCluster) -> int:
            found = self._objects.get((cluster.name, resource))
            scores = found.status.scores if found else ()
            return {score.name: score.value for score in scores}.get(name, 0)

        def valid_until(cluster: ManagedCluster) -> int:
            found = self._objects.get((cluster.name, resource))
            until = found.status.valid_until if found else None
            return _NEVER if until is None else until

        values = self._table.column(("score", resource, name), value, np.int64)[rows]
        until = self._table.column(("valid until", resource), valid_until, np.int64)[rows]
        return np.where(until < cycle.now, 0, values)


class Prioritizers:
    """Turns a placement's prioritizerPolicy into plugins."""

    def __init__(self, table: Table[ManagedCluster]) -> None:
        self.balance = Balance(table)
        self.add_ons = AddOnScores(table)
        self._of = lru_cache(maxsize=256)(self._work_out)
        self._defaults = [
            Prioritizer("Balance", self.balance.score, drifts=True),
            Prioritizer("Steady", steady, drifts=True),
        ]
        self._on_request = [
            _most_allocatable("ResourceAllocatableCPU", "cpu"),
            _most_allocatable("ResourceAllocatableMemory", "memory"),
        ]

    def of(self, placement: Placement) -> list[Prioritizer]:
        return self._of(placement.spec.prioritizer_policy, tuple(user_prioritizers(placement.kind)))

    def _work_out(
        self, policy: PrioritizerPolicy, users: tuple[Prioritizer, ...]
    ) -> list[Prioritizer]:
        if policy.mode not in ("", "Additive", "Exact"):
            raise Misconfigured(f"{policy.mode!r} is not a prioritizer mode: use Additive or Exact")
        defaults = [*self._defaults, *users]
        if not policy.configurations and policy.mode != "Exact":
            return [plugin for plugin in defaults if plugin.weight]
        known = {plugin.name: plugin for plugin in defaults + self._on_request}
        weights = {} if policy.mode == "Exact" else {p.name: p.weight for p in defaults}
        plugins = []
        for config in policy.configurations:
            coordinate = config.score_coordinate
            if coordinate.type == "BuiltIn":
                weights[coordinate.built_in] = config.weight
            elif config.weight and coordinate.add_on is None:
                raise Misconfigured("a scoreCoordinate that is not BuiltIn needs addOn")
            elif config.weight and coordinate.add_on is not None:
                source = coordinate.add_on.resource_name, coordinate.add_on.score_name
                score = partial(self.add_ons.score, *source)
                plugins.append(Prioritizer("/".join(["AddOn", *source]), score, config.weight))
        for name, weight in weights.items():
            if weight and name not in known:
                raise Misconfigured(f"{name!r} is not a prioritizer: use one of {', '.join(known)}")
            if weight:
                plugin = known[name]
                plugins.append(
                    plugin if plugin.weight == weight else plugin._replace(weight=weight)
                )
        return plugins

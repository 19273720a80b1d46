"""A placement's existing picks, which upstream keeps as bindings."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from distq.model.decision import Decision
from distq.model.resource import ObservedDecision
from distq.profiles.fleet.api import LATEST_LABEL, Binding, Policy, PolicySnapshot


class Pick(NamedTuple):
    policy: str
    """The identity of the policy that made it. Under any other it is obsolete."""
    bound: bool = False
    score: list[int] | None = None
    """Topology, then affinity, as they were when it was picked."""


Picks = dict[str, Pick]


def picks_of(decision: Decision) -> Picks:
    return {name: Pick(*pick) for name, pick in decision.memo.get("picks", {}).items()}


def memo_of(picks: Picks) -> dict[str, Any]:
    return {"picks": {name: list(pick) for name, pick in picks.items()}}


def adopt(policy: Policy, observed: Collection[ObservedDecision]) -> Picks:
    bindings = [record for record in observed if isinstance(record, Binding)]
    snapshots = {record.name: record for record in observed if isinstance(record, PolicySnapshot)}
    named = (binding.spec.scheduling_policy_snapshot_name for binding in bindings)
    newest = max(map(_index, [*named, *snapshots]), default=0)

    def made_by(name: str) -> str:
        # Where the input lacks the snapshot, the one with the highest index is taken as current.
        if name not in snapshots:
            return policy.identity() if _index(name) == newest else ""
        superseded = snapshots[name].labels.get(LATEST_LABEL) == "false"
        return "" if superseded else snapshots[name].spec.policy.identity()

    picks = {}
    for binding in bindings:
        if binding.is_live:
            score = binding.spec.cluster_decision.cluster_score
            picks[binding.spec.target_cluster] = Pick(
                made_by(binding.spec.scheduling_policy_snapshot_name),
                binding.spec.state == "Bound",
                [score.priority_score, score.affinity_score] if score else None,
            )
    return picks


def keep_best(picks: Picks, count: int) -> Picks:
    """Scale down by the stored scores: nothing is scored again."""
    worst_first = sorted(picks, key=lambda name: (picks[name].bound, picks[name].score or [], name))
    return {name: picks[name] for name in worst_first[len(picks) - count :]}


def _index(snapshot_name: str) -> int:
    suffix = snapshot_name.rpartition("-")[2]
    return int(suffix) if suffix.isdecimal() else 0

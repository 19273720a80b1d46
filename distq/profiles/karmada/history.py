"""What Karmada's scheduler remembers of a binding: its annotation and its status."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from distq.model.decision import Decision
from distq.profiles.karmada.api import Placement, ResourceBinding

APPLIED_ANNOTATION = "policy.karmada.io/applied-placement"


class History(NamedTuple):
    applied: str = ""
    """The `identity` of the placement that was last scheduled with success."""
    affinity: str = ""
    """The name of the affinity term that succeeded."""
    scheduled_at: int | None = None
    given: str = ""
    """The spec.clusters that this decision started from, so that a change to them shows."""

    @classmethod
    def of(cls, decision: Decision) -> History:
        return cls(**decision.memo)

    def memo(self) -> dict[str, Any]:
        return self._asdict()


def identity(placement: Placement, affinity: str) -> str:
    """Editing an affinity term that is not in use is no change."""
    in_use = tuple(term for term in placement.cluster_affinities if term.affinity_name == affinity)
    return replace(placement, cluster_affinities=in_use or placement.cluster_affinities).digest()


def given_clusters(binding: ResourceBinding) -> str:
    """Empty if the binding says nothing of them. One that a scheduler has written does."""
    listed = ",".join(f"{target.name}={target.replicas}" for target in binding.spec.clusters)
    return listed or ("none" if APPLIED_ANNOTATION in binding.annotations else "")


def adopt(binding: ResourceBinding) -> Decision:
    affinity = binding.status.scheduler_observing_affinity_name
    applied = ""
    if text := binding.annotations.get(APPLIED_ANNOTATION):
        with suppress(msgspec.DecodeError):
            applied = identity(msgspec.json.decode(text, type=Placement), affinity)
    at = binding.status.last_scheduled_time
    history = History(applied, affinity, None if at is None else int(at), given_clusters(binding))
    replicas = {target.name: target.replicas for target in binding.spec.clusters}
    return Decision(clusters=tuple(sorted(replicas)), replicas=replicas, memo=history.memo())
